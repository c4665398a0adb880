"""One result in words: its outcome, and each step with what was expected and seen."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from rich.text import Text

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.parts import part_in_words
from meshwatch.model.text import clock_time, counted, few
from meshwatch.spec import sections
from meshwatch.tui import styled
from meshwatch.tui.check.repeats import Repeats, folded
from meshwatch.tui.row_state import RowState, drift_words, result_state, row_state
from meshwatch.tui.source import Source
from meshwatch.tui.styled import BLANK, apart, field, joined, line, wrapped

if TYPE_CHECKING:
    from meshwatch.model.result import Drift, Result

STEP_MARKS = {True: ("✓ ", "pass"), False: ("✗ ", "fail.strong"), None: ("· ", "muted")}


def title(check: CheckInfo, state: RowState, width: int) -> Text:
    name = line((f"{check.id}  ", "accent.strong"), (check.title, "bold"))
    return apart(name, state_words(state), width)


def state_words(state: RowState) -> Text:
    return joined([(f"{state.glyph} {state.word}", state.tone), line((state.qualifier, "muted"))])


def state_of(source: Source, row: Row, result: Result | None, now: float) -> RowState:
    """Of one of the row's results. Only the latest may look fresh."""
    if result is None or result is source.result_to_show(row) is not row.cancelled:
        return row_state(source, row, now)
    state = result_state(result)
    return state._replace(tone="muted") if state.tone == "pass" else state


def outcome(
    source: Source, row: Row, result: Result | None, width: int, *, brief: bool = False
) -> Iterator[Text]:
    if result and result.drift:
        yield from drift(result.drift, width)
    if result:
        detail = styled.shortened(result.detail) if brief else result.detail
        yield from wrapped(line((detail, "fail" if result.status.is_red else "")), width)
    elif row.loops:
        yield line(("No result yet.", "muted"))
    else:
        why = "changes the mesh for good"
        if row.tests_only_us:
            why = f"would test only meshwatch's own {row.check.under_test}"
        yield from wrapped(line((f"It {why}, so it runs only when asked.", "muted")), width)
    for note in filter(None, (source.board.slowdown(row.check.id), row.deferred)):
        yield from wrapped(line((str(note), "warn")), width)


def drift(found: Drift, width: int) -> Iterator[Text]:
    if not found.history:
        yield from wrapped(line(drift_words(found)), width, ("drift: ", "warn.strong"))
        return
    yield from wrapped(line(found.where), width, ("drift at ", "warn.strong"))
    yield from field("  recorded", found.expected, width)
    yield from field("  seen", (found.seen, "warn"), width)


def particulars(check: CheckInfo, result: Result, width: int) -> Iterator[Text]:
    yield BLANK
    for number, section in enumerate(check.sections):
        cited = line(styled.section_links([section]), f" {sections.title(section)}")
        yield from field("" if number else "spec", cited, width, 8)
    builds = {str(result.under_test): ""} | result.builds
    if result.built_in:
        builds[result.under_test] += " (meshwatch's own: no evidence about any SDK)"
    tested = (f"{subject}: {build}" if build else subject for subject, build in builds.items())
    yield from field("tested", joined(tested), width, 8)
    ran = [
        clock_time(result.at),
        styled.took(result.duration_ms),
        counted(len(result.messages), "message") if result.messages else None,
        counted(result.cases, "case") if result.cases is not None else None,
    ]
    yield from field("ran", joined(ran), width, 8)
    if result.status.is_red and result.part:
        yield from field("suspect", part_in_words(result.part), width, 8)
    for number, node in enumerate(result.nodes if len(result.nodes) > 1 else ()):
        said = line(styled.status_word(node.status), f" {node.name} ", (node.version, "muted"))
        yield from field("" if number else "nodes", said, width, 8)


def steps(
    result: Result, width: int, *, brief: bool = False, rule: str | None = None
) -> Iterator[Text]:
    """The failed steps come first, or those of `rule`. `brief` keeps a passing one to its text."""
    groups = folded(result.steps)
    first = [it for it in groups if (it.step.rule == rule if rule else it.step.ok is False)]
    if repeated := bool(first) and first != groups[: len(first)]:
        for group in first:
            yield from _step(group, width, brief, result.detail)
        yield from (BLANK, line((f"All {len(result.steps)} steps", "muted")))
    for group in groups:
        if repeated and group in first:
            yield from _heading(group, width, brief)
        else:
            yield from _step(group, width, brief, result.detail)
    if result.unreached and result.status.is_red:
        yield from wrapped(line((", ".join(result.unreached), "muted")), width, "! not reached: ")


def page(
    source: Source, row: Row, result: Result | None, rule: str | None, width: int
) -> Iterator[Text]:
    yield from outcome(source, row, result, width)
    if result is not None:
        yield from (BLANK,) if result.steps else ()
        yield from steps(result, width, rule=rule)
        yield from particulars(row.check, result, width)


def report(source: Source, row: Row, result: Result | None) -> str:
    """For pasting into a ticket."""
    state = state_of(source, row, result, clock.now())
    lines = chain([title(row.check, state, 72)], page(source, row, result, None, 2000))
    links = filter(None, map(sections.url, row.check.sections))
    return "\n".join([*(it.plain.rstrip() for it in lines), *links])


def _heading(group: Repeats, width: int, brief: bool) -> Iterator[Text]:
    step, failed = group.step, group.step.ok is False
    numbers = [f"#{seq}" for seq in sorted({seq for it in group.steps for seq in it.messages})]
    if len(numbers) > 3:
        numbers = [f"{numbers[0]}…{numbers[-1]}"]
    said = line(
        (group.text, "bold" if failed else ""),
        (f"  ×{len(group.steps)}" * (len(group.steps) > 1), "accent"),
        ("" if brief or not numbers else f"  {' '.join(numbers)}", "muted"),
    )
    if step.rule and not (failed or brief):
        said = line(said, "  ", _rule(step.rule, True))
    return wrapped(said, width, STEP_MARKS[step.ok])


def _step(group: Repeats, width: int, brief: bool, told: str) -> Iterator[Text]:
    """`told` is what the page has said above."""
    step, failed = group.step, group.step.ok is False
    yield from _heading(group, width, brief)
    if brief and not failed:
        return
    cut = styled.shortened if brief else str
    says_more = step.problem != step.seen and not step.problem.startswith("expected ")
    if failed and says_more and step.problem not in told:
        yield from field("  problem", (cut(step.problem), "fail"), width)
    if len({(it.expected, it.seen) for it in group.steps}) == 1 or failed:
        if step.expected and (failed or step.expected != step.seen):
            yield from field("  expected", (cut(step.expected), "" if failed else "muted"), width)
        if step.seen:
            yield from field("  seen", (cut(step.seen), "fail" if failed else "muted"), width)
    for name, each in (("  on", group.nodes), ("  cases", group.cases)):
        if each and len(group.steps) > 1:
            said = "; ".join(each) if failed else few(each)
            yield from field(name, (cut(said), "" if failed else "muted"), width)
    if step.rule and failed:
        yield from field("  rule", _rule(step.rule, brief), width)


def _rule(id: str, brief: bool) -> Text:
    from meshwatch.spec.register import all_rules

    if (rule := all_rules().get(id)) is None:  # Another release may have recorded it.
        return line((id, "muted"))
    level = rule.level + ", forbidden" * rule.forbidden
    return line(
        styled.section_links([rule.section]), (f" {id}" + f" ({level})" * (not brief), "muted")
    )
