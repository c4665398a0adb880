"""The loop behind the view, `watch` and `gate`: it runs checks and tells what came of them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from meshwatch.checks import needs
from meshwatch.checks.attempt import attempt, obstacle
from meshwatch.checks.catalogue import all_checks
from meshwatch.checks.check import Check, Footprint, Quota
from meshwatch.checks.outcome import Outcome, not_run
from meshwatch.checks.session import Session
from meshwatch.engine import clock, events
from meshwatch.engine.board import Board
from meshwatch.engine.discovery import discover_nodes
from meshwatch.engine.incidents import Incidents
from meshwatch.engine.options import LoopOptions, loops
from meshwatch.engine.pacing import OverQuota, Pacer
from meshwatch.engine.recall import recall
from meshwatch.engine.recorder import Recorder
from meshwatch.engine.schedule import Schedule
from meshwatch.engine.sentinel import Sentinel
from meshwatch.engine.standards import Standards
from meshwatch.engine.upkeep import Upkeep
from meshwatch.engine.verdict import Rollout
from meshwatch.model.result import Cause, Result, UnderTest
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.wire.waiting import end_tasks, first_of

_TICK_SECONDS = 0.5
_CHORE_SECONDS = 2.0
_SLOWER_WHILE_PAUSED = 8


@dataclass
class _Attempt:
    task: asyncio.Task[None]
    cancel: asyncio.Event
    began: float
    again: bool = False


class Monitor:
    """`run()` owns an event loop. The other public methods may be called from any thread."""

    def __init__(
        self,
        target: Target,
        ids: Iterable[str],
        options: LoopOptions,
        listener: Callable[[events.Event], None],
    ) -> None:
        """Raises InputError if the baseline or a TLS file is broken."""
        self._checks = {id: all_checks()[id] for id in ids}
        self._options = options
        self._listener = listener
        self._session = Session(target)
        self._standards = Standards(target)
        self._pacer = Pacer(target)
        self._schedule = Schedule(self._checks.values(), target, self._pacer)
        self._upkeep = Upkeep(self._session, self._checks.values(), self._pacer, self._mesh_changed)
        self._recorder = Recorder(target, self._tell)
        self._resumed = asyncio.Event()
        self._sentinel = Sentinel(
            self._session,
            self._brokers_seen,
            self._mesh_changed,
            self._rest,
        )
        self.board = Board(target, self._checks.values(), options)
        self._rollout = Rollout(self.board)
        self._incidents = Incidents(self.board)
        self._attempts: dict[str, _Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop, self._wake = asyncio.Event(), asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._orders: deque[Callable[[], object]] = deque()
        self._crash: BaseException | None = None
        self._sweeps = 0
        self._reconnected = True
        self._marked = self._restarted = -math.inf

    async def run(self) -> None:
        """Watch until `stop()`, then cancel what runs and let it clean up."""
        self._tell(events.Started(self._session.target))
        self._tell(events.BaselineLoaded(self._standards.baseline))
        await self._recorder.open()
        try:
            await recall(self._recorder, self.board, self._rollout, self._tell)
            self._loop = asyncio.get_running_loop()
            self._obey()
            self._spawn(self._ticks())
            self._spawn(self._sweep_forever())
            await self._stop.wait()
        finally:
            self._stop.set()
            for running in self._attempts.values():
                running.cancel.set()
            await asyncio.gather(
                *(running.task for running in self._attempts.values()), return_exceptions=True
            )
            await end_tasks(self._tasks)
            if self._upkeep.touches_target:
                self._pacer.spent_today()
            await self._recorder.close()
        if self._crash is not None:
            raise self._crash

    def stop(self) -> None:
        self._order(self._stop.set)

    def rerun(self, id: str) -> None:
        """Run one check now, even a lasting one, as far as the mesh's limits allow."""
        self._order(lambda: self._rerun(self._checks[id]))

    def rerun_all(self) -> None:
        """Run every check that loops."""
        for check in self._checks.values():
            if loops(check, self._session.target):
                self.rerun(check.id)

    def cancel(self, id: str) -> None:
        def end() -> None:
            if running := self._attempts.get(id):
                running.again = False
                running.cancel.set()

        self._order(end)

    def pause(self, paused: bool) -> None:
        def switch() -> None:
            self._tell(events.Paused(paused))
            self._rollout.look_away()
            if paused:
                self._resumed.clear()
            else:
                self._resumed.set()
            self._wake.set()

        self._order(switch)

    def mark(self, text: str) -> None:
        """Raises InputError if `text` is blank."""
        marker = Marker.by_operator(text)
        self._order(lambda: self._spawn(self._drop(marker)))

    def _order(self, order: Callable[[], object]) -> None:
        self._orders.append(order)
        if self._loop is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._obey)

    async def _rest(self, seconds: float, *signs: asyncio.Event) -> None:
        """Wait between two rounds of background work, which slows down during a pause."""
        if self.board.paused:
            await first_of(self._resumed, *signs, within=seconds * _SLOWER_WHILE_PAUSED)
        else:
            await first_of(*signs, within=seconds)

    def _obey(self) -> None:
        while self._orders:
            self._orders.popleft()()

    def _tell(self, *told: events.Event) -> None:
        for event in told:
            self.board.apply(event)
            self._listener(event)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            # A monitor with a dead part would go on showing old results, so it ends instead.
            if not task.cancelled() and (error := task.exception()):
                self._crash = self._crash or error
                self._stop.set()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)
        return task

    async def _sweep_forever(self) -> None:
        if self._upkeep.touches_target:
            self._tell(*await self._upkeep.keep_credential())
            if self._options.discover_nodes:
                await discover_nodes(self._session)
            follow = self._start_over if self._options.discover_nodes else None
            self._spawn(self._sentinel.watch_all(self._spawn, follow))
            self._spawn(self._chores())
        while True:
            self._wake.clear()
            if self.board.paused:
                await self._wake.wait()
                continue
            if self._reconnected:
                self._reconnected = False
                # Checks go wrong on assumed facts, so the first survey waits for no quota.
                known = self._session.facts.dialect_source != "assumed" and self.board.facts
                self._tell(*await self._upkeep.survey(paced=bool(known)))
            self._spawn(self._sweep())
            await first_of(self._wake, within=self._options.interval)

    async def _sweep(self) -> None:
        began = clock.now()
        reserved: set[Quota] = set()
        for check in self._schedule.due(began):
            # In an outage the checks that need no credential go on, and show it as a red.
            suspended = self.board.outage and needs.CREDENTIAL in check.needs
            if not suspended and check.id not in self._attempts:
                self._launch(check, reserved)
        cheap = [
            running.task
            for id, running in self._attempts.items()
            if running.began >= began and self._checks[id].footprint is Footprint.CHEAP
        ]
        if cheap:
            await asyncio.wait(cheap)
        self._rollout.swept()
        self._sweeps += 1
        ended = clock.now()
        self._tell(events.SweepFinished(self._sweeps, (ended - began) * 1000, ended))
        self._judge()
        # A gate that still holds after this many sweeps is waiting on something slow.
        if self._options.gate and self._sweeps < 2 * self._options.sweeps:
            self._wake.set()

    def _rerun(self, check: Check) -> None:
        if running := self._attempts.get(check.id):
            running.again = True
        else:
            self._launch(check, set())

    def _launch(self, check: Check, reserved: set[Quota]) -> None:
        if self._stop.is_set():
            return
        began, cancel = clock.now(), asyncio.Event()
        barrier = obstacle(check, self._session)
        try:
            if barrier is None:
                self._schedule.begin(check, began, len(self._session.urls), reserved)
        except OverQuota as over:
            if self.board.rows[check.id].deferred != str(over):
                self._tell(events.CheckDeferred(check.id, str(over)))
            return
        task = self._spawn(self._attempt(check, barrier, began, cancel))
        self._attempts[check.id] = _Attempt(task, cancel, began)
        self._tell(events.CheckStarted(check.id, began))

    async def _attempt(
        self, check: Check, barrier: Outcome | None, began: float, cancel: asyncio.Event
    ) -> None:
        try:
            result = (
                not_run(check, barrier) if barrier else await attempt(check, self._session, cancel)
            )
        finally:
            again = self._attempts.pop(check.id).again
        if barrier is None:
            self._schedule.end(result, clock.now())
        if result.cause is Cause.THROTTLED:
            self._tell(events.CheckDeferred(check.id, result.detail))
        elif result.counts or not self._stop.is_set():
            self._take(self._standards.judge(result), began)
        if again:
            self._launch(check, set())

    def _take(self, result: Result, began: float) -> None:
        now = clock.now()
        row, sentinel = self.board.rows[result.id], self._sentinel
        # Each broker of a roll may silence a check in turn. Where the check has a result for each
        # broker, those silences are timed apart anyway.
        shaken = not result.nodes and sentinel.shaken_since(row.finished or began)
        run = Run.of(
            result,
            disturbed=row.check.needs_target and sentinel.disturbed_since(began),
            in_outage=bool(self.board.outage),
            unsettled=shaken or sentinel.is_draining(),
        )
        self._tell(events.CheckFinished(result, run, now))
        if not result.counts:
            return
        self._recorder.add(run, result)
        if began >= self._marked:
            self._rollout.observe(run, now, may_vouch=began >= self._restarted)
        if result.status.is_red and result.under_test is UnderTest.SERVICE:
            self._upkeep.doubt_facts()
        self._judge()

    def _judge(self) -> None:
        now = clock.now()
        if (verdict := self._rollout.verdict(now)) != self.board.verdict:
            self._tell(events.VerdictChanged(verdict))
        if change := self._incidents.update(now):
            self._tell(change)

    async def _ticks(self) -> None:
        """Notice what other processes do: markers and changes to the baseline."""
        while True:
            if changes := list(self._standards.refresh()):
                self._tell(*changes)
                self._rollout.spoil()
            await self._read_markers()
            self._judge()
            await self._rest(_TICK_SECONDS)

    async def _chores(self) -> None:
        while True:
            if not (self.board.paused or self.board.outage):
                self._tell(*await self._upkeep.chores())
            spent = events.Spent(self._pacer.spent_today(), self._session.journal.held())
            if spent != self.board.spent:
                self._tell(spent)
            await self._rest(_CHORE_SECONDS)

    async def _drop(self, marker: Marker) -> None:
        await self._recorder.mark(marker)
        await self._read_markers()

    async def _read_markers(self) -> None:
        for marker in await self._recorder.new_markers():
            self._tell(events.Marked(marker))
            if not marker.automatic:
                self._marked = clock.now()
                self._rollout.operator_marked()
                self._incidents.forget()
            self._start_over()

    def _mesh_changed(self, marker: Marker) -> None:
        self._rollout.shaken()
        self._reconnected = True
        self._start_over()
        self._spawn(self._drop(marker))

    def _brokers_seen(self, seen: events.BrokersSeen) -> None:
        was_out = self.board.outage
        returned = set(self.board.down) - set(seen.down)
        self._tell(seen)
        if seen.down:
            self._rollout.shaken()
        if was_out:
            self._rollout.look_away()
        if returned:
            self._reconnected = True
            self._start_over()
        self._judge()

    def _start_over(self) -> None:
        """The mesh may have changed, so all is asked again as soon as the quotas allow."""
        self._restarted = clock.now()
        self._rollout.restart()
        self._schedule.bring_forward(self._restarted)
        self._upkeep.doubt_facts()
        self._wake.set()
        self._judge()
