"""The facts on record, folded in the order in which they were stored. `judgement` reads the result.

A red counts whichever process saw it. A pass counts only if a loop with the same set-up saw it
while this one was watching, in a run that began after the mesh last may have changed.
"""

import math
from enum import Enum, auto
from typing import assert_never

from meshwatch.model.facts import (
    AfterDeploy,
    BeforeDeploy,
    BrokerStates,
    Concern,
    Expectations,
    Fact,
    Interrupted,
    Landmarks,
    LastLook,
    LookedAway,
    PhaseBegan,
    RolloutOwes,
    RolloutPlan,
    StartedOver,
    StillWatching,
    StoredFact,
    TimeAway,
    WatchBegan,
    WatchEnded,
    is_a,
)
from meshwatch.model.fleet import Fleet
from meshwatch.model.roll_call import Departure, RollCallResult
from meshwatch.model.roster import Roster
from meshwatch.model.timeline import Marker, Run
from meshwatch.model.traffic import TrafficCounted
from meshwatch.verdict.agents import FleetJudge
from meshwatch.verdict.concerns import Concerns
from meshwatch.verdict.findings import Findings, began_after
from meshwatch.verdict.flapping import Flapping
from meshwatch.verdict.limits import Limits
from meshwatch.verdict.novelty import Passed, Passes
from meshwatch.verdict.readiness import Readiness
from meshwatch.verdict.rollout import Rollout, Rollouts
from meshwatch.verdict.slowness import Slowness

# For how long after a restart the streams and services may still give wrong answers.
AFTERSHOCK_SECONDS = 10.0
_LONGEST_ROLL = 120.0
NOBODY = WatchBegan()
"""The terms of runs that were stored by no process that we know."""


class Scope(Enum):
    RECORD = auto()
    """All that any process has stored since the operator's marker."""
    OWN = auto()
    """Only the watcher's own runs, as for a plain gate."""
    ROLLOUT = auto()
    """Like RECORD. But until the watcher's rollout drops its marker, a go-ahead is for the deploy
    to begin, and an earlier red counts only if it is not seen to be mended."""


