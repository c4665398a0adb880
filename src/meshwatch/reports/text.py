"""Results for people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click

from meshwatch.model.mesh import Survey
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Change, Status
from meshwatch.model.target import Target, TargetInfo
from meshwatch.model.text import counted, printable, span
from meshwatch.spec import sections

_COLOURS = {Status.PASS: "green", Status.SKIP: "yellow"}


def describe_target(target: Target | TargetInfo, survey: Survey | None = None) -> str:
    parts = [target.name if target.source != "none" else "no target", *target.urls]
    if survey is not None:
        parts.append(f"wire {survey.wire}")
    return " · ".join(parts)


def describe_parts(survey: Survey) -> str:
    return ", ".join(name if present else f"no {name}" for name, present in survey.parts.items())


def builds_of(results: Iterable[Result]) -> dict[str, str]:
    """Every build that answered, by what it is a build of."""
    seen: dict[str, dict[str, None]] = {}
    for result in results:
        for subject, build in result.builds.items():
            seen.setdefault(subject, {})[build] = None
    return {subject: ", ".join(builds) for subject, builds in seen.items()}


def describe_builds(builds: Mapping[str, str]) -> str:
    return printable("; ".join(f"{part}: {build}" for part, build in builds.items())) or "none"


def status_word(status: Status) -> str:
    return click.style(f"{status.glyph} {status:<13}", fg=_COLOURS.get(status, "red"))


def result_line(result: Result) -> str:
    notes = [span(result.duration_ms / 1000)] if result.steps else []
    if result.cause is Cause.CANCELLED:
        word = click.style(f"{Status.SKIP.glyph} {result.cause:<13}", fg="yellow")
        return f"{word} {result.id:<4} {result.title}"
    if result.is_waived or result.is_known:
        notes.append(f"waived: {', '.join(result.waived)}" if result.is_waived else "known")
    elif result.change is Change.REGRESSION and result.known:
        notes.append("REGRESSION, not the failure that the baseline records")
    elif result.change not in (Change.NEW, Change.UNCHANGED):
        notes.append(f"{result.change.upper()}, was {result.expected}")
    if result.built_in:
        notes.append(f"built-in {result.under_test}")
    if result.cases is not None:
        notes.append(counted(result.cases, "case"))
        notes += (it.requirement for it in result.steps if it.cause is Cause.MISSING)
    if result.drift:
        notes.append("DRIFT")
    tail = f"  ({'; '.join(notes)})" if notes else ""
    return f"{status_word(result.status)} {result.id:<4} {result.title}{tail}"


def explanation(result: Result) -> Iterator[str]:
    """What a reader needs beside a result that is not a plain pass."""
    return map(printable, _explain(result))


def _explain(result: Result) -> Iterator[str]:
    if result.status is not Status.PASS:
        yield result.detail
    if result.status.is_red and result.cause is not Cause.CANCELLED:
        blamed = result.blamed_nodes
        for node in result.nodes:
            bystander = node.status is Status.FAIL and node.name not in blamed
            only = f"; the cause is on {', '.join(blamed)}" * bystander
            yield f"{node.name} ({node.version}): {node.status}{only}"
        if result.status is not Status.NOT_VALIDATED:
            links = ((sections.label(it), sections.url(it)) for it in result.sections)
            yield from (f"{label} {url}" for label, url in links if url)
    if drift := result.drift:
        yield f"drift at {drift.where}: expected {drift.expected}, saw {drift.seen}"


def summary(results: Sequence[Result]) -> str:
    ended = [result for result in results if result.cause is not Cause.CANCELLED]
    statuses = Counter(result.status for result in ended)
    changes = Counter(result.change for result in ended)
    others = {
        "known red": sum(result.is_known for result in ended),
        "waived": sum(result.is_waived for result in ended),
        "cancelled": len(results) - len(ended),
    }
    parts = [f"{statuses[status]} {status}" for status in Status if statuses[status]]
    parts += (f"{number} {what}" for what, number in others.items() if number)
    if changes[Change.REGRESSION]:
        parts.append(counted(changes[Change.REGRESSION], "regression"))
    if changes[Change.LOST_COVERAGE]:
        parts.append(f"{changes[Change.LOST_COVERAGE]} lost coverage")
    if drifted := sum(result.drift is not None for result in results):
        parts.append(f"{drifted} drifted")
    return ", ".join(parts)


def text_report(
    target: Target, survey: Survey | None, results: Sequence[Result], duration_ms: float
) -> str:
    lines = [f"target: {describe_target(target, survey)}"]
    if survey and survey.parts:
        lines.append(f"parts:  {describe_parts(survey)}")
    lines += [f"builds: {describe_builds(builds_of(results))}", ""]
    first_cut_off: dict[str, str] = {}
    for result in results:
        said = list(explanation(result))
        if result.cause is Cause.UNREACHABLE and not result.nodes:  # Say each cause only once.
            first = first_cut_off.setdefault(result.detail, result.id)
            said = said if first == result.id else [f"cut off, like {first}"]
        lines += [result_line(result), *(f"{'':21}{line}" for line in said)]
    return "\n".join([*lines, "", f"{summary(results)} in {duration_ms / 1000:.1f} s"])
