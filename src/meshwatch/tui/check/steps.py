"""One result in words: its outcome, and each step with what was expected and seen."""

from collections.abc import Iterator
from itertools import chain

from rich.text import Text

from meshwatch.checks.check import CheckInfo
from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.options import loops
from meshwatch.model.result import Cause, Change, Drift, Result, Step
from meshwatch.model.text import clock_time, counted
from meshwatch.protocol import sections
from meshwatch.tui import ink
from meshwatch.tui.ink import BLANK, apart, field, joined, line, wrapped
from meshwatch.tui.source import Source

STEP_MARKS = {True: ("✓ ", "pass"), False: ("✗ ", "fail.strong"), None: ("· ", "muted")}


def title(check: CheckInfo, result: Result | None, stale: bool, width: int, source: Source) -> Text:
    name = line((f"{check.id}  ", "accent.strong"), (check.title, "bold"))
    if result is None:
        return name
    if result.cause is Cause.CANCELLED:
        return apart(name, line(("cancelled", "warn")), width)
    status = ink.status_word(result.status)
    if stale and not result.status.is_red:
        status = line((status.plain, "muted"))
    changed = result.change not in (Change.NEW, Change.UNCHANGED)
    words = [
        ("stale", "warn") if stale and not source.cover else None,
        status,
        (f"(was {result.expected})", "muted") if changed else None,
    ]
    return apart(name, joined(words, " "), width)


def outcome(source: Source, row: Row, result: Result | None, width: int) -> Iterator[Text]:
    if row.deferred:
        yield from wrapped(line((row.deferred, "warn")), width)
    if result is None:
        lasting = "It changes the mesh for good, so it runs only when asked."
        yield line(
            ("No result yet." if loops(row.check, source.board.target) else lasting, "muted")
        )
        return
    if result.drift:
        yield from drift(result.drift, width)
    yield from wrapped(line((result.detail, "fail" if result.status.is_red else "")), width)


def drift(found: Drift, width: int) -> Iterator[Text]:
    yield from wrapped(line(found.where), width, ("drift at ", "warn.strong"))
    yield from field("  recorded", found.expected, width)
    yield from field("  seen", (found.seen, "warn"), width)


def particulars(check: CheckInfo, result: Result, width: int) -> Iterator[Text]:
    yield BLANK
    for number, section in enumerate(check.sections):
        cited = line(ink.section_links([section]), f" {sections.TITLES.get(section, '')}")
        yield from field("" if number else "spec", cited, width, 8)
    builds = {str(result.under_test): ""} | result.builds
    if result.built_in:
        builds[result.under_test] += " (meshwatch's own: no evidence about any SDK)"
    tested = (f"{subject}: {build}" if build else subject for subject, build in builds.items())
    yield from field("tested", joined(tested), width, 8)
    ran = [
        clock_time(result.at),
        ink.took(result.duration_ms),
        counted(len(result.messages), "message") if result.messages else None,
        counted(result.cases, "case") if result.cases is not None else None,
    ]
    yield from field("ran", joined(ran), width, 8)
    if result.status.is_red and result.part:
        yield from field("suspect", result.part, width, 8)
    for number, node in enumerate(result.nodes if len(result.nodes) > 1 else ()):
        said = line(ink.status_word(node.status), f" {node.name} ", (node.version, "muted"))
        yield from field("" if number else "nodes", said, width, 8)


def steps(result: Result, width: int, *, brief: bool = False) -> Iterator[Text]:
    """`brief` leaves out what a passing step expected and saw."""
    broken = [step for step in result.steps if step.ok is False]
    if broken and result.steps.index(broken[0]) > 4:
        yield from _step(broken[0], width, brief)
        yield from (BLANK, line((f"All {len(result.steps)} steps", "muted")))
    for step in result.steps:
        yield from _step(step, width, brief)


def page(source: Source, row: Row, result: Result | None, width: int) -> Iterator[Text]:
    yield from outcome(source, row, result, width)
    if result is not None:
        yield from (BLANK,) if result.steps else ()
        yield from steps(result, width)
        yield from particulars(row.check, result, width)


def report(source: Source, row: Row, result: Result | None) -> str:
    """For pasting into a ticket."""
    stale = result is not row.result or source.is_stale(row, clock.now())
    lines = chain([title(row.check, result, stale, 72, source)], page(source, row, result, 160))
    links = filter(None, map(sections.url, row.check.sections))
    return "\n".join([*(it.plain.rstrip() for it in lines), *links])


def _step(step: Step, width: int, brief: bool) -> Iterator[Text]:
    numbers = [f"#{seq}" for seq in step.messages]
    if len(numbers) > 3:
        numbers = [f"{numbers[0]}…{numbers[-1]}"]
    said = line(
        (step.requirement, "bold" if step.ok is False else ""),
        ("" if brief or not numbers else f"  {' '.join(numbers)}", "muted"),
    )
    yield from wrapped(said, width, STEP_MARKS[step.ok])
    if brief and step.ok is not False:
        return
    if step.expected:
        yield from field("  expected", (step.expected, "" if step.ok is False else "muted"), width)
    if step.seen:
        yield from field("  seen", (step.seen, "fail" if step.ok is False else "muted"), width)