class Fold:
    def __init__(
        self,
        watcher: str,
        terms: WatchBegan,
        expectations: Expectations,
        scope: Scope = Scope.RECORD,
    ) -> None:
        """The record as the process `watcher` counts it."""
        self.watcher, self.terms, self.scope = watcher, terms, scope
        self.marker: Marker | None = None
        self.brokers = BrokerStates()
        self.readiness = Readiness(terms, expectations)
        self.findings = Findings()
        self.earlier_findings = Findings()
        """While the watcher's rollout finds the mesh fit, those from before it began."""
        self.flapping = Flapping(terms.settle)
        self.slowness = Slowness(terms.max_slowdown)
        self.limits = Limits()
        self.concerns = Concerns()
        self.agents = FleetJudge(terms)
        self.rollouts = Rollouts()
        self.restarted: float = math.inf
        """The number of the last fact after which every check must pass anew."""
        self.restarted_at = self.uptime = 0.0
        """When that fact was stored, and when the latest was."""
        self.paused_at = math.inf
        self.interrupted = False
        self._watches = {watcher: terms}
        self._passes, self._passed_before = Passes(), Passed()
        self._marked = self._deployed = self._most_brokers = 0
        self._saw_brokers_away: set[str] = set()
        self._restarts: dict[object, tuple[float, float]] = {}
        """By process and kind of fact, from when until when a restart was in effect."""

    @property
    def rollout(self) -> Rollout | None:
        """The rollout that this process is carrying out, if any."""
        fitting = self.rollouts.fitting if self.scope is Scope.ROLLOUT else None
        latest = fitting or self.rollouts.current
        return latest if latest and latest.owner == self.watcher else None

    @property
    def is_fitting(self) -> bool:
        return self.rollout is not None and self.rollout is self.rollouts.fitting

    @property
    def compares(self) -> bool:
        """Whether timings and limits are held to those from before the marker. A new rollout
        takes the mesh as it is, unless the last one did not proceed."""
        return not self.is_fitting or self.rollouts.unresolved is not None

    @property
    def most_brokers(self) -> int:
        """The cluster's largest size since the marker, as it stops advertising a broker that has
        gone."""
        earlier = self.rollouts.unresolved
        return max(self._most_brokers, earlier.before.brokers if earlier else 0)

    def was_deploying(self, after: int) -> bool:
        """Whether a deploy has been at work since the fact with this number."""
        return self.rollouts.deploying or self._deployed > after

    def was_disturbed(self, after: int, began: float) -> bool:
        """Whether a deploy or a restart, as any process saw it, bears on a run that began then."""
        return self.was_deploying(after) or any(
            since - _LONGEST_ROLL < began < until for since, until in self._restarts.values()
        )

    def apply(self, entry: StoredFact[Fact]) -> None:
        if is_a(entry, WatchBegan):
            self._watches.setdefault(entry.watcher, entry.fact)
        watch = self._watches.get(entry.watcher, NOBODY)
        if entry.watcher != self.watcher and not self._counts(entry, watch):
            return
        self.uptime = entry.uptime or self.uptime
        self._dispatch(entry, watch)
        self.concerns.apply(entry)
        self.agents.apply(entry)
        deploying = self.rollouts.deploying
        self.rollouts.apply(entry)
        if deploying and not self.rollouts.deploying:
            self._deployed = entry.number
            self._start_over(entry)

    def _counts(self, entry: StoredFact[Fact], watch: WatchBegan) -> bool:
        """Whether what another process stored bears on this verdict."""
        fact = entry.fact
        if self.scope is Scope.OWN:
            return isinstance(fact, Marker) and self.restarted < math.inf
        if entry.is_operator_marker:
            return self.terms.mesh in ("", watch.mesh) or self.restarted < math.inf
        return watch.mesh == self.terms.mesh and not (isinstance(fact, Concern) and fact.own)

    def _dispatch(self, entry: StoredFact[Fact], watch: WatchBegan) -> None:
        fact, own = entry.fact, entry.watcher == self.watcher
        match fact:
            case Run():
                assert is_a(entry, Run)
                self._apply_run(entry, watch)
            case Marker():
                self._apply_marker(entry, fact)
            case BrokerStates():
                self._apply_brokers(entry, fact)
            case LookedAway():
                self.findings.forget_silences(entry.watcher)
                if own:
                    self.paused_at = entry.uptime if fact.paused else math.inf
            case BeforeDeploy():
                if fact.rollout:  # Format 2 had no timings or limits in it.
                    self.slowness.compare_with(fact.timings)
                    self.limits.compare_with(fact.limits)
            case WatchBegan() | Expectations() | RolloutPlan() | StartedOver() | Interrupted():
                if own:
                    self._apply_own(entry, fact)
            case Concern() | RollCallResult() | Roster() | Departure() | Fleet():
                pass  # These are for `concerns` and `agents`,
            case PhaseBegan() | AfterDeploy() | Landmarks() | TimeAway() | TrafficCounted():
                pass  # and these for `rollouts`.
            case RolloutOwes() | LastLook() | WatchEnded() | StillWatching():
                pass
            case _:
                assert_never(fact)

    def _apply_run(self, entry: StoredFact[Run], watch: WatchBegan) -> None:
        self._passes.apply(entry.fact)
        if not began_after(entry, self._marked):
            return
        self.findings.apply(entry, watch)
        alike = watch.setup == self.terms.setup
        is_current = alike and watch.loops and began_after(entry, self.restarted)
        is_current = is_current and not self.brokers.outage
        if alike and entry.fact.check in self.terms.checks:
            self.readiness.apply(entry, is_current=is_current)
            self.flapping.apply(entry)
        self.slowness.apply(entry.fact, is_current=is_current)
        self.limits.apply(entry.fact)

    def _apply_marker(self, entry: StoredFact[Fact], marker: Marker) -> None:
        if marker.key:
            self._restarts[entry.watcher, Marker] = entry.uptime, entry.uptime + AFTERSHOCK_SECONDS
        if not marker.automatic:
            self.marker, self.earlier_findings = marker, Findings()
            self._most_brokers = self.brokers.cluster.size
            self._passed_before = self._passes.so_far()
            self._count_afresh(entry)
            self.slowness.compare_with(self.slowness.timings())
            self.limits.compare_with(dict(self.limits.latest))
        if marker.restarts:
            self.flapping.forgive_silences()
            self._start_over(entry)

    def _apply_brokers(self, entry: StoredFact[Fact], brokers: BrokerStates) -> None:
        if brokers.outage:
            self.findings.forget_silences(entry.watcher)
        # A process also stores the brokers as it first meets them, which is no restart.
        is_away = bool(brokers.down or brokers.roll or brokers.outage)
        if is_away or entry.watcher in self._saw_brokers_away:
            seconds = _LONGEST_ROLL if is_away else AFTERSHOCK_SECONDS
            self._restarts[entry.watcher, BrokerStates] = entry.uptime, entry.uptime + seconds
        (self._saw_brokers_away.add if is_away else self._saw_brokers_away.discard)(entry.watcher)
        if entry.watcher != self.watcher:
            return
        if brokers.down:
            self.flapping.forgive_silences()
            self.readiness.reset_clean_sweeps()
        if set(self.brokers.down) - set(brokers.down):
            self._start_over(entry)
        self.brokers = brokers
        self._most_brokers = max(self._most_brokers, brokers.cluster.size)

    def _apply_own(
        self,
        entry: StoredFact[Fact],
        fact: WatchBegan | Expectations | RolloutPlan | StartedOver | Interrupted,
    ) -> None:
        match fact:
            case WatchBegan():
                self.restarted, self.restarted_at = entry.number, entry.uptime
                self.readiness.began_watching()
            case Expectations():
                self.readiness.expectations = fact
                self.readiness.reset_clean_sweeps()
            case RolloutPlan():
                if self.scope is Scope.ROLLOUT:
                    self.earlier_findings = self.findings
                    self._count_afresh(entry)
                    self.slowness.start_over()
            case StartedOver():
                self._start_over(entry)
            case Interrupted():
                self.interrupted = True

    def _count_afresh(self, entry: StoredFact[Fact]) -> None:
        self._marked, self.findings = entry.number, Findings(self.marker, self._passed_before)
        self.readiness = Readiness(self.terms, self.readiness.expectations)
        self.flapping = Flapping(self.terms.settle)

    def _start_over(self, entry: StoredFact[Fact]) -> None:
        if self.restarted < math.inf:
            self.restarted, self.restarted_at = entry.number, entry.uptime
        self.readiness.start_over()
        self.slowness.start_over()
