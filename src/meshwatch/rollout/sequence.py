"""A rollout's phases in turn: fit, before, deploy, after, decided.

One monitor watches throughout. This puts each phase on record, does what the verdict asks for next,
and decides nothing itself.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from meshwatch.engine import clock, events
from meshwatch.model.check_info import Quota
from meshwatch.model.coverage import State
from meshwatch.model.facts import (
    AfterDeploy,
    BeforeDeploy,
    Interrupted,
    LastLook,
    Phase,
    PhaseBegan,
    RolloutPlan,
)
from meshwatch.model.text import span
from meshwatch.model.timeline import Marker
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.rollout.plan import plan_after_gap
from meshwatch.rollout.traffic.numbered import NumberedTraffic
from meshwatch.rollout.watch import Ended, RolloutWatch
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.decision import Decision, Reason, Step
from meshwatch.verdict.rollout import Rollout
from meshwatch.wire.waiting import end_tasks

Deploy = Callable[[], Awaitable[AfterDeploy]]

_LEAST_FIT_SECONDS = 300.0
# A final hold ends the fit phase only if it lasts this long.
_MOMENT_SECONDS = 2.0
_COUNT_SECONDS = 3.0
_SCARCE = (Quota.HTTP, Quota.LOOKUPS)


class RolloutSequence:
    """Its steps are for use inside `watching`."""

    def __init__(self, plan: RolloutPlan, watch: RolloutWatch) -> None:
        self._plan, self._watch = plan, watch
        self._board, self._monitor, self._record = watch.board, watch.monitor, watch.monitor.record
        self._store = WitnessStore(watch.monitor.session.target)
        paths = [name for name, owed in plan.traffic.items() if owed.pending]
        self._traffic = NumberedTraffic(self._monitor.session, self._monitor.pacer, paths)
        self._counting = asyncio.Lock()
        self._resumed: Rollout | None = None
        self.outcome = RolloutOutcome(plan.name, self._board, self._board.verdict)

    @asynccontextmanager
    async def watching(self, resumed: Rollout | None = None) -> AsyncIterator[None]:
        """`resumed` is the rollout on record that this process carries on."""
        monitor, self._resumed = self._monitor, resumed
        self._record.add(self._plan)
        if resumed:
            monitor.sweeper.cheap_only = True
        self._watch.start()
        try:
            with suppress(Ended):
                await self._watch.until(
                    lambda: bool(monitor.is_ready and self._record.fold.rollout)
                )
                yield
        finally:
            await self._end()

    async def find_fit(self, timeout: float) -> bool:
        """Pass every check, plant the witnesses and call the roll. If the mesh is fit to judge,
        drop the marker and record the before."""
        monitor, give_up = self._monitor, clock.now() + max(timeout, _LEAST_FIT_SECONDS)
        self._begin(Phase.FIT)
        if self._record.fold.rollouts.unresolved:
            self._start_over("looking again at what the last rollout left")
        self._store.gate_passed()
        for _ in range(2):  # The second time is for any path that did not start.
            await self._traffic.start()
        await self._count_traffic()
        async with self._counting_traffic(only_pending=True):
            if not await self._is_fit(give_up):
                return False
        # A wait for quota is better spent before the deploy than while it stands unjudged.
        seconds, quota = max((monitor.pacer.seconds_until_room(it), it) for it in _SCARCE)
        if seconds:
            text = f"waiting {span(seconds)} for the mesh's limit on {quota} to have room again"
            self._watch.listener(events.Notice("rest", text, warning=False))
            await self._watch.until(lambda: False, seconds)
        assert monitor.roll_calls is not None
        # The marker clears the record, so nothing may go wrong between the last look and it.
        while await self._is_fit(give_up):
            monitor.sweeper.cheap_only = True
            await monitor.sweeper.until_idle()
            await asyncio.gather(monitor.roll_calls.take(), monitor.services.look())
            await monitor.sync()
            self._watch.raise_if_ended()
            if self._board.verdict.decision is Decision.PROCEED:
                await self._record_before()
                return True
            monitor.sweeper.cheap_only = False
        return False

    async def take_over(self) -> None:
        """Carry on from a process that was killed during or after the deploy. Its count of traffic
        is lost, and a new one will do only if the mesh has not changed since the last."""
        self.outcome.began = True
        await self._traffic.start()
        await self._monitor.poll_for_changes()
        await self._note_unseen_changes()
        await self._monitor.sync()
        counted = self._rollout.traffic()
        if self._rollout.has_uncounted_sign or any(it.state is State.FAILED for it in counted):
            self._record.add(plan_after_gap(self._plan, counted))
            self.outcome.left_behind = await self._traffic.stop()
            self._traffic = NumberedTraffic(self._monitor.session, self._monitor.pacer, ())

    async def deploy(self, deploy: Deploy, timeout: float) -> None:
        """Run the deploy, and judge it. Meanwhile only the cheap checks run, to save quota."""
        monitor = self._monitor
        await monitor.services.time_outages()
        self._watch.raise_if_ended()
        self._begin(Phase.DEPLOY)
        await monitor.sync()
        self._record.add(await deploy())  # It runs to its end, even if the monitor fails.
        ended = clock.now()
        self._watch.raise_if_ended()
        # A command may return before what it started is up.
        await monitor.services.until_all_answer(min(self._board.options.settle, timeout) / 2)
        await self.judge(timeout - (clock.now() - ended))

    async def judge(self, timeout: float) -> None:
        monitor, rollout = self._monitor, self._rollout
        give_up, self.outcome.began = clock.now() + timeout, True
        await monitor.poll_for_changes()
        await self._note_unseen_changes()
        if rollout.phase in (Phase.BEFORE, Phase.DEPLOY):
            self._start_over("the deploy has ended")
        self._begin(Phase.AFTER)
        await monitor.run_all()

        def calls_for_action() -> bool:
            return self._board.verdict.is_final or self._board.verdict.due is not None

        async with self._counting_traffic(only_pending=False):
            while await self._watch.until(calls_for_action, give_up - clock.now()):
                if self._board.verdict.is_final:
                    break
                await self._take_step()
            if self._board.verdict.decision is Decision.ROLL_BACK:
                await self._read_the_rest()

    @property
    def _rollout(self) -> Rollout:
        assert self._record.fold.rollout is not None
        return self._record.fold.rollout

    async def _note_unseen_changes(self) -> None:
        """Mark the restarts and upgrades that happened while no process ran this rollout."""
        if resumed := self._resumed:
            self._resumed = None
            await self._watch.until(lambda: not self._board.unheard, self._board.target.patience)
            for change in self._monitor.landmarks().changes_since(resumed.landmarks):
                self._record.add(Marker(time.time(), change, automatic=True))

    async def _take_step(self) -> None:
        monitor = self._monitor
        if self._board.verdict.due is Step.END_SETTLE_TIME:
            self._start_over(f"nothing was seen to change in {span(self._board.options.settle)}")
            await monitor.run_all()
        else:
            restarted = self._record.fold.restarted
            await asyncio.gather(monitor.poll_for_changes(), self._count_traffic())
            await monitor.sync()
            if self._record.fold.restarted == restarted:
                self._record.add(LastLook())
                await monitor.sync()
                for id in self._rollout.awaited_witnesses():
                    monitor.rerun(id)

    async def _read_the_rest(self) -> None:
        """Wait a while for the unread witnesses, so that a ROLL BACK names all that was lost."""
        patience = self._board.target.patience
        urgent = self._board.verdict.kind is Reason.FORBIDDEN
        await self._watch.until(
            lambda: not any(it.pending for it in self._rollout.data()),
            patience if urgent else 3 * patience,
        )

    async def _is_fit(self, give_up: float) -> bool:
        def passes() -> bool:
            return self._board.verdict.decision is Decision.PROCEED

        def has_lifted() -> bool:
            return passes() or not self._board.verdict.is_final

        while await self._watch.until(lambda: self._board.verdict.is_final, give_up - clock.now()):
            if passes() or not await self._watch.until(has_lifted, _MOMENT_SECONDS):
                break
        if not passes():  # Fixed now: a later PROCEED would be reported with nothing deployed.
            self._watch.decided = self._board.verdict
        return passes()

    async def _record_before(self) -> None:
        monitor, fold = self._monitor, self._record.fold
        marker, owed = Marker.by_operator(self._plan.name, self._plan.by), self._rollout.witnesses()
        chosen = {it.check for it in self._plan.witnesses if it.is_open}
        before = BeforeDeploy(
            tuple(it.check for it in owed if it.state is State.SHOWN),
            {
                it.check: it.detail
                for it in owed
                if it.state is State.LEFT_OUT and it.check in chosen
            },
            dict(self._board.builds),
            self._plan.separate,
            fold.agents.before(),
            self._plan.id,
            monitor.landmarks(),
            self._board.cluster.size,
            dict(fold.limits.latest),
            fold.slowness.timings(),
        )
        self.outcome.verdict = self._board.verdict
        self._store.await_gate(marker)
        self.outcome.began, self.outcome.fleet = True, before.fleet
        for fact in (marker, before, PhaseBegan(Phase.BEFORE, self._plan.id)):
            self._record.add(fact)
        await monitor.sync()

    @asynccontextmanager
    async def _counting_traffic(self, *, only_pending: bool) -> AsyncIterator[None]:
        async def keep_counting() -> None:
            while True:
                pending = any(it.pending for it in self._rollout.traffic())
                if pending or not only_pending:
                    await self._count_traffic()
                await asyncio.sleep(_COUNT_SECONDS / (3 if pending else 1))

        counting = self._monitor.tasks.spawn(keep_counting())
        try:
            yield
        finally:
            await end_tasks([counting])

    async def _count_traffic(self) -> None:
        async with self._counting:
            if (counted := await self._traffic.account()).paths:
                self._record.add(counted)

    async def _end(self) -> None:
        watch, outcome = self._watch, self.outcome
        try:
            if not watch.running.done():
                await self._decide()
        finally:
            watch.monitor.stop()
            outcome.left_behind += await self._traffic.stop()
            await watch.running
        if not outcome.awaits_gate:
            outcome.verdict = watch.decided or self._board.verdict

    async def _decide(self) -> None:
        watch, outcome = self._watch, self.outcome
        if watch.interrupted:
            self._record.add(Interrupted())
        await watch.monitor.sync()
        if (rollout := self._record.fold.rollout) is None:
            self._watch.decided = self._board.verdict
            return
        if rollout.phase is Phase.BEFORE and self._plan.separate and not self._watch.interrupted:
            outcome.awaits_gate = True
            return
        it = watch.decided = watch.decided or self._board.verdict
        self._record.add(
            PhaseBegan(Phase.DECIDED, self._plan.id, it.kind, it.decision, it.reason, it.advice)
        )
        if outcome.began:
            outcome.deploy, outcome.builds_before = rollout.deploy, rollout.before.builds
            outcome.signs = [it.fact.text for it in rollout.signs]
            outcome.seconds_away = rollout.away.brokers | rollout.away.services
            outcome.fleet = self._record.fold.agents.fleet()
            self._store.gate_passed()
        elif self._plan.rereads:  # The witnesses still belong to the previous rollout.
            self._store.await_gate(Marker(time.time(), self._plan.name))

    def _begin(self, phase: Phase) -> None:
        self._record.add(PhaseBegan(phase, self._plan.id))

    def _start_over(self, why: str) -> None:
        self._record.add(Marker(time.time(), why, automatic=True, observed=False))
