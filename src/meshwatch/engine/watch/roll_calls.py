"""The roll call in a loop. It records what it sees, and the verdict says who is missing."""

import asyncio
import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import replace

from meshwatch.engine import clock, events
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.fleet.announcements import Announcements
from meshwatch.fleet.roll_call import RollCall, failed_roll_call
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.facts import Fact, PhaseBegan, StoredFact, WatchBegan
from meshwatch.model.fleet import AgentState, TaskTally
from meshwatch.model.pace import ALERT_SECONDS
from meshwatch.model.result import Traffic
from meshwatch.model.roll_call import RollCallResult
from meshwatch.model.text import few
from meshwatch.model.timeline import Marker
from meshwatch.verdict.agents import FleetJudge
from meshwatch.verdict.roster_rules import RECENT_SECONDS
from meshwatch.wire.errors import NotGranted, WireError
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks, first_of

# Calling at half of presence's timeout shows a death within 90 s, and misses no goodbye.
QUIET_SHARE = 0.5
ALERT_PAUSE = 4.0
_SECONDS_A_CALL, _SECONDS_A_LAB_CALL = 0.2, 0.05
# A roll call on record grows with the fleet, so a large one is called less often.
_AGENTS_A_SECOND = 200
_TASK_SECONDS = 600.0


