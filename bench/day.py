"""What a day at the quiet pace costs a mesh.

Each check's cost is counted on the wire, by a relay in front of the broker and with no connection
to reuse. It is multiplied by the runs that the real schedule gives the check in a day.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from bench.figure import Figure
from meshwatch.checks.base.session import SHORT_LOOK, Session
from meshwatch.checks.harness.attempt import attempt, obstacle
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.checks.harness.survey import survey
from meshwatch.engine.housekeeping import SURVEY_SECONDS
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.pacing import DAY, Pacer
from meshwatch.engine.schedule import Schedule
from meshwatch.lab.parts.brokers import Brokers
from meshwatch.lab.parts.sandbox import Sandbox
from meshwatch.lab.stage import Lab
from meshwatch.model.result import Result
from meshwatch.model.target import Target, read_variables
from meshwatch.protocol.jsontext import dig, parse_object

BUDGET = {
    "logged refusals": 14_000,
    "connections": 40_000,
    "messages": 80_000,
    "agent requests": 1500,
}
_SENT = re.compile(rb"H?PUB (\S+) .*?(\d+)\r\n")


class Meter:
    def __init__(self, url: str) -> None:
        self.counts: Counter[str] = Counter()
        self.names: set[str] = set()
        """What the real server would remember by name."""
        self._broker = urlsplit(url)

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
        for what, most in BUDGET.items():
            yield Figure(
                f"A day's {what}, {credential} credential, beside the budget",
                day[what],
                most,
                "",
                1,
            )
        assert not new_names, f"a second round left new names: {sorted(new_names)}"


async def _measure(shape: str) -> tuple[Counter[str], set[str]]:
    async with Lab(shape) as lab:
        meter = Meter(lab.part(Brokers).nodes[0].url)
        async with await asyncio.start_server(meter.relay, "127.0.0.1", 0, limit=1 << 22) as server:
            url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            target = Target.build("mesh", "environment", read_variables(lab.variables()))
            target = replace(target, urls=(url,), lab_url=None, lab_unpaced=None)
            session = Session(target, looping=True)
            session.second_look = SHORT_LOOK + 0.01  # As many looks as a loop takes, sooner.
            day, names = await _two_rounds(session, meter)
        # These keys take turns, and have a room id each. The guests' are the mesh's own.
        pools = tuple(key.public for key in (*(session.pool(0) or ()), *lab.part(Sandbox).pool))
        return day, {name for name in names if not name.endswith(pools)}


async def _two_rounds(session: Session, meter: Meter) -> tuple[Counter[str], set[str]]:
    await survey(session)
    day = Counter({what: n * int(DAY / SURVEY_SECONDS) for what, n in meter.counts.items()})
    ids = [id for id, check in all_checks().items() if obstacle(check, session) is None]
    runs = runs_in_a_day(session.target, ids)
    for id in runs:
        meter.counts.clear()
        result = _sound(await attempt(all_checks()[id], session))
        meter.counts["messages"] += sum(it.kind == "http" for it in result.messages) // 2
        day.update({what: n * runs[id] for what, n in meter.counts.items()})
    known = set(meter.names)
    await asyncio.sleep(60)  # Until the keys may call again.
    for result in await asyncio.gather(*(attempt(all_checks()[id], session) for id in runs)):
        _sound(result)
    return day, meter.names - known


def _sound(result: Result) -> Result:
    assert result.counts and not result.status.is_red, f"{result.id}: {result.detail}"
    return result


def runs_in_a_day(target: Target, ids: list[str]) -> Counter[str]:
    """From its start, so with one spell at the alert pace."""
    pacer = Pacer(replace(target, lab_unpaced=True))
    schedule = Schedule((all_checks()[id] for id in ids), target, pacer, slows_down=True)
    runs: Counter[str] = Counter()
    for now in range(0, DAY, int(LoopOptions().interval)):
        for check in schedule.due(now):
            schedule.begin(check, now, 1, set())
            runs[check.id] += 1
    return runs
