"""The one driver of checks, behind the view, `watch`, `gate`, `rollout` and `run`.

It joins the parts, takes orders, and publishes events. It holds no board: that is for its readers.
"""

import asyncio
import errno
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress

from meshwatch.checks.check import Check
from meshwatch.checks.harness.catalogue import checks_of
from meshwatch.checks.harness.outcome import CANCELLED, not_run
from meshwatch.engine import clock, events
from meshwatch.engine.options import LoopOptions, watched
from meshwatch.engine.record.record import Record
from meshwatch.engine.run.expected import ExpectedResults
from meshwatch.engine.run.runner import Runner
from meshwatch.engine.run.stalls import Stalls
from meshwatch.engine.watch.brokers import BrokerWatch
from meshwatch.engine.watch.circumstances import Circumstances
from meshwatch.engine.watch.housekeeping import Housekeeping
from meshwatch.engine.watch.memory import return_free_memory
from meshwatch.engine.watch.pacing import Pacer
from meshwatch.engine.watch.roll_calls import RollCallLoop
from meshwatch.engine.watch.services import ServiceWatch
from meshwatch.engine.watch.supervisor import Supervisor
from meshwatch.engine.watch.sweeper import Start, Sweeper
from meshwatch.mesh.discovery import discover_nodes
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import WITNESSES
from meshwatch.model.errors import NO_DESCRIPTORS
from meshwatch.model.facts import BrokerStates, Concern, Landmarks, LookedAway, Phase, StartedOver
from meshwatch.model.mesh import PLAIN_TASKS
from meshwatch.model.pace import loops
from meshwatch.model.result import Result
from meshwatch.model.status import Condition, Status, UnderTest
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.history import History
from meshwatch.store.rollout_lock import operator_marker
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.decision import Decision, Reason
from meshwatch.wire.waiting import first_of

_TICK_SECONDS = 0.5
_CHORE_SECONDS = 2.0
_DEPLOY_SECONDS = 2.0
_SLOWER_WHILE_PAUSED = 8
_SET_CLOCK = "Set this machine's clock, or the mesh's if that is the wrong one."


