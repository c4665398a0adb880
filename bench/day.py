"""What a day at the quiet pace costs a mesh.

Each check's cost is counted on the wire, by a relay in front of the broker and with no connection
to reuse. It is multiplied by the runs that the real schedule gives the check in a day. So it is for
the witnesses, with their renewals, and for the roll call of a small fleet.
"""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from bench.figure import Figure
from meshwatch.checks.harness.attempt import attempt, obstacle
from meshwatch.checks.harness.catalogue import all_checks, catalogue
from meshwatch.checks.harness.witnesses import remove_witnesses
from meshwatch.engine import clock
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch import services
from meshwatch.engine.watch.headroom import EVERY_SECONDS, MAILBOX_SECONDS
from meshwatch.engine.watch.housekeeping import SURVEY_SECONDS
from meshwatch.engine.watch.pacing import DAY, Pacer
from meshwatch.engine.watch.roll_calls import ALERT_PAUSE, QUIET_SHARE
from meshwatch.engine.watch.schedule import Schedule
from meshwatch.fleet.roll_call import FULL_READING_SECONDS, RollCall
from meshwatch.lab.services.audit_backstop import AuditBackstop
from meshwatch.lab.services.brokers import Brokers
from meshwatch.lab.services.credentials import MonitorCredential
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.sandbox import Sandbox
from meshwatch.lab.stage import Lab
from meshwatch.mesh.access import Access
from meshwatch.mesh.headroom.room import room
from meshwatch.mesh.session import SHORT_LOOK, Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.check_info import WITNESSES
from meshwatch.model.pace import ALERT_SECONDS
from meshwatch.model.roster import Roster
from meshwatch.model.target import Target, read_variables
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.protocol.manifest import manifest
from meshwatch.store.witnesses import WitnessStore
from meshwatch.wire.tap import Tap

BUDGET = {
    "logged refusals": 14_000,
    "connections": 40_000,
    "messages": 80_000,
    "agent requests": 1500,
}
# What only the server sees, by its name in the lab's census. Admission has 86,400 look-ups a day.
SERVER_BUDGET = {
    "admission look-ups": 4000,
    "audit alerts": 0,
    "stalling cancels": 4,  # Those that r10c is about.
}
_OPERATORS_KEY = "calls on the operator's key"
_RENEWED_AT, _UNAUDITED_SECONDS = 0.4, 1800
_STOCK_SERVER_FAILS = ("r22",)
_SENT = re.compile(rb"H?PUB (\S+) .*?(\d+)\r\n")