class RollCallLoop:
    def __init__(
        self,
        session: Session,
        options: LoopOptions,
        pacer: Pacer,
        record: Callable[[Fact], None],
        publish: Callable[[events.Event], None],
        judge: Callable[[], FleetJudge],
    ) -> None:
        self._session, self._options, self._pacer = session, options, pacer
        self._record, self._publish, self._judge = record, publish, judge
        self._call = RollCall(session, clock.now, options.settle)
        self._announcements = Announcements(session, clock.now, self._record_departures)
        self._began = math.inf
        self._recorded_at = self._failing_since = -math.inf
        self._recorded: RollCallResult | None = None
        self._paused = self._woken = False
        self._wake, self._turn = asyncio.Event(), asyncio.Lock()

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.FactStored(StoredFact(fact=RollCallResult())):
                self._record_departures()
            case events.FactStored(
                StoredFact(fact=Marker(restarts=True) | PhaseBegan() | WatchBegan())
            ):
                self._woken = True
                self._wake.set()
            case events.Paused(paused):
                self._paused = paused
                self._wake.set()

    async def run(self) -> None:
        self._began = clock.now()
        listening = asyncio.create_task(self._announcements.listen())
        try:
            await first_of(self._announcements.tried, within=self._session.target.patience)
            while True:
                self._wake.clear()
                alert, self._woken = self._woken or self._is_alert(), False
                if self._paused:
                    await self._wake.wait()
                    continue
                await self._call_roll(alert=alert)
                await first_of(self._wake, within=self._pause(alert=alert or self._is_alert()))
        finally:
            await end_tasks([listening])

    async def take(self) -> str | None:
        """Call the roll now and put it on record. Gives what kept it from seeing every agent."""
        result = await self._call_roll(alert=True)
        return result.blind.detail if result.blind else None

    async def _call_roll(self, *, alert: bool) -> RollCallResult:
        async with self._turn:
            is_changed = self._announcements.any_registered_again(self._judge().roster.members)
            try:
                result = await self._read_mesh(in_full=alert or is_changed)
            except (WireError, Missing, Unusable, OverQuota, OSError) as error:
                is_lasting = isinstance(error, Missing | NotGranted)
                result = failed_roll_call(error, 0 if is_lasting else self._options.settle)
                if not (is_lasting or (self._recorded and self._recorded.failed)):
                    self._failing_since = clock.now()
            trouble = result.blind.detail if result.blind else None
            self._publish(events.Notice("roll", trouble, warning=False))
            self._record_departures()
            if alert or self._is_worth_storing(result):
                self._store(result)
            return result

    async def _read_mesh(self, *, in_full: bool) -> RollCallResult:
        calls, tap = self._call.calls + 2, NoTap(self._session.target.patience)
        costs = {Quota.SERVICE: calls, Quota.MESSAGES: calls}
        # The roll call never waits for quota, or a busy sweep could starve it. Its pace bounds its
        # calls.
        ticket = self._pacer.admit(costs, ALERT_SECONDS, budget_only=True)
        try:
            async with Access(self._session, tap) as access:
                return await self._call.take(access, self._judge().roster, in_full=in_full)
        finally:
            calls = self._call.calls
            self._pacer.settle(ticket, Traffic(calls, 1024 * calls), {Quota.SERVICE: calls})

    def _is_alert(self) -> bool:
        judge, now = self._judge(), clock.now()
        roster, fleet = judge.roster, judge.fleet()
        changed = max(roster.changed_at or -math.inf, self._failing_since)
        lately = now < changed + max(ALERT_SECONDS, 2 * self._options.settle)
        awaiting = bool(fleet and fleet.having(AgentState.AWAITED)) and not roster.unreadable
        return self._options.gate or lately or awaiting or judge.has_doubts()

    def _pause(self, *, alert: bool) -> float:
        target = self._session.target
        timer, agents = target.presence_timeout, len(self._judge().roster.members)
        usual = min(QUIET_SHARE * timer, ALERT_PAUSE if alert else math.inf)
        each = _SECONDS_A_LAB_CALL if target.lab_unpaced else _SECONDS_A_CALL
        return max(usual, each * self._call.calls, min(agents / _AGENTS_A_SECOND, 30))

    def _is_worth_storing(self, result: RollCallResult) -> bool:
        """Whether a roll call at the quiet pace is worth its room in the history."""
        pause = max(2 * self._session.target.presence_timeout, len(result.agents) / 4)
        is_due = clock.now() >= self._recorded_at + min(pause, RECENT_SECONDS / 2)
        # A newcomer is expected only once it has been seen to stay.
        members = self._judge().roster.members.values()
        is_due |= len(result.agents) < _AGENTS_A_SECOND and any(
            it.online and not it.expected for it in members
        )
        is_due |= self._judge().coverage(clock.now()).pending and result.blind is not None
        return (
            is_due or self._recorded is None or _comparable(result) != _comparable(self._recorded)
        )

    def _store(self, result: RollCallResult) -> None:
        judge, now = self._judge(), clock.now()
        if checkpoint := judge.checkpoint():
            self._record(checkpoint)
        if sign := self._upgrade_marker(result, now):
            self._record(sign)
        since = max(judge.roster.changed_at or 0, min(self._began, now), now - _TASK_SECONDS)
        tasks = self._announcements.endings.tally(since)
        self._recorded, self._recorded_at = result, now
        took = 0 if result.failed else clock.now() - self._call.began
        self._record(replace(result, tasks=tasks, took=took))

    def _upgrade_marker(self, result: RollCallResult, now: float) -> Marker | None:
        roster = self._judge().roster
        if now > (roster.called_at or -math.inf) + RECENT_SECONDS and not roster.in_rollout(now):
            return None  # The versions changed while no process was watching.
        upgraded = [
            f"{it.name} {it.version}"
            for it in result.agents
            if (member := roster.members.get(it.key))
            and member.agent.version not in ("", it.version)
            and it.version
        ]
        if not upgraded:
            return None
        # The last change is part of the key, or going back and forth would count only once.
        key = hashlib.sha256(ascii((roster.changed_at, upgraded)).encode()).hexdigest()[:16]
        text = f"new versions of agents: {few(sorted(upgraded))}"
        return Marker(time.time(), text, automatic=True, key=f"agents {key}")

    def _record_departures(self) -> None:
        members = self._judge().roster.members
        for departure in self._announcements.departures(self._call.registry_keys, members):
            self._record(departure)


def _comparable(result: RollCallResult) -> RollCallResult:
    """A roll call without what the mere passing of time changes."""
    nodes = tuple(replace(it, heard_ago=None, said_goodbye=False) for it in result.nodes)
    replies = tuple(replace(it, asked_ago=0) for it in result.replies)
    return replace(result, at=0, took=0, nodes=nodes, replies=replies, tasks=TaskTally())
