"""Round trips of like requests, before and after the operator's marker.

Load only ever adds time, so each side is judged by its fastest recent run. A slow mesh is slow
every time, and a burst of our own is not.
"""

from collections import defaultdict, deque

from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import Slowdown

RUNS_BEFORE, _RUNS_AFTER = 5, 2
_LEAST_MS = 100.0
Timings = dict[str, dict[str, float]]
"""Milliseconds by check and request."""


class Slowness:
    def __init__(self, max_slowdown: float) -> None:
        self._max_slowdown = max_slowdown
        self._recent: defaultdict[str, deque[Run]] = defaultdict(lambda: deque(maxlen=RUNS_BEFORE))
        self._after: defaultdict[str, deque[Run]] = defaultdict(lambda: deque(maxlen=_RUNS_AFTER))
        self._before: Timings = {}

    def apply(self, run: Run, *, is_current: bool) -> None:
        if run.trips:
            self._recent[run.check].append(run)
            if is_current:
                self._after[run.check].append(run)

    def timings(self) -> Timings:
        return {
            check: {request: _fastest(runs, request) for run in runs for request in run.trips}
            for check, runs in self._recent.items()
        }

    def compare_with(self, before: Timings) -> None:
        self._before = before

    def start_over(self) -> None:
        self._after.clear()

    def slowdowns(self) -> tuple[Slowdown, ...]:
        """One for each slow part, with the figures of its request that slowed most."""
        by_part: defaultdict[str, list[Slowdown]] = defaultdict(list)
        for check, runs in self._after.items():
            for request in runs[-1].trips:
                if self._is_slow(check, request, after := _fastest(runs, request)):
                    part, _, what = request.partition(" ")
                    before = self._before[check][request]
                    by_part[part].append(Slowdown(part, what, before, after, (check,)))
        return tuple(map(_merged, by_part.values()))

    def suspects(self) -> list[str]:
        """The checks whose last run was slow. Another run confirms or clears them."""
        return [
            check
            for check, runs in self._after.items()
            if any(self._is_slow(check, *trip) for trip in runs[-1].trips.items())
        ]

    def _is_slow(self, check: str, request: str, ms: float) -> bool:
        before = self._before.get(check, {}).get(request)
        return before is not None and ms > self._max_slowdown * before and ms >= before + _LEAST_MS


def _fastest(runs: deque[Run], request: str) -> float:
    return min(run.trips[request] for run in runs if request in run.trips)


def _merged(found: list[Slowdown]) -> Slowdown:
    found.sort(key=lambda it: it.before_ms - it.after_ms)
    worst, checks = found[0], tuple(dict.fromkeys(it.checks[0] for it in found))
    return Slowdown(worst.part, worst.request, worst.before_ms, worst.after_ms, checks)