class Meter:
    def __init__(self, lab: Lab) -> None:
        self.day: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.names: set[str] = set()
        """What the real server would remember by name."""
        self.lab, self._broker = lab, urlsplit(lab.part(Brokers).nodes[0].url)

    @contextmanager
    def times_a_day(self, times: float) -> Iterator[None]:
        """Add what the block costs to the day's total."""
        self.counts.clear()
        before = self.lab.census()
        yield
        after = self.lab.census()
        for what in SERVER_BUDGET:
            self.counts[what] = after.get(f"expiring {what}", 0) - before.get(f"expiring {what}", 0)
        self.day.update({what: round(n * times) for what, n in self.counts.items()})

    @contextmanager
    def identity_in_use(self) -> Iterator[None]:
        """Make the target's identity a real agent, and count the calls that it is charged."""
        key, manifests = (
            self.lab.part(MonitorCredential).identity,
            self.lab.part(Registry).manifests,
        )
        agent = manifest(key.public, key, "operator", visibility="private", owner=key.public)
        manifests[key.public], before = agent, self.lab.service_calls[key.public]
        yield
        self.day[_OPERATORS_KEY] += self.lab.service_calls[key.public] - before
        del manifests[key.public]

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.counts["connections"] += 1
        back, onward = await asyncio.open_connection(self._broker.hostname, self._broker.port)
        await asyncio.gather(
            self._up(reader, onward), self._down(back, writer), return_exceptions=True
        )

    async def _up(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while line := await reader.readline():
                writer.write(line)
                if sent := _SENT.fullmatch(line):
                    writer.write(body := await reader.readexactly(int(sent[2]) + 2))
                    self._note(sent[1].decode(), parse_object(body) or {})
        finally:
            writer.close()

    async def _down(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(1 << 20):
                self.counts["logged refusals"] += data.count(b"-ERR '")
                writer.write(data)
        finally:
            writer.close()

    def _note(self, subject: str, message: dict[str, object]) -> None:
        self.counts["messages"] += 1
        if subject.startswith("mesh.agent.") and message.get("type") == "request":
            self.counts["agent requests"] += 1
        if subject == "mesh.registry.deregister":
            self.names.add(f"agent {message.get('from')}")
        elif subject == "mesh.rooms.reclaim":
            room = dig(message, "payload", "descriptor")
            self.names.add(f"room {dig(room, 'room_id')} of {dig(room, 'creator')}")
        elif re.fullmatch(r"mesh\.feed\.\w+\.\w+", subject):
            self.names.add(f"topic {subject.split('.')[3]}")


def cost() -> Iterator[Figure]:
    for shape, credential in (("server", "narrow"), ("full", "broad")):
        day, new_names = asyncio.run(_measure(shape))
        for what, most in (BUDGET | SERVER_BUDGET | {_OPERATORS_KEY: 0}).items():
            name = f"A day's {what}, {credential} credential, beside the budget"
            yield Figure(name, day[what], most or 1, "", 1 if most else 0)
        assert not new_names, f"a second round left new names: {sorted(new_names)}"


async def _measure(shape: str) -> tuple[Counter[str], set[str]]:
    async with Lab(shape, agents=12) as lab:
        meter = Meter(lab)
        async with await asyncio.start_server(meter.relay, "127.0.0.1", 0, limit=1 << 22) as server:
            url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            target = Target.build("mesh", "environment", read_variables(lab.variables()))
            target = replace(target, urls=(url,), lab_url=None, lab_unpaced=None)
            session = Session(target, looping=True)
            session.second_look = SHORT_LOOK + 0.01  # As many looks as a loop takes, sooner.
            with meter.times_a_day(DAY / SURVEY_SECONDS):
                await take_survey(session)
            for pause, each_mailbox in (EVERY_SECONDS, False), (MAILBOX_SECONDS, True):
                with meter.times_a_day(DAY / pause):
                    await room(session, Tap(), each_mailbox=each_mailbox)
            # A question and a heartbeat for the spare node that shows a restart.
            looks = DAY / services.QUIET_PAUSE + ALERT_SECONDS / services.ALERT_PAUSE
            meter.day["messages"] += round(2 * looks)
            with meter.identity_in_use():
                await _roll_calls(session, meter)
                await _witnesses(session, meter)
            names = await _two_rounds(session, meter)
        # These keys take turns, and have a room id each. The guests' are the mesh's own.
        pools = tuple(key.public for key in (*(session.pool(0) or ()), *lab.part(Sandbox).pool))
        return meter.day, {name for name in names if not name.endswith(pools)}


async def _two_rounds(session: Session, meter: Meter) -> set[str]:
    """Gives the names that only the second round has left."""
    ids = [id for id, check in all_checks().items() if obstacle(check, session) is None]
    runs = runs_in_a_day(session.target, ids)
    for id in runs:
        with meter.times_a_day(runs[id]):
            await _run(id, session, meter)
    known = set(meter.names)
    await asyncio.sleep(60)  # Until the keys may call again.
    with meter.identity_in_use():
        await asyncio.gather(*(_run(id, session, meter) for id in runs))
    return meter.names - known


async def _witnesses(session: Session, meter: Meter) -> None:
    store = WitnessStore(session.target)
    ids = [id for id, check in catalogue().items() if check.suite == WITNESSES]
    for id, runs in runs_in_a_day(session.target, ids).items():
        with store.kept():
            await _run(id, session, meter)
            with meter.times_a_day(runs):
                await _run(id, session, meter)
            planted = store.get(id)
        await remove_witnesses(session)
        if planted:
            life = _RENEWED_AT * (planted.until - planted.at)
            # At worst the server's audit never takes up its mailbox, and it is renewed for that.
            life = min(life, _UNAUDITED_SECONDS) if planted.details.get("unaudited") else life
            with meter.times_a_day(DAY / life):
                with store.kept():
                    await _run(id, session, meter)
                    if meter.lab.shape in AuditBackstop.shapes:
                        oldest = time.time() + life + DAY / runs
                        await meter.lab.part(AuditBackstop).inspect(oldest)
                await remove_witnesses(session)


async def _roll_calls(session: Session, meter: Meter) -> None:
    """At a real mesh's pace, not at that of the lab's short timer."""
    call, full = RollCall(session, clock.now, LoopOptions().settle), DAY / FULL_READING_SECONDS
    quiet = DAY / (QUIET_SHARE * Target().presence_timeout)
    for in_full, times in (True, full + ALERT_SECONDS / ALERT_PAUSE), (False, quiet - full):
        with meter.times_a_day(times):
            async with Access(session) as access:
                roll = await call.take(access, Roster(), in_full=in_full)
            assert (len(roll.agents), roll.blind) == (13, None), roll
            meter.counts["messages"] = call.calls  # Those to the admin API too.


async def _run(id: str, session: Session, meter: Meter) -> None:
    result = await attempt(catalogue()[id], session)
    is_known = id in _STOCK_SERVER_FAILS and meter.lab.shape == "server"
    assert result.counts and (is_known or not result.status.is_red), f"{id}: {result.detail}"
    meter.counts["messages"] += sum(it.kind == "http" for it in result.messages) // 2


def runs_in_a_day(target: Target, ids: list[str]) -> Counter[str]:
    """From its start, so with one spell at the alert pace."""
    pacer = Pacer(replace(target, lab_unpaced=True))
    schedule = Schedule((catalogue()[id] for id in ids), target, pacer, slows_down=True)
    runs: Counter[str] = Counter()
    for now in range(0, DAY, int(LoopOptions().interval)):
        for check in schedule.due(now):
            schedule.begin(check, now, 1, set())
            runs[check.id] += 1
    return runs