class Monitor:
    """`run()` owns an event loop. The orders, from `stop` to `mark`, may come from any thread."""

    def __init__(
        self,
        target: Target,
        ids: Iterable[str],
        options: LoopOptions,
        listener: Callable[[events.Event], None],
    ) -> None:
        """Raises InputError if the baseline or a TLS file is broken."""
        checks = self._checks = [checks_of(target)[id] for id in ids]
        self._options, self._listener = options, listener
        session = self.session = Session(target, looping=not options.once)
        self.pacer, self.expected = Pacer(target), ExpectedResults(target)
        tasks, stalls = self.tasks, self._stalls = Supervisor(), Stalls()
        record = self.record = Record(target, checks, options, self._publish, self._on_start_over)
        runner, settle = Runner(session, self.expected, stalls), options.settle
        on_sign = self._on_sign
        self._housekeeping = Housekeeping(
            session, checks, self.pacer, self._publish, on_sign, calls_roll=options.roll_call
        )
        self._brokers = BrokerWatch(session, self._on_brokers, on_sign, self._rest, stalls, settle)
        self.services = ServiceWatch(
            session, tasks, stalls, on_sign, closely=options.gate, settle=settle
        )
        self._circumstances = Circumstances(
            record, runner, self._brokers, self.services, stalls, target.patience
        )
        self.sweeper = Sweeper(
            checks, session, options, self.pacer, runner, record, tasks, self._on_result
        )
        self.roll_calls: RollCallLoop | None = None
        if options.roll_call:
            self.roll_calls = RollCallLoop(
                session, options, self.pacer, record.add, self._publish, lambda: record.fold.agents
            )
        self.is_ready = False
        """It has surveyed the mesh, and sweeps."""
        self._brokers_seen = events.BrokersSeen((), (), None, 0)
        self._resumed, self._wake = asyncio.Event(), asyncio.Event()
        self._paused = self._out_of_descriptors = self._clock_was_off = False
        self._must_survey = True

    async def run(self) -> None:
        """Watch until `stop()`, or for one sweep. Then cancel what runs, and let it clean up."""
        once, target = self._options.once, self.session.target
        checks = watched(self._checks, target, self._options)
        self._publish(events.Started(target.info, checks, self._options))
        self._publish(events.BaselineLoaded(self.expected.baseline))
        self._record_states()
        with self._stalls:
            async with self.record, nullcontext() if once else self.session.spare_links:
                try:
                    if not once and any(it.suite == WITNESSES for it in self._checks):
                        self._housekeeping.keep_witnesses()
                    self.tasks.start_orders()
                    self.tasks.spawn(self._sweep_once() if once else self._sweep_forever())
                    await self.tasks.stopping.wait()
                finally:
                    await self._end()
        if self.tasks.crash is not None:
            raise self.tasks.crash
        found = self.record.verdict.decision is Decision.ROLL_BACK or any(
            it.status is Status.FAIL for it in self.sweeper.results.values()
        )
        if self._out_of_descriptors and not found:
            raise OSError(errno.EMFILE, NO_DESCRIPTORS)  # One message, not one for each check.

    def stop(self) -> None:
        self.tasks.order(self.tasks.stopping.set)

    def rerun(self, id: str) -> None:
        """Run one check now, even a lasting one, as far as the mesh's limits allow."""
        self.tasks.order(lambda: self.tasks.spawn(self.sweeper.rerun(id)))

    def rerun_all(self) -> None:
        """Run every check that loops."""
        for check in self._checks:
            if loops(check, self.session.target):
                self.rerun(check.id)

    def cancel(self, id: str) -> None:
        self.tasks.order(lambda: self.sweeper.cancel(id))

    def pause(self, paused: bool) -> None:
        def switch() -> None:
            self._paused = self.services.paused = self._stalls.paused = paused
            self._publish(events.Paused(paused))
            self.record.add(LookedAway(paused))
            (self._resumed.clear if paused else self._resumed.set)()
            self._wake.set()

        self.tasks.order(switch)

    async def recheck(self) -> None:
        """Every check has to pass anew. It returns once the verdict has taken that in."""
        if self.is_ready:
            self._start_over()
            await self.sync()

    def note(self, text: str, by: str) -> None:
        """Put an order in the timeline."""
        marker = Marker(time.time(), text, automatic=True, restarts=False, by=by)
        self.tasks.order(lambda: self.record.add(marker))

    def mark(self, text: str, by: str = "") -> None:
        """Raises InputError if `text` is blank."""
        marker = operator_marker(self.session.target, text, by)
        self.tasks.order(lambda: self.record.add(marker))

    @property
    def history(self) -> History:
        """The one in use since the last `HistoryOpened`. Any thread may read it."""
        return self.record.history

    def results(self) -> list[Result]:
        """After a single sweep, each check's."""
        ended, judge = self.sweeper.results, self.expected.judge
        return [ended.get(it.id) or judge(not_run(it, CANCELLED)) for it in self._checks]

    async def sync(self) -> None:
        """Return once all that was recorded has been stored, and the verdict has taken it in."""
        self._record_states()
        await self.record.catch_up()
        self.record.publish_changes()

    async def run_all(self) -> None:
        """After a deploy: make every check due now."""
        await self.sync()
        self.sweeper.cheap_only = False
        self.sweeper.make_all_due()
        self._wake.set()

    async def poll_for_changes(self) -> None:
        """Ask now whether the services have restarted or changed."""
        await asyncio.gather(self.services.look(), self._survey(paced=False))
        self._must_survey = False
        await self.sync()

    def landmarks(self) -> Landmarks:
        seen = self._brokers_seen
        # Behind a load balancer another id may only mean another broker.
        direct = () if seen.cluster.balanced else seen.servers
        return Landmarks(
            self._housekeeping.release,
            {it.name: it.version for it in seen.servers},
            {it.name: it.id for it in direct},
            self.services.has_spare_node,
        )

    async def _prepare_session(self) -> None:
        if self._housekeeping.touches_target:
            await self._housekeeping.keep_credential()
            if self._options.discover_nodes:
                self._publish(events.Notice("discovery", *await discover_nodes(self.session)))

    async def _sweep_once(self) -> None:
        await self._prepare_session()
        await asyncio.gather(self._survey(paced=False), self._housekeeping.tidy(paced=False))
        await self.sweeper.sweep_once()
        self.tasks.stopping.set()

    async def _sweep_forever(self) -> None:
        spawn = self.tasks.spawn
        spawn(self._tick_forever())
        spawn(return_free_memory())
        await self._prepare_session()
        if self._housekeeping.touches_target:
            follow = self._start_over if self._options.discover_nodes else None
            spawn(self._brokers.watch_all(spawn, follow, self._publish))
            spawn(self._do_chores_forever())
            if not self._options.gate:
                spawn(self._measure_headroom_forever())
        while True:
            self._wake.clear()
            if self._paused:
                await self._wake.wait()
                continue
            if self._must_survey and not (self.is_ready and self.sweeper.cheap_only):
                self._must_survey = False
                # Checks misfire on an assumed dialect, so the first survey does not wait for quota.
                await self._survey(paced=self.is_ready and self.session.survey.knows_dialect)
            if not (self.is_ready or self.tasks.stopping.is_set()):
                self._become_ready()
            spawn(self._sweep())
            least = _DEPLOY_SECONDS if self.sweeper.cheap_only else 0
            await first_of(self._wake, within=max(self._options.interval, least))

    def _become_ready(self) -> None:
        """Start what had to wait for the first survey."""
        self.is_ready = True
        # The first process to look after a restart is the only one that can notice it.
        underway = self.record.fold.rollouts.unresolved
        if underway and not underway.ended and underway.landmarks.spare_node:
            self.services.expect_spare_node()
        if self._housekeeping.uses_services:
            self.services.start()
        if self.roll_calls:
            self.tasks.spawn(self.roll_calls.run())

    async def _sweep(self) -> None:
        await self.sweeper.sweep()
        # A gate that still holds after this many sweeps is waiting on something slow.
        early = self.sweeper.sweeps_since_change < 2 * self._options.sweeps
        if self._options.gate and early and not self.sweeper.cheap_only:
            self._wake.set()

    async def _survey(self, *, paced: bool) -> None:
        await self._housekeeping.survey(paced=paced)
        self._record_clock()

    async def _tick_forever(self) -> None:
        """Notice what other processes do, and what the mere passing of time does."""
        while True:
            for event in self.expected.refresh():
                self._publish(event)
            self._record_states()
            if not self._paused:
                self.record.add_pulse()
            await self.record.catch_up()
            # Once a pause has made the verdict stale, only a new fact can change it.
            if not (self._paused and self.record.verdict.kind is Reason.STALE):
                self.record.publish_changes()
            await self._rest(_TICK_SECONDS)

    async def _do_chores_forever(self) -> None:
        while True:
            rollout = self.record.fold.rollout
            # The survey reads the mesh's clock, and its build, which may change at any moment.
            if self.session.clock.problem or (rollout and rollout.phase is Phase.AFTER):
                self._housekeeping.invalidate_survey()
            if not (self._paused or self._brokers_seen.outage or self.sweeper.cheap_only):
                await self._housekeeping.chores()
            self._housekeeping.publish_spending()
            await self._rest(_CHORE_SECONDS)

    async def _measure_headroom_forever(self) -> None:
        while True:
            if self.is_ready and not (self._paused or self.sweeper.cheap_only):
                await self._housekeeping.headroom.measure_if_due()
            await self._rest(_CHORE_SECONDS)

    async def _rest(self, seconds: float, *wakers: asyncio.Event) -> None:
        """Wait between two rounds of background work, which slows down during a pause."""
        if self._paused:
            await first_of(self._resumed, *wakers, within=seconds * _SLOWER_WHILE_PAUSED)
        else:
            await first_of(*wakers, within=seconds)

    async def _end(self) -> None:
        self.record.add_owed()
        self.tasks.stopping.set()
        self._publish(events.Stopping())
        await self.sweeper.end()
        await self.tasks.end()
        await self._housekeeping.end()

    def _record_states(self) -> None:
        for state in self.expected.states():
            self.record.add_if_changed(state)
        self._record_clock()
        self.record.add_owed()
        rollout = self.record.fold.rollout
        if rollout and self.is_ready and not self._brokers_seen.unheard:
            self.record.add_if_changed(self.landmarks())
            if rollout.phase in (Phase.DEPLOY, Phase.AFTER):
                self.record.add_if_changed(self.services.time_away())

    def _record_clock(self) -> None:
        problem = self.session.clock.problem
        self.record.add_if_changed(Concern("clock", problem, _SET_CLOCK, own=True))
        if self._clock_was_off and not problem:
            self._start_over()  # Runs were voided while the clock was off, so repeat them.
        self._clock_was_off = bool(problem)

    def _start_over(self) -> None:
        self.record.add(StartedOver())

    def _on_result(self, check: Check, result: Result, start: Start) -> Run:
        """React to what a result says of the mesh or of this machine, and give its fact."""
        self._record_clock()
        if result.is_new_red and result.under_test is UnderTest.SERVICE:
            self._housekeeping.invalidate_survey()
            # Look for a restart that would explain the red.
            if self.record.verdict.decision is Decision.PROCEED:
                self.services.wake()
        took_plain_tasks = self.session.survey.parts.get(PLAIN_TASKS)
        if result.condition is Condition.WINDOW_CLOSED and took_plain_tasks:
            self._must_survey = True  # The mesh has changed since the last survey.
        ends = self._options.gate or self._options.once
        if result.condition is Condition.OUT_OF_DESCRIPTORS and ends:
            self._out_of_descriptors = True
            if self._options.gate:
                self.stop()
        return self._circumstances.as_fact(check, result, start)

    def _publish(self, event: events.Event) -> None:
        if isinstance(event, events.Marked) and not event.marker.automatic:
            self._on_operator_marker(event.marker)
        if self.roll_calls:
            self.roll_calls.on_event(event)
        if not self._out_of_descriptors or self.record.verdict.decision is Decision.ROLL_BACK:
            self._listener(event)

    def _on_operator_marker(self, marker: Marker) -> None:
        # A marker that comes before the first sweep is an old one, read from the history.
        if self.sweeper.sweeps and not self._options.once:
            with suppress(OSError):
                WitnessStore(self.session.target).start_afresh(marker)
        self._brokers.rolling.expect(clock.now() - max(time.time() - marker.at, 0))

    def _on_sign(self, marker: Marker) -> None:
        """The mesh was seen to change, as by a restart or a new version."""
        self._must_survey = True
        self.record.add(marker)

    def _on_brokers(self, seen: events.BrokersSeen) -> None:
        self._must_survey |= bool(set(self._brokers_seen.down) - set(seen.down))
        self._brokers_seen, self.record.activity.outage = seen, seen.outage
        self._publish(seen)
        self.record.add_if_changed(
            BrokerStates(seen.down, seen.outage, seen.roll, seen.unheard, seen.cluster)
        )
        self.record.publish_changes()

    def _on_start_over(self) -> None:
        self.session.spare_links.retire_all()
        self.sweeper.start_over()
        self.services.wake()
        self._housekeeping.invalidate_survey()
        self._housekeeping.headroom.invalidate()
        self._wake.set()
