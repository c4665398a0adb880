"""An operator's own agents, to rehearse a roll call on: `lab up --agents N`."""

import asyncio

from meshwatch.agent.builtin import DESCRIBE, PROBE
from meshwatch.lab.part import Part
from meshwatch.lab.services.presence import TIMEOUT_SECONDS, Presence
from meshwatch.lab.services.registry import Registry, resident_manifest
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Delivery

_NAMES = "billing ledger refunds search support orders shipping catalog fraud mailer reports tax"
_MOST_NODES = 48
_TASKS_A_BEAT = 2


class LabFleet(Part):
    """The agents go straight into the directory, and so take none of the mailboxes."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.nodes = [KeyPair.generate() for _ in range(min(lab.fleet_size, _MOST_NODES))]
        self.agents = [KeyPair.generate() for _ in range(lab.fleet_size)]
        self._places = {key.public: place for place, key in enumerate(self.agents)}

    async def start(self) -> None:
        answer = self.lab.in_background(self._answer)
        for place, key in enumerate(self.agents):
            self._store(place)
            await self.lab.bus.listen(subjects.inbox(key.public), answer)
        for node in self._living_nodes():
            self.lab.part(Presence).saw(node.public)
        if self.agents:
            self.lab.spawn(self._live())

    async def register(self, place: int) -> None:
        """`place` is an agent's index in the fleet."""
        news = {"agent_id": self.agents[place].public, "name": self._store(place)["name"]}
        await self.lab.part(Registry).emit("registry", "agent_registered", news)

    def _store(self, place: int) -> Json:
        names, key = _NAMES.split(), self.agents[place]
        series, name = divmod(place, len(names))
        suffix = f"-{series + 1}" if series else ""
        listed = self.manifest_of(key, self.nodes[self._host(place)], names[name] + suffix)
        self.lab.part(Registry).manifests[key.public] = listed
        return listed

    def manifest_of(self, key: KeyPair, node: KeyPair, name: str) -> Json:
        # On the stock server an agent is private unless it says otherwise.
        visibility = "private" if self.lab.shape == "server" else "public"
        described = {"description": "An agent of the lab's fleet.", "visibility": visibility}
        return resident_manifest(self.lab, key, node, name) | described

    def _host(self, place: int) -> int:
        return place % len(self.nodes)

    def _is_running(self, place: int) -> bool:
        """Whether an agent answers, and keeps its node beating. In a healthy fleet all do."""
        return True

    def _living_nodes(self) -> list[KeyPair]:
        living = (place for place in range(len(self.agents)) if self._is_running(place))
        return [self.nodes[host] for host in set(map(self._host, living))]

    async def _live(self) -> None:
        while True:
            await asyncio.sleep(TIMEOUT_SECONDS / 4)
            await self._beat()
            for _ in range(_TASKS_A_BEAT):
                await self._end_task("completed")

    async def _beat(self) -> None:
        for node in self._living_nodes():
            payload = {"node": node.public, "availability": "online"}
            beat = envelope.build("emit", node, self.lab.dialect, payload=payload)
            await self.lab.bus.publish(subjects.heartbeat(node.public), encode(beat))

    async def _end_task(self, status: str) -> None:
        id, payload = envelope.new_id(), {"status": status}
        members = {"to": self.agents[0].public, "task_id": id, "payload": payload}
        update = envelope.build("respond", self.agents[-1], self.lab.dialect, **members)
        await self.lab.bus.publish(subjects.task_update(id), encode(update))

    async def _answer(self, delivery: Delivery) -> None:
        place = self._places[delivery.subject.split(".")[2]]
        if not self._is_running(place):
            return
        request = envelope.read_verified(delivery.data, self.lab.dialect)
        key, dialect = self.agents[place], self.lab.dialect
        if (asked := requested_offering(request.get("payload"))) in (PROBE, DESCRIBE, "echo"):
            outputs: dict[object, Json] = {
                DESCRIBE: {"agent_id": key.public, "public": {}},
                "echo": {"ok": dialect.input_of(request)},
            }
            output = outputs.get(asked, {})
            answer = envelope.answer(request, key, dialect, payload=dialect.answer_payload(output))
            at_inbox = dialect.answers_at_inbox and asked != PROBE
            if back := subjects.inbox(request["from"]) if at_inbox else delivery.reply:
                await self.lab.bus.publish(back, encode(answer))
