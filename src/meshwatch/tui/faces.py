"""How a suite, a check and a broker look as rows of the tree."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median
from time import localtime, strftime
from typing import NamedTuple

from rich.text import Text

from meshwatch.checks.check import CheckInfo
from meshwatch.engine.board import Row
from meshwatch.engine.options import loops
from meshwatch.model.result import Change, NodeResult, Status
from meshwatch.model.text import span
from meshwatch.model.timeline import Run
from meshwatch.tui import ink
from meshwatch.tui.ink import Part, apart, joined, line
from meshwatch.tui.source import Source

Word = tuple[str, str]
_SLOW_SECONDS = 2
_TIMES = 14
"""Cells for the duration and the age."""


def columns(width: int) -> tuple[int, int, int]:
    """Cells for what a row says, for its strip and for its sections."""
    if width < 64:
        return width - _TIMES, 0, 0
    spare = max(width - 84, 0)
    strip, links = min(6 + spare // 3, 20), min(7 + spare // 2, 26)
    return min(width - strip - links - _TIMES - 1, 66), strip, links


def strip(runs: Sequence[Run], cells: int, stale: bool) -> Iterator[Word]:
    """A mark for each run. A pass is taller when slow, but only a red is full height."""
    usual = median([run.duration_ms for run in runs if run.status is Status.PASS] or [0]) + 20

    def kind(run: Run) -> Word:
        if run.status is Status.PASS:
            return "", "warn" if run.drifted else "muted" if stale else "pass"
        return ("·", "warn") if run.status is Status.SKIP else ("█", "fail")

    yield " " * (cells - len(runs)), ""
    for (mark, tone), alike in groupby(runs[-cells:], kind):
        yield "".join(mark or ink.bar(min(it.duration_ms / usual - 1, 3) / 7) for it in alike), tone


class CheckFace(NamedTuple):
    check: CheckInfo
    glyph: Word
    words: tuple[Word, ...]
    running: bool = False
    stale: bool = False
    runs: tuple[Run, ...] = ()
    took: str = ""
    age: str = ""
    instead: str = ""
    """Why there are no times to show."""

    def draw(self, width: int) -> Text:
        said, cells, links = columns(width)
        name = line(
            ("↻" if self.running else " ", "accent"),
            " ",
            self.glyph,
            (f" {self.check.id:<4} ", "muted"),
            (self.check.title, "muted" if self.stale else ""),
        )
        text = apart(name, joined(self.words, " "), said)
        if self.instead:
            return line(text, (f" {self.instead}", "muted"))
        marks: list[Part] = [" ", *strip(self.runs, cells, self.stale)] if cells else []
        times = f"{self.took:>7}{self.age:>6} ", "muted"
        cited = self.check.sections
        while cited and (found := ink.section_links(cited, short=links < 20)).cell_len > links:
            cited = cited[:-1]
        return line(text, *marks, times, found if cited else "")


def check_face(source: Source, row: Row, now: float) -> CheckFace:
    board, result = source.board, row.result
    running = row.running_since is not None and not source.failure
    lasted = now - row.running_since if running and row.running_since is not None else 0
    elapsed = span(lasted) if lasted >= _SLOW_SECONDS else ""
    notes: list[Word] = []
    if row.cancelled:
        notes.append(("cancelled", "warn"))
    if row.deferred:
        notes.append(("throttled" if "throttl" in row.deferred else "deferred", "warn"))
    if result is None:
        idle = "waiting" if loops(row.check, board.target) else "on request"
        words = [("running", "accent")] if running else notes or [(idle, "muted")]
        glyph = ("·", "muted")
        return CheckFace(
            row.check, glyph, tuple(words), running, took=elapsed, instead=row.deferred or ""
        )
    stale = source.is_stale(row, now)
    tone = "muted" if stale and not result.status.is_red else ink.tone(result.status)
    if result.built_in:
        notes.insert(0, ("built-in", "muted"))
    if result.status.is_red and result.expected and result.expected.is_red:
        notes.append(("known", "muted"))
    if result.change is Change.LOST_COVERAGE:
        notes.append(("lost", "warn.strong"))
    if board.is_flapping(row):
        notes.append(("flapping", "warn.strong"))
    if result.drift:
        notes.append(("drift", "warn.strong"))
    if stale and not source.cover:
        notes.append(("stale", "warn"))
    if source.cover or board.paused:  # A time of day stands still.
        age = strftime("%H:%M", localtime(result.at))
    else:
        age = "old" if row.finished is None else ink.age(now - row.finished).replace(" min", " m")
    return CheckFace(
        row.check,
        (result.status.glyph, tone),
        (*notes, (result.status, "fail.strong" if result.status.is_red else tone)),
        running,
        stale,
        tuple(row.recent),
        elapsed or ink.took(result.duration_ms),
        age,
        result.detail if result.status is Status.SKIP else "",
    )


class NodeFace(NamedTuple):
    node: NodeResult
    last: bool
    stale: bool

    def draw(self, width: int) -> Text:
        node, said = self.node, columns(width)[0]
        tone = "muted" if self.stale and not node.status.is_red else ink.tone(node.status)
        name = line(
            ("    └ " if self.last else "    ├ ", "muted"),
            (node.status.glyph, tone),
            f" {node.name} ",
            (node.version, "muted"),
        )
        return line(apart(name, line((node.status, tone)), said), (f" {node.url}", "muted"))


class SuiteFace(NamedTuple):
    name: str
    folded: bool
    words: tuple[Word, ...]

    def draw(self, width: int) -> Text:
        arrow = "▶ " if self.folded else "▼ "
        return line((arrow, "muted"), (self.name, "bold"), "  ", joined(self.words))


def suite_words(source: Source, rows: Sequence[Row], now: float) -> tuple[Word, ...]:
    """A folded suite hides nothing that matters."""
    results = [row.result for row in rows if row.result]
    passed = sum(it.status is Status.PASS for it in results)
    stale = sum(source.is_stale(row, now) for row in rows)
    counts = [
        (sum(it.status.is_red for it in results), "red", "fail.strong"),
        (sum(it.drift is not None for it in results), "drifted", "warn"),
        (sum(map(source.board.is_flapping, rows)), "flapping", "warn"),
        (sum(it.status is Status.SKIP for it in results), "skipped", "warn"),
        (0 if source.cover else stale, "stale", "warn"),
    ]
    whole = "pass" if passed == len(rows) and not stale else "muted"
    told = ((f"{count} {word}", tone) for count, word, tone in counts if count)
    return ((f"{passed}/{len(rows)} pass", whole), *told)
