"""Running a rollout under the mesh's lock: all of it, only `mark --before`, or only its gate."""

import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace

from meshwatch.engine.board import Board
from meshwatch.engine.events import Event
from meshwatch.engine.options import LoopOptions
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Expectations, RolloutPlan
from meshwatch.model.target import Target
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.rollout.plan import Wishes, new_plan, plan_for_gate
from meshwatch.rollout.sequence import Deploy, RolloutSequence
from meshwatch.rollout.watch import RolloutWatch
from meshwatch.store.baseline import load_baseline
from meshwatch.store.history import existing_history
from meshwatch.store.rollout_lock import Busy, RolloutLock
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.on_record import latest_fold
from meshwatch.verdict.refusals import GATE_SECONDS, before_is_gone, busy, no_before
from meshwatch.verdict.rollout import Rollout


class RolloutRunner:
    def __init__(
        self,
        target: Target,
        wishes: Wishes,
        options: LoopOptions,
        listener: Callable[[Event], None],
    ) -> None:
        self._target, self._wishes, self._listener = target, wishes, listener
        self._options = replace(options, gate=True, since_marker=True, roll_call=True)
        self._lock = RolloutLock(target)
        self._watch: RolloutWatch | None = None
        self._interrupted = False

    def interrupt(self) -> None:
        self._interrupted = True
        if self._watch:
            self._watch.interrupt()

    async def whole(
        self, deploy: Deploy, on_marked: Callable[[RolloutOutcome], None]
    ) -> RolloutOutcome:
        async def steps() -> RolloutOutcome:
            sequence = self._begin(separate=False)
            async with sequence.watching():
                if await sequence.find_fit(self._wishes.timeout):
                    self._lock.claim(self._wishes.name, seconds=0)
                    on_marked(sequence.outcome)
                    await sequence.deploy(deploy, self._wishes.timeout)
            return sequence.outcome

        return await self._holding_lock(steps)

    async def before(self) -> RolloutOutcome:
        async def steps() -> RolloutOutcome:
            sequence = self._begin(separate=True)
            async with sequence.watching():
                await sequence.find_fit(self._wishes.timeout)
            if sequence.outcome.awaits_gate:
                self._lock.claim(self._wishes.name, seconds=GATE_SECONDS)
            return sequence.outcome

        return await self._holding_lock(steps)

    def has_begun(self) -> bool:
        """Whether an earlier process has put this very rollout's before on record."""
        rollout = rollout_on_record(self._target)
        return rollout is not None and rollout.plan.id == self._wishes.id

    async def resume(self, deploy: Deploy) -> RolloutOutcome:
        """Carry on the whole rollout of a process that was killed."""
        rollout = rollout_on_record(self._target)
        if rollout is None or rollout.plan.id != self._wishes.id:
            return self._refused(before_is_gone(self._wishes.name))

        async def steps() -> RolloutOutcome:
            sequence = self._carry_on(rollout)
            async with sequence.watching(rollout):
                await sequence.take_over()
                await sequence.deploy(deploy, self._wishes.timeout)
            return sequence.outcome

        return await self._holding_lock(steps)

    async def gate(self) -> RolloutOutcome:
        """Judge the deploy that an earlier `mark --before` of the same name prepared."""
        rollout = rollout_on_record(self._target)
        if refusal := no_before(rollout, self._wishes.name, time.time()):
            return self._refused(refusal)

        async def steps() -> RolloutOutcome:
            assert rollout is not None
            sequence = self._carry_on(rollout)
            async with sequence.watching(rollout):
                await sequence.judge(self._wishes.timeout)
            self._lock.claim(self._wishes.name, seconds=0)
            return sequence.outcome

        return await self._holding_lock(steps)

    async def _holding_lock(self, steps: Callable[[], Awaitable[RolloutOutcome]]) -> RolloutOutcome:
        try:
            with self._lock.held(self._wishes.name):
                return await steps()
        except Busy as error:
            return self._refused(busy(error.other.name, awaits_gate=error.other.awaits_gate))

    def _begin(self, *, separate: bool) -> RolloutSequence:
        baseline = load_baseline(self._target).expectations
        rereads = WitnessStore(self._target).awaits_gate()
        plan = new_plan(self._wishes, baseline, separate=separate, rereads=rereads)
        return self._prepare(plan, replace(self._options, fitting=True), spared=set())

    def _carry_on(self, rollout: Rollout) -> RolloutSequence:
        standing = WitnessStore(self._target).awaits_gate()
        plan = plan_for_gate(rollout.plan, self._wishes, standing=standing)
        return self._prepare(plan, self._options, spared=set(rollout.before.uncovered))

    def _prepare(
        self, plan: RolloutPlan, options: LoopOptions, spared: set[str]
    ) -> RolloutSequence:
        witnesses = (it.check for it in plan.witnesses if it.pending and it.check not in spared)
        checks = [*self._wishes.checks, *map(self._wishes.selection.index().__getitem__, witnesses)]
        self._watch = RolloutWatch(self._target, checks, options, self._listener)
        self._watch.interrupted = self._interrupted
        return RolloutSequence(plan, self._watch)

    def _refused(self, verdict: Verdict) -> RolloutOutcome:
        return RolloutOutcome(self._wishes.name, Board(self._target, (), self._options), verdict)


def rollout_on_record(target: Target) -> Rollout | None:
    with suppress(InputError), closing(existing_history(target)) as history:
        return latest_fold(history.facts(), Expectations()).rollouts.current
    return None


def name_awaiting_gate(target: Target) -> str | None:
    """The rollout that a plain `gate` takes up. So does a repeated gate, lest it hide a loss."""
    rollout = rollout_on_record(target)
    return (
        rollout.plan.name if rollout and rollout.plan.separate and not rollout.proceeded else None
    )
