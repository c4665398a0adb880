"""An operator's own agents, to rehearse a roll call on: `lab up --agents N`."""

import asyncio
import itertools

from meshwatch.agent.builtin import DESCRIBE, PROBE
from meshwatch.lab.faults import fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.presence import TIMEOUT_SECONDS, Presence
from meshwatch.lab.parts.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest, vouch
from meshwatch.wire.link import Delivery

_NAMES = "billing ledger refunds search support orders shipping catalog fraud mailer reports tax"
_MOST_NODES = 48
_TASKS_A_BEAT = 2
_TEN_YEARS = 3650 * 86400

DIES = fault("fleet-dies", "A quarter of the fleet's nodes stop, and leave their registrations.")
DEAF = fault("fleet-goes-deaf", "The agent `billing` answers nothing, though its node still beats.")
FAILS = fault("fleet-fails-tasks", "The fleet fails three of every four tasks.")


class LabFleet(Part):
    """The agents go straight into the directory, and so take none of the mailboxes."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.nodes = [KeyPair.generate() for _ in range(min(lab.fleet_size, _MOST_NODES))]
        self.agents = [KeyPair.generate() for _ in range(lab.fleet_size)]
        self._places = {key.public: place for place, key in enumerate(self.agents)}

    async def start(self) -> None:
        names, answer = _NAMES.split(), self.lab.in_background(self._answer)
        for place, key in enumerate(self.agents):
            series, name = divmod(place, len(names))
            node, suffix = self.nodes[place % len(self.nodes)], f"-{series + 1}" if series else ""
            listed = manifest(
                key.public, node, names[name] + suffix, self.lab.dialect, visibility="public"
            )
            listed |= {"description": "An agent of the lab's fleet.", "owner": node.public}
            listed["node"]["attestation"] = vouch(node, key.public, _TEN_YEARS)
            self.lab.part(Registry).manifests[key.public] = listed
            await self.lab.bus.listen(subjects.inbox(key.public), answer)
        for node in self._living_nodes():
            self.lab.part(Presence).saw(node.public)
        if self.agents:
            self.lab.spawn(self._live())

    def _is_dead(self, place: int) -> bool:
        return self.broken(DIES) and place % len(self.nodes) < max(len(self.nodes) // 4, 1)

    def _living_nodes(self) -> list[KeyPair]:
        return [node for place, node in enumerate(self.nodes) if not self._is_dead(place)]

    async def _live(self) -> None:
        numbers = itertools.count()
        while True:
            await asyncio.sleep(TIMEOUT_SECONDS / 4)
            await self._beat()
            for number in itertools.islice(numbers, _TASKS_A_BEAT):
                await self._end_task(failed=self.broken(FAILS) and number % 4 > 0)

    async def _beat(self) -> None:
        for node in self._living_nodes():
            payload = {"node": node.public, "availability": "online"}
            beat = envelope.build("emit", node, self.lab.dialect, payload=payload)
            await self.lab.bus.publish(subjects.heartbeat(node.public), encode(beat))

    async def _end_task(self, *, failed: bool) -> None:
        id, payload = envelope.new_id(), {"status": "failed" if failed else "completed"}
        members = {"to": self.agents[0].public, "task_id": id, "payload": payload}
        update = envelope.build("respond", self.agents[-1], self.lab.dialect, **members)
        await self.lab.bus.publish(subjects.task_update(id), encode(update))

    async def _answer(self, delivery: Delivery) -> None:
        place = self._places[delivery.subject.split(".")[2]]
        if self._is_dead(place) or (place == 0 and self.broken(DEAF)):
            return
        try:
            request = envelope.read_verified(delivery.data, self.lab.dialect)
        except ProtocolError:
            return
        key, dialect = self.agents[place], self.lab.dialect
        if (asked := requested_offering(request.get("payload"))) in (PROBE, DESCRIBE):
            output = {"agent_id": key.public, "public": {}} if asked == DESCRIBE else {}
            answer = envelope.answer(request, key, dialect, payload=dialect.answer_payload(output))
            at_inbox = dialect.answers_at_inbox and asked == DESCRIBE
            if back := subjects.inbox(request["from"]) if at_inbox else delivery.reply:
                await self.lab.bus.publish(back, encode(answer))
