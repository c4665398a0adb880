"""The present state of a watch, folded from its events. Each reader keeps a board of its own."""

import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from meshwatch.checks.check import CheckInfo
from meshwatch.engine import events
from meshwatch.engine.options import LoopOptions, cadence, loops
from meshwatch.model.mesh import MeshFacts, Server
from meshwatch.model.result import Cause, Result, Status, Traffic, UnderTest
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run, flaps
from meshwatch.store.baseline import Baseline
from meshwatch.store.history import History

RECENT_RUNS = 20
# A metered check may wait this long for its quota before its last result is called stale.
_QUOTA_SLACK = 300.0


@dataclass
class Row:
    check: CheckInfo
    result: Result | None = None
    """The latest result that counts."""
    finished: float | None = None
    """When it came. None for one recalled from the history, which is never fresh."""
    cancelled: Result | None = None
    """The partial trace of a run cancelled since."""
    running_since: float | None = None
    deferred: str | None = None
    recent: deque[Run] = field(default_factory=lambda: deque(maxlen=RECENT_RUNS))


class Board:
    def __init__(self, target: Target, checks: Iterable[CheckInfo], options: LoopOptions) -> None:
        self.target = target
        self.options = options
        self.rows = {check.id: Row(check) for check in checks}
        self.history: History | None = None
        self.baseline: Baseline | None = None
        self.facts: MeshFacts | None = None
        self.servers: tuple[Server, ...] = ()
        self.down: tuple[str, ...] = ()
        self.outage: str | None = None
        self.builds: dict[str, str] = {}
        self.sweep: events.SweepFinished | None = None
        self.marker: Marker | None = None
        """The operator's last."""
        self.verdict = events.Verdict(events.Decision.HOLD, "starting")
        self.incidents: tuple[events.Incident, ...] = ()
        self.spent = events.Spent(Traffic(), {})
        self.paused = False
        self.warnings: dict[str, str] = {}
        self._last_outage = self._started = -math.inf

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Started(target):
                self.target, self._started = target, time.time()
            case events.HistoryOpened(history):
                self.history = history
            case events.Recalled(id, runs, latest):
                self.rows[id].recent.extend(runs)
                self.rows[id].result = latest and self._judged(latest)
            case events.BaselineLoaded(baseline):
                self.baseline = baseline
                for row in self.rows.values():
                    row.result = row.result and self._judged(row.result)
            case events.CheckStarted(id, at):
                self.rows[id].running_since, self.rows[id].deferred = at, None
            case events.CheckFinished():
                self._finished(event)
            case events.CheckDeferred(id, reason):
                self.rows[id].running_since, self.rows[id].deferred = None, reason
            case events.SweepFinished():
                self.sweep = event
            case events.MeshSurveyed(facts):
                self.facts = facts
            case events.BrokersSeen(servers, down, outage, at):
                if outage or self.outage:
                    self._last_outage = at
                self.servers, self.down, self.outage = servers, down, outage
            case events.Marked(marker) if not marker.automatic:
                self.marker = marker
            case events.VerdictChanged(verdict):
                self.verdict = verdict
            case events.IncidentsChanged(incidents, _):
                self.incidents = incidents
            case events.Spent():
                self.spent = event
            case events.Paused(paused):
                self.paused = paused
            case events.Notice(topic, text, warning):
                self.warnings.pop(topic, None)
                if text and warning:
                    self.warnings[topic] = text

    def is_stale(self, row: Row, now: float) -> bool:
        """Whether the row's result is too old, or from before an outage, to speak for now."""
        if row.result is None:
            return False
        if row.finished is None:
            return True
        if row.check.needs_target and (self.outage or row.finished < self._last_outage):
            return True
        every = cadence(row.check, self.target) if loops(row.check, self.target) else 0
        allowed = 3 * self.options.interval + 2 * row.result.duration_ms / 1000 + 5
        return now - row.finished > allowed + (every and every + _QUOTA_SLACK)

    def is_flapping(self, row: Row) -> bool:
        since = self.marker.at if self.marker else self._started
        runs = (run for run in row.recent if run.at >= since and self.may_flip(run))
        return flaps(run.status.is_red for run in runs)

    def is_hard(self, run: Run) -> bool:
        """Whether it was a wrong answer that no restarting broker explains."""
        of_broker = self.rows[run.check].check.under_test is UnderTest.BROKER
        return run.cause is Cause.FORBIDDEN or (
            run.cause is Cause.VIOLATION and (of_broker or not run.disturbed)
        )

    def may_flip(self, run: Run) -> bool:
        """Skips, and reds that a restarting broker explains, are no sign of flapping."""
        if run.status.is_red:
            return self.is_hard(run) or not run.disturbed
        return run.status is Status.PASS

    def expected(self, id: str) -> Status | None:
        return self.baseline.entries.get(id) if self.baseline else None

    def _judged(self, result: Result) -> Result:
        return replace(result, expected=self.expected(result.id))

    def _finished(self, event: events.CheckFinished) -> None:
        row = self.rows[event.result.id]
        row.running_since = None
        if not event.result.counts:
            row.cancelled = event.result
            return
        row.result, row.finished, row.cancelled = self._judged(event.result), event.at, None
        row.recent.append(event.run)
        self.builds |= event.result.builds
