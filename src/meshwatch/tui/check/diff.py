"""The last good run beside the first bad one, with all that always differs masked."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from rich.text import Text

from meshwatch.model.result import Drift, Result
from meshwatch.model.text import clock_time
from meshwatch.snapshots.normalise import mask_text
from meshwatch.store.history import History
from meshwatch.tui.check import steps
from meshwatch.tui.check.envelopes import body_lines
from meshwatch.tui.ink import BLANK, LONGEST, fitted, line, wrapped

_MOST_COMPARED = 3000
_MOST_PAIRS = 400
_LONGEST_LINE = 400
_Side = tuple[str, bool] | None
"""A line and whether it differs."""


class Comparison:
    """Reads the history and compares, so make it in a thread."""

    def __init__(self, history: History, id: str, drift: Drift | None) -> None:
        self._drift = drift
        self._runs = history.regression(id)
        self._pairs = list(islice(_pairs(*self._runs), _MOST_PAIRS + 1)) if self._runs else []

    def page(self, width: int) -> Iterator[Text]:
        if self._drift:
            yield from steps.drift(self._drift, width)
            nearest = f"  That is the first mismatch with recorded history {self._drift.history}."
            yield from [line((nearest, "muted"))] if self._drift.history else ()
            yield BLANK
        if self._runs is None:
            yield line(("No regression is recorded: it has not gone from pass to red.", "muted"))
            return
        good, bad = self._runs
        half = (width - 3) // 2
        yield _beside(
            line(("last good ", "pass.strong"), (clock_time(good.at), "muted")),
            line(("first bad ", "fail.strong"), (clock_time(bad.at), "muted")),
            half,
        )
        for left, right in self._pairs[:_MOST_PAIRS]:
            sides = _side(left, "- ", "pass", half), _side(right, "+ ", "fail", half)
            for pair in zip_longest(*sides, fillvalue=BLANK):
                yield _beside(*pair, half)
        if len(self._pairs) > _MOST_PAIRS:
            yield line(("… more differs; the Envelopes tab has every message", "muted"))


def transcript(result: Result) -> Iterator[str]:
    yield f"{result.status.glyph} {result.status}"
    for step in result.steps:
        yield steps.STEP_MARKS[step.ok][0] + step.requirement
        if step.ok is False:
            yield f"  expected {step.expected}"
        if step.seen:
            yield f"  seen {step.seen}"
    if not any(step.ok is False for step in result.steps) and result.status.is_red:
        yield result.detail
    for message in (it for it in result.messages if not it.incidental):
        arrow = "·" if message.kind == "note" else "→" if message.direction == "out" else "←"
        status = "" if message.status is None else f" ({message.status})"
        yield f"{arrow} {message.link} {message.subject}{status}"
        yield from (f"  {it}" for it in body_lines(message.body)[0])


def _pairs(good: Result, bad: Result) -> Iterator[tuple[_Side, _Side]]:
    before, after = (
        [mask_text(it[:LONGEST]) for it in islice(transcript(result), _MOST_COMPARED)]
        for result in (good, bad)
    )
    for number, group in enumerate(SequenceMatcher(None, before, after).get_grouped_opcodes()):
        if number:
            yield ("⋯", False), ("⋯", False)
        for tag, start, end, other_start, other_end in group:
            yield from zip_longest(
                ((it, tag != "equal") for it in before[start:end]),
                ((it, tag != "equal") for it in after[other_start:other_end]),
            )


def _side(side: _Side, sign: str, tone: str, width: int) -> Iterator[Text]:
    if side is not None:
        text, differs = side
        lead, style = (sign, tone) if differs else ("  ", "muted")
        said = text.lstrip(" ")
        lead += " " * min(len(text) - len(said), width // 3)
        yield from wrapped(line((said, style), limit=_LONGEST_LINE), width, (lead, style))


def _beside(left: Text, right: Text, half: int) -> Text:
    return line(fitted(left, half), (" │ ", "muted"), right)
