"""The roll call in a loop: who is there now, and after a marker, who is back."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace

from meshwatch.checks.base.access import Access
from meshwatch.checks.base.session import Session
from meshwatch.engine import clock, events
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.pacing import OverQuota, Pacer
from meshwatch.fleet.roll_call import RollCall
from meshwatch.fleet.task_endings import TaskEndings
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.facts import Concern, StoredFact
from meshwatch.model.fleet import Fleet, TaskTally
from meshwatch.model.pace import ALERT_SECONDS
from meshwatch.model.result import Traffic
from meshwatch.model.timeline import Marker
from meshwatch.wire.errors import NotGranted, WireError
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks, first_of

# The least seconds between roll calls, and for each call that one takes.
_LAB, _ALERT, _QUIET = (0.5, 0.05), (4.0, 0.5), (120.0, 30.0)
_TASK_SECONDS = 600.0
_TOO_OLD_SECONDS = 3600.0


class RollKeeper:
    def __init__(
        self,
        session: Session,
        options: LoopOptions,
        pacer: Pacer,
        record: Callable[[object], None],
        tell: Callable[[events.Event], None],
    ) -> None:
        self._session, self._options, self._pacer = session, options, pacer
        self._record, self._tell = record, tell
        self._call = RollCall(session, clock.now, options.settle)
        self._endings = TaskEndings(session, clock.now)
        self._latest: StoredFact | None = None
        """The last roll call on record, by any process."""
        self._marked = 0
        self._tasks_before: TaskTally | None = None
        self._inherited = TaskTally()
        """From a view beside us, which has been counting for longer."""
        self._began = math.inf
        self._deploying = self._paused = False
        self._wake, self._turn = asyncio.Event(), asyncio.Lock()

    def hear(self, event: events.Event) -> None:
        match event:
            case events.FactStored(StoredFact(fact=Fleet())):
                self._latest = event.entry
            case events.FactStored(StoredFact(fact=Marker(automatic=False))):
                self._marked, self._deploying = event.entry.number, False
                if self._began < math.inf:
                    self._expect()
            case events.FactStored(StoredFact(fact=Marker(restarts=True))):
                self._start_over()
            case events.FactStored(StoredFact(fact=Concern(disrupts=True, reason=reason))):
                self._deploying = reason is not None
                self._start_over()
            case events.Paused(paused):
                self._paused = paused

    async def run(self) -> None:
        self._began = clock.now()
        self._resume()
        listening = asyncio.create_task(self._endings.listen())
        try:
            while True:
                self._wake.clear()
                taken = not (self._deploying or self._paused or await self.take())
                await first_of(self._wake, within=self._pause(taken))
        finally:
            await end_tasks([listening])

    async def take(self) -> str | None:
        """Call the roll and put it on record, or say why the mesh did not let us."""
        async with self._turn:
            try:
                fleet = await self._ask_the_mesh()
            except (WireError, Missing, Unusable, OverQuota, OSError) as error:
                trouble = f"no roll call: {error}"
                if not isinstance(error, OverQuota):  # That one is only late.
                    self._tell(events.Notice("roll", trouble, warning=False))
                return None if isinstance(error, Missing | NotGranted) else trouble
        self._tell(events.Notice("roll", None))
        self._put(fleet)
        return None

    async def _ask_the_mesh(self) -> Fleet:
        calls, tap = self._call.calls + 2, NoTap(self._session.target.patience)
        ticket = self._pacer.admit({Quota.SERVICE: calls, Quota.MESSAGES: calls}, ALERT_SECONDS)
        try:
            async with Access(self._session, tap) as access:
                return await self._call.take(access)
        finally:
            self._pacer.settle(ticket, Traffic(calls, 1024 * calls))

    def _pause(self, taken: bool) -> float:
        call = self._call
        waited = clock.now() - max(call.since, self._began)
        alert = waited < max(ALERT_SECONDS, 2 * self._options.settle) and bool(
            call.expected or self._options.gate or not taken
        )
        least, each = _ALERT if alert else _QUIET
        if self._session.target.lab_unpaced:
            least, each = _LAB if alert else _ALERT
        return min(max(least, each * call.calls), _TOO_OLD_SECONDS / 2)

    def _recent(self) -> Fleet | None:
        latest = self._latest
        return (
            latest.fact if latest and 0 <= clock.now() - latest.uptime < _TOO_OLD_SECONDS else None
        )

    def _resume(self) -> None:
        """Go on waiting for those that another process was waiting for."""
        latest, recent = self._latest, self._recent()
        if latest is None:
            return
        if clock.now() - latest.uptime < 2 * _QUIET[0] and recent:
            self._inherited = recent.tasks
        unfinished = recent and recent.missing and latest.number > self._marked
        if self._options.since_marker or (unfinished and not self._options.gate):
            self._call.resume(latest.fact)
            self._tasks_before = latest.fact.tasks_before
            self._await_all()

    def _expect(self) -> None:
        before = self._recent()
        self._call.expect(before)
        self._tasks_before = before.tasks if before else None
        self._await_all()

    def _start_over(self) -> None:
        if self._began == math.inf:
            return
        fleet, under_way = self._recent(), self._deploying or self._options.since_marker
        if self._call.since > -math.inf and (
            under_way or (fleet and (fleet.missing or fleet.waited < ALERT_SECONDS))
        ):
            self._await_all()
        else:
            self._expect()  # Long after a marker, only those who are there now can come back.

    def _await_all(self) -> None:
        self._call.start_over(clock.now())
        if self._call.expected or self._tasks_before:
            self._put(self._call.awaited())
        self._wake.set()

    def _put(self, fleet: Fleet) -> None:
        now, since = clock.now(), self._call.since
        tasks = self._endings.tally(max(since, self._began, now - _TASK_SECONDS))
        if since == -math.inf and now < self._began + _TASK_SECONDS:
            tasks = max(tasks, self._inherited, key=lambda it: it.ended)
        self._record(replace(fleet, tasks=tasks, tasks_before=self._tasks_before))
