"""Stores this process's facts, folds those of all processes in order, and publishes the verdict."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from meshwatch.engine import clock, events
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.record.handover import Handover
from meshwatch.engine.record.loop_states import LoopStates
from meshwatch.engine.record.recall import recalled
from meshwatch.engine.record.recorder import Recorder
from meshwatch.engine.record.terms import scope_of, terms_of
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.errors import InputError
from meshwatch.model.facts import (
    BrokerStates,
    Concern,
    Expectations,
    Fact,
    Landmarks,
    RolloutOwes,
    StillWatching,
    StoredFact,
    TimeAway,
    WatchEnded,
)
from meshwatch.model.fleet import Fleet
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.history import History, history_path
from meshwatch.store.history_reader import HistoryGone
from meshwatch.verdict.activity import Activity
from meshwatch.verdict.alarms import Alarms
from meshwatch.verdict.decision import STARTING
from meshwatch.verdict.fold import Fold, Scope
from meshwatch.verdict.freshness import PULSE_SECONDS
from meshwatch.verdict.judgement import gravest_objection, verdict_of
from meshwatch.verdict.rollout_status import RolloutStatus, rollout_status

State = Expectations | BrokerStates | Landmarks | TimeAway | RolloutOwes | Concern
"""A fact that stands until the next one on its subject."""

_MEND_HISTORY = "Mend the history or move it aside, then drop a marker."
_RESTART = "Mend its data folder, and restart it."
_LONGEST_GUESS, _LONGEST_LAB_GUESS = 60, 15


class Record:
    def __init__(
        self,
        target: Target,
        checks: Sequence[CheckInfo],
        options: LoopOptions,
        publish: Callable[[events.Event], None],
        on_start_over: Callable[[], None],
    ) -> None:
        """`on_start_over` is called whenever every check must pass anew."""
        self.publish, self._on_start_over, self._options = publish, on_start_over, options
        self._path = history_path(target) if options.recorded else None
        self._recorder = Recorder(self._path, publish, self._on_facts, self._on_failure)
        self._terms = terms_of(target, checks, options)
        self.watcher, self.last_fact = os.urandom(6).hex(), 0
        self.fold = self._new_fold()
        self.verdict = STARTING
        """As it was last published."""
        longest = _LONGEST_LAB_GUESS if target.lab_unpaced else _LONGEST_GUESS
        self.activity = Activity(
            durations={it.id: min(it.deadline / 2, longest) for it in checks},
            pause=0 if options.gate else options.interval,
        )
        self._alarms = Alarms(options.settle)
        self._loop_states = LoopStates(self.watcher, checks, self._terms)
        self._fleet: Fleet | None = None
        self._rollout: RolloutStatus | None = None
        self._states: dict[object, State] = {
            BrokerStates: BrokerStates(),
            Landmarks: Landmarks(),
            TimeAway: TimeAway(),
        }
        self._unpublished: dict[str, Result] = {}
        """Results on their way through the history."""
        self._handover: Handover | None = None
        self._is_open = False
        self._has_gap = False
        """Retention has dropped facts that this process had not read yet."""
        self.add(self._terms)

    async def __aenter__(self) -> None:
        await self._recorder.open()
        if self._terms.loops and not self._options.gate:
            ids = self._terms.checks
            past = await self._recorder.use(lambda history: [recalled(history, id) for id in ids])
            for event in past:
                if event.runs:
                    self.publish(event)
        if self._terms.loops and self.fold.marker:
            self.publish(events.Marked(self.fold.marker))
        self._is_open = True
        await self.catch_up()

    async def __aexit__(self, *_: object) -> None:
        self._recorder.append_state(self._loop_states.end())
        self.add(WatchEnded())
        await self._recorder.close()
        if self._handover:
            await self._handover.finish(gravest_objection(self.fold))

    @property
    def history(self) -> History:
        return self._recorder.history

    def add(self, fact: Fact, evidence: Result | None = None) -> None:
        """Queue a fact for the history. It is folded and published only once it is read back."""
        self._last_added = clock.now()
        self._recorder.append(
            StoredFact(fact, 0, self.watcher, self._last_added, time.time()), evidence
        )

    def add_result(self, result: Result, run: Run) -> None:
        self._unpublished[result.id] = result
        self.add(run, result)

    def add_if_changed(self, state: State) -> None:
        subject = state.topic if isinstance(state, Concern) else type(state)
        usual = replace(state, reason=None) if isinstance(state, Concern) else None
        if self._states.get(subject, usual) != state:
            self._states[subject] = state
            self.add(state)

    def add_owed(self) -> None:
        """Store the coverage of this process's rollout, if it has one, for others to show."""
        if (rollout := self.fold.rollout) and self.verdict.coverage:
            self.add_if_changed(RolloutOwes(rollout.plan.id, rollout.phase, self.verdict.coverage))

    def add_pulse(self) -> None:
        """Show other processes that this one is alive."""
        if clock.now() > self._last_added + PULSE_SECONDS:
            self.add(StillWatching())

    async def catch_up(self) -> None:
        """Store what is ours, and take in what other processes have stored."""
        await self._recorder.sync()
        while self._has_gap:
            last = self.last_fact
            entries = await self._recorder.use(History.facts)
            if self._has_gap and self.last_fact == last:
                self._has_gap = False
                # Otherwise the file has failed meanwhile.
                if entries and entries[-1].number >= last:
                    self.fold = self._new_fold()
                    for entry in entries:
                        if entry.number <= last:
                            self.fold.apply(entry)
                self._on_start_over()

    def publish_changes(self) -> None:
        """Publish the fleet, the verdict and the incidents, each only if it has changed."""
        if self._has_gap or not self._terms.loops:
            return  # No verdict is given from a record with missing facts.
        fold, now = self.fold, clock.now()
        if self._handover:
            self._handover.offer(gravest_objection(fold))
        if (fleet := fold.agents.fleet()) and fleet is not self._fleet:
            self._fleet = fleet
            self.publish(events.FleetJudged(fleet))
        if (rollout := rollout_status(fold, now)) != self._rollout:
            self._rollout = rollout
            self.publish(events.RolloutMoved(rollout))
        if (verdict := verdict_of(fold, now, self.activity)) != self.verdict:
            self.verdict = verdict
            self.publish(events.VerdictChanged(verdict))
        opened = self._alarms.update(now, fold.readiness.expectations, fold.brokers)
        if opened is not None:
            self.publish(events.IncidentsChanged(self._alarms.incidents, opened))
        self._recorder.append_state(self._loop_states.due(fold, verdict, self._alarms.incidents))

    def _new_fold(self) -> Fold:
        return Fold(self.watcher, self._terms, Expectations(), scope_of(self._options))

    def _on_facts(self, entries: list[StoredFact[Fact]]) -> None:
        restarted = self.fold.restarted
        gap = entries[-1].number - self.last_fact != len(entries)
        # A plain gate reads back its own facts at once, and needs no others.
        self._has_gap |= self._is_open and gap and self.fold.scope is not Scope.OWN
        for entry in entries:
            self._on_fact(entry)
        if self._is_open:
            if restarted < self.fold.restarted:
                self._on_start_over()
            self.publish_changes()

    def _on_fact(self, entry: StoredFact[Fact]) -> None:
        fact = entry.fact
        cleared = (
            gravest_objection(self.fold) if self._is_open and entry.is_operator_marker else None
        )
        self.fold.apply(entry)
        self.last_fact = entry.number
        if isinstance(fact, Run):
            if fact.status is Status.PASS:
                self.activity.durations[fact.check] = fact.duration_ms / 1000
            if entry.watcher == self.watcher:
                self._alarms.apply(fact)
                self._loop_states.apply(fact, entry.uptime)
                self.activity.running.pop(fact.check, None)
                result = self._unpublished.pop(fact.check)
                self.publish(events.CheckFinished(result, fact, entry.uptime))
        elif not isinstance(fact, StillWatching):
            self.publish(events.FactStored(entry))
        if self._is_open and isinstance(fact, Marker):
            self.publish(events.Marked(fact, cleared))
            if not fact.automatic:
                self._alarms.rearm()

    def _on_failure(self, error: InputError) -> None:
        """The history's file cannot be used, and one in memory has taken over."""
        is_gone = isinstance(error, HistoryGone)
        left = "" if is_gone else "it is left as it is, "
        problem = f"{error}; {left}results are kept in memory, and no other process's are seen"
        self.activity.unshared = True
        self.publish(events.Notice("history", problem))
        if self._options.since_marker:
            reason = f"what is on record cannot be counted: {problem}"
            self.add(Concern("history", reason, _MEND_HISTORY, final=True))
        if self._options.for_team:  # Its rollouts are judged in other processes.
            reason = f"the watcher cannot see the team's rollouts: {error}"
            self.add(Concern("history", reason, _RESTART, final=True, own=True))
        if self._path and not self._terms.mesh:
            self._handover = (
                Handover(self._path, 0, None)
                if is_gone
                else Handover(self._path, self.last_fact, gravest_objection(self.fold))
            )
