"""A check's past: its runs among the markers, its share of reds, and its latency."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from meshwatch.model.status import Status
from meshwatch.model.text import clock_time
from meshwatch.model.timeline import Marker, Run, flaps, stored_order
from meshwatch.store.history import History
from meshwatch.tui import styled
from meshwatch.tui.styled import BLANK, line
from meshwatch.tui.widgets import ListEntry

PAGE = 100
OLDER = "older"
"""The key of the entry that asks for another page."""


class RunLine(NamedTuple):
    run: Run

    def draw(self, width: int) -> Text:
        run = self.run
        unnamed = any(node not in run.detail for node in run.red_nodes)
        nodes = f"on {', '.join(run.red_nodes)}: " * unnamed
        return line(
            (f"{clock_time(run.at)} ", "muted"),
            (f"{run.status.glyph} {run.status:<5}", styled.tone(run.status)),
            (f" {styled.took(run.duration_ms):>7}  ", "muted"),
            ("drift " * run.drifted, "warn.strong"),
            ("broker disturbed · " * (run.disturbed and run.status.is_red), "warn"),
            (styled.shortened(nodes + run.detail), "muted" if run.status is Status.PASS else ""),
        )


class Chart(NamedTuple):
    """One of two lines: the bars of the latest runs, or the markers above them."""

    events: tuple[Run | Marker, ...]
    flags: bool

    def draw(self, width: int) -> Text:
        shown = self.events[-max(width - 1, 1) :]
        if self.flags:
            return line(*(("⚑" if isinstance(it, Marker) else " ", "accent") for it in shown))
        times = [it.duration_ms for it in shown if isinstance(it, Run) and not it.status.is_red]
        slowest = max([*times, 1])
        return line(*(_bar(it, slowest) for it in shown))


class CheckTimeline:
    """Reads the history, so make it in a thread. Its cost does not grow with the history."""

    def __init__(self, history: History, id: str, marker: Marker | None, pages: int) -> None:
        self.runs = history.runs(id, limit=pages * PAGE)
        self._has_older = len(self.runs) == pages * PAGE
        reds = history.runs(id, limit=pages * PAGE // 4, reds_only=True) if self._has_older else []
        self._older_reds = [run for run in reds if run.id < self.runs[0].id]
        self._markers = history.markers()
        self._marker = marker
        after = marker.after_run if marker else 0
        self._tally = history.tally(id, 0, after)
        self._latency = history.latency(id, after=after)
        self._before = history.latencies_before(marker).get(id) if marker else None

    def entries(self) -> Iterator[ListEntry]:
        if not self.runs:
            yield ListEntry(None, line(("No run is recorded yet.", "muted")))
            return
        oldest = self.runs[0].id if self._has_older else 0
        markers = [it for it in self._markers if it.after_run >= oldest]
        merged: list[Run | Marker] = [*self.runs, *markers[-PAGE:]]
        events = tuple(sorted(merged, key=stored_order))
        yield from (ListEntry(None, text) for text in self._summary())
        yield from (ListEntry(None, Chart(events, flags)) for flags in (True, False))
        yield ListEntry(None, BLANK)
        for it in reversed(events):
            yield (
                ListEntry(it.id, RunLine(it)) if isinstance(it, Run) else ListEntry(None, _flag(it))
            )
        if self._has_older:
            yield ListEntry(OLDER, line(("Show older runs…", "accent")))
        if self._older_reds:
            yield ListEntry(None, styled.heading("Older reds"))
            yield from (ListEntry(run.id, RunLine(run)) for run in reversed(self._older_reds))

    def _summary(self) -> Iterator[Text]:
        flapping = flaps(run.status.is_red for run in self.runs if run.status is not Status.SKIP)
        tally = str(self._tally), "fail.strong" if self._tally.failed else "bold"
        yield styled.joined([tally, ("flapping", "warn.strong") if flapping else None])
        now = "no pass to time" if self._latency is None else f"median {styled.took(self._latency)}"
        before, ratio = self._before, None
        if not (self._marker and before and 0 < before < math.inf):
            yield line(now)
            return
        if self._latency is not None:
            times = self._latency / before
            ratio = f"×{times:.1f}", "warn.strong" if times >= 1.5 else "muted"
        yield styled.joined([now, ratio, f'{styled.took(before)} before "{self._marker.text}"'])


def _bar(event: Run | Marker, slowest: float) -> tuple[str, str]:
    if isinstance(event, Marker):
        return "│", "accent"
    if event.status is Status.PASS:
        return styled.bar(event.duration_ms / slowest * 0.6), "warn" if event.drifted else "pass"
    return "█" if event.status.is_red else "·", styled.tone(event.status)


def _flag(marker: Marker) -> Text:
    automatic = " (automatic)" * (marker.automatic and marker.restarts)
    return line(
        (f"{clock_time(marker.at)} ", "muted"), (f"⚑ {marker.text}", "accent"), (automatic, "muted")
    )
