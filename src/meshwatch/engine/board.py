"""The present state of a watch, folded from its events. Each reader keeps a board of its own."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from meshwatch.engine.options import RECENT_RUNS, LoopOptions, Watched, watched
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.status import Status
from meshwatch.model.target import Target, TargetInfo
from meshwatch.verdict.decision import STARTING, Slowdown
from meshwatch.verdict.freshness import is_stale

if TYPE_CHECKING:
    from meshwatch.engine import events
    from meshwatch.model.fleet import Fleet
    from meshwatch.model.headroom import Headroom
    from meshwatch.model.mesh import Cluster, Server, Survey
    from meshwatch.model.result import Result
    from meshwatch.model.timeline import Marker, Run
    from meshwatch.store.baseline import Baseline
    from meshwatch.verdict.incidents import Incident
    from meshwatch.verdict.rollout_status import RolloutStatus

_SWEEP_SECONDS = 30


@dataclass
class Row:
    check: CheckInfo
    fresh_for: float | None = None
    """Seconds until a result is stale. None if the check does not loop."""
    tests_only_us: bool = False
    result: Result | None = None
    """The latest result that counts."""
    finished: float | None = None
    """When it came. None for one recalled from the history, which is never fresh."""
    cancelled: Result | None = None
    """The partial trace of a run cancelled since."""
    running_since: float | None = None
    deferred: str | None = None
    recent: deque[Run] = field(default_factory=lambda: deque(maxlen=RECENT_RUNS))

    @property
    def loops(self) -> bool:
        return self.fresh_for is not None


class Board:
    def __init__(self, target: Target, checks: Iterable[CheckInfo], options: LoopOptions) -> None:
        """What to show until `Started` comes, which replaces all of it."""
        self.rows: dict[str, Row] = {}
        self.may_order = True
        self._start(target.info, watched(checks, target, options), options)

    @classmethod
    def empty(cls, name: str) -> Board:
        """For a reader that has nothing but a watcher."""
        return cls(Target(name), (), LoopOptions())

    def _start(self, target: TargetInfo, checks: Iterable[Watched], options: LoopOptions) -> None:
        self.target, self.options = target, options
        held, self.rows = self.rows, {}
        for row in held.values():  # A screen may hold a row, so it is emptied and used again.
            vars(row).update(vars(Row(row.check)))
        for it in checks:
            row = self.rows[it.check.id] = held.get(it.check.id) or Row(it.check)
            row.check, row.fresh_for, row.tests_only_us = it.check, it.fresh_for, it.tests_only_us
        self.history: events.HistoryOpened | None = None
        self.baseline: Baseline | None = None
        self.survey: Survey | None = None
        self.servers: tuple[Server, ...] = ()
        self.down: tuple[str, ...] = ()
        self.outage: str | None = None
        self.roll: str | None = None
        self.unheard: tuple[str, ...] = ()
        self._cluster: Cluster | None = None
        self.builds: dict[str, str] = {}
        self.sweep: events.SweepFinished | None = None
        self.marker: Marker | None = None
        """The operator's last."""
        self.verdict = STARTING
        self.incidents: tuple[Incident, ...] = ()
        self.fleet: Fleet | None = None
        """As all roll calls so far show it, by any process."""
        self.rollout: RolloutStatus | None = None
        self.paused = self.stopping = False
        self.warnings: dict[str, str] = {}
        self.headroom: tuple[Headroom, ...] = ()
        self._outage_until = -math.inf
        self.spent: events.Spent | None = None

    @property
    def cluster(self) -> Cluster:
        from meshwatch.model.mesh import Cluster  # The view paints before it loads this.

        return self._cluster or Cluster()

    def apply(self, event: events.Event) -> None:
        # Imported late, since it would add a tenth to the time until the view's first paint.
        from meshwatch.engine import events

        match event:
            case events.Started(target, checks, options, may_order):
                self._start(target, checks, options)
                self.may_order = may_order
            case events.HistoryOpened():
                self.history = event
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
            case events.MeshSurveyed(survey):
                self.survey = survey
            case events.BrokersSeen(servers, down, outage, at, roll, unheard, cluster):
                self.unheard, self._cluster = unheard, cluster
                if outage or self.outage:
                    self._outage_until = math.inf if outage else at
                self.servers, self.down, self.outage, self.roll = servers, down, outage, roll
            case events.Marked(marker) if not marker.automatic:
                self.marker = marker
            case events.VerdictChanged(verdict):
                self.verdict = verdict
            case events.IncidentsChanged(incidents, _):
                self.incidents = incidents
            case events.FleetJudged(fleet):
                self.fleet = fleet
            case events.RolloutMoved(rollout):
                self.rollout = rollout
            case events.Spent():
                self.spent = event
            case events.HeadroomMeasured(headroom):
                for it in self.headroom:
                    self.warnings.pop(it.key, None)
                self.headroom = headroom
                self.warnings |= {it.key: str(it) for it in headroom if it.low}
            case events.Paused(paused):
                self.paused = paused
            case events.Stopping():
                self.stopping = True
            case events.Notice(topic, text, warning):
                self.warnings.pop(topic, None)
                if text and warning:
                    self.warnings[topic] = text

    def is_stale(self, row: Row, now: float) -> bool:
        """A check that does not loop is never due, so its result is never stale."""
        if row.result is None or row.fresh_for is None:
            return False
        outage = self._outage_until if row.check.needs_target else -math.inf
        return is_stale(row.finished, now, row.fresh_for, row.result.duration_ms, outage)

    def is_stuck(self, now: float) -> bool:
        """Whether sweeps have stopped and a result is stale. While they go on, staleness is left
        to the watcher's verdict, which also counts other processes' passes."""
        swept = self.sweep and now - self.sweep.at < 3 * self.options.interval + _SWEEP_SECONDS
        required = (row for id, row in self.rows.items() if self.expected(id) is Status.PASS)
        return not swept and any(self.is_stale(row, now) for row in required)

    def is_flapping(self, row: Row) -> bool:
        return row.check.id in self.verdict.flapping

    def slowdown(self, id: str) -> Slowdown | None:
        return next((it for it in self.verdict.slow if id in it.checks), None)

    def expected(self, id: str) -> Status | None:
        return self.baseline.entries.get(id) if self.baseline else None

    def _judged(self, result: Result) -> Result:
        return (
            self.baseline.expectations.judge(result)
            if self.baseline
            else replace(result, expected=None)
        )

    def _finished(self, event: events.CheckFinished) -> None:
        row = self.rows[event.result.id]
        row.running_since = None
        if not event.result.counts:
            row.cancelled = event.result
            return
        row.result, row.finished, row.cancelled = self._judged(event.result), event.at, None
        row.recent.append(event.run)
        self.builds |= event.result.builds
