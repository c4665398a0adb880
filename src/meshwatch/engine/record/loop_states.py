"""A loop's state for the history's summaries: its verdict, its incidents, which parts work."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from meshwatch.engine import clock
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.facts import WatchBegan
from meshwatch.model.parts import part_of
from meshwatch.model.status import OUR_OWN, Status, UnderTest
from meshwatch.model.summary import LoopState
from meshwatch.model.timeline import Run
from meshwatch.store.history_summary import RESTATE_SECONDS
from meshwatch.verdict.decision import Reason, Verdict
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.freshness import is_overdue
from meshwatch.verdict.incidents import Incident
from meshwatch.verdict.on_record import precedence


class LoopStates:
    def __init__(self, watcher: str, checks: Sequence[CheckInfo], terms: WatchBegan) -> None:
        self._watcher, self._fresh_for = watcher, terms.fresh_for
        self._parts = {it.id: part_of(it) for it in checks if it.id in terms.fresh_for}
        self._passes: dict[str, tuple[float, float]] = {}
        """By check, when its latest run passed, and its milliseconds."""
        self._reds: set[str] = set()
        self._seen: set[str] = set()
        """The parts that this mesh is known to have."""
        self._stored: LoopState | None = None
        self._stored_at = 0.0
        self._ended = False

    def apply(self, run: Run, now: float) -> None:
        """A skip, a known red and a fault of our own say nothing of a part, either way."""
        self._passes.pop(run.check, None)
        self._reds.discard(run.check)
        if run.check not in self._parts or not run.speaks_for_target:
            return
        # While one broker restarts, the others serve.
        spared = run.is_aftershock and run.under_test is UnderTest.BROKER
        if run.status is Status.PASS:
            self._passes[run.check] = now, run.duration_ms
            self._seen.add(self._parts[run.check])
        elif run.is_new_red and run.cause not in OUR_OWN and not spared:
            self._reds.add(run.check)

    def due(self, fold: Fold, verdict: Verdict, incidents: Sequence[Incident]) -> LoopState | None:
        """The state to store, if it has changed or is due to be repeated."""
        if self._ended or fold.paused_at < math.inf:
            return self._last()
        now = clock.now()
        down = {self._parts[id] for id in self._reds} | (
            {"brokers", *self._seen} if fold.brokers.outage else set()
        )
        up = {
            self._parts[id]
            for id, (passed, ms) in self._passes.items()
            if not is_overdue(now - passed, self._fresh_for[id], ms)
        }
        state = LoopState(
            self._watcher,
            time.time(),
            verdict.decision,
            verdict.kind,
            verdict.reason,
            precedence(verdict).value,
            tuple(it.episode for it in incidents),
            tuple(sorted(up - down)),
            tuple(sorted(down)),
        )
        is_recent = now < self._stored_at + RESTATE_SECONDS
        if self._stored and is_recent and _comparable(state) == _comparable(self._stored):
            return None
        self._stored, self._stored_at = state, now
        return state

    def end(self) -> LoopState | None:
        self._ended = True
        return self._last()

    def _last(self) -> LoopState | None:
        stored, self._stored = self._stored, None
        return stored and replace(stored, at=time.time(), last=True)


def _comparable(state: LoopState) -> LoopState:
    """Without its time, and without a wait's reason, which changes with every result."""
    return replace(state, at=0, reason="" if state.kind == Reason.WAITING else state.reason)
