"""Each part's availability and round trips: from the watcher's summaries, and from each new run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from meshwatch.model.parts import round_trips

if TYPE_CHECKING:
    from meshwatch.engine.questions import PartPast
    from meshwatch.model.timeline import Marker, Run

_STEP_SECONDS, _KEPT_STEPS = 5, 720
_MINUTE_STEPS = 60 // _STEP_SECONDS


class Sparkline(NamedTuple):
    cells: tuple[float | None, ...] = ()
    """Median milliseconds, oldest first. None where nothing was timed."""
    marked: int | None = None
    """The first cell after the marker."""
    seconds: float = 0
    """How far back it reaches."""


class Trends:
    """Time is the watcher's, and moves only with its runs."""

    def __init__(self) -> None:
        self._past: Mapping[str, PartPast] = {}
        self._trips: defaultdict[str, dict[int, list[float]]] = defaultdict(dict)
        """By part and step of time."""
        self._first, self._last = math.inf, 0
        self._drawn: dict[tuple[str, int, Marker | None], Sparkline] = {}

    def apply(self, run: Run) -> None:
        step = _step(run.at)
        if step < self._last - _KEPT_STEPS:  # The watcher's clock has been set back.
            self._trips.clear()
            self._first, self._last = math.inf, 0
        for part, _, ms in round_trips(run):
            self._add(part, step, ms)

    def recall(self, past: Mapping[str, PartPast]) -> None:
        """Its minutes fill in only the time before the first that is known."""
        self._past, first = past, self._first
        for part, found in past.items():
            for at, ms in found.latency:
                if (step := _step(at)) + _MINUTE_STEPS <= first:
                    self._add(part, step, ms)

    def availability(self, part: str) -> float | None:
        """The share of the last day's watched time in which it worked."""
        past = self._past.get(part)
        return past.up / (past.up + past.down) if past and past.up + past.down else None

    def sparkline(self, part: str, cells: int, marker: Marker | None) -> Sparkline:
        """All parts share one axis, which stretches to an hour."""
        if (key := (part, cells, marker)) not in self._drawn:
            self._drawn[key] = self._sparkline(self._trips.get(part, {}), cells, marker)
        return self._drawn[key]

    def _sparkline(
        self, trips: dict[int, list[float]], cells: int, marker: Marker | None
    ) -> Sparkline:
        if not self._last:
            return Sparkline()
        oldest = int(max(self._first, self._last - _KEPT_STEPS + 1))
        size = math.ceil((self._last - oldest + 1) / (cells - 1))
        # A cell begins at the marker, so that none mixes before with after.
        origin = _step(marker.at) if marker else 0
        first = (self._last - origin) // size - cells + 1
        gathered: defaultdict[int, list[float]] = defaultdict(list)
        for step, times in trips.items():
            gathered[(step - origin) // size - first].append(_median(times))
        medians = tuple(_median(gathered[at]) if at in gathered else None for at in range(cells))
        marked = min(-first, cells) if marker and first <= 0 else None
        return Sparkline(medians, marked, cells * size * _STEP_SECONDS)

    def _add(self, part: str, step: int, ms: float) -> None:
        trips = self._trips[part]
        if step not in trips:
            self._drawn.clear()
            self._first, self._last = min(self._first, step), max(self._last, step)
            trips = self._trips[part] = {
                at: [_median(times)] if len(times) > 1 else times
                for at, times in trips.items()
                if at > self._last - _KEPT_STEPS
            }
        trips.setdefault(step, []).append(ms)


def _step(at: float) -> int:
    return int(at // _STEP_SECONDS)


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
