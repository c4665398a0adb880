"""Which nodes are alive (§9.6). It is kept apart from the manifests and judged when read."""

import time
from dataclasses import dataclass

from meshwatch.lab.authority import PRESENCE_SECONDS
from meshwatch.lab.part import Handler, Observer, Service
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

TIMEOUT_SECONDS = PRESENCE_SECONDS
MAX_NODES = 10_000
_STATUSES = ("online", "busy", "degraded", "offline")


@dataclass(frozen=True)
class Sighting:
    status: str
    at: float


class Presence(Service):
    timeout: float = TIMEOUT_SECONDS

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.hosts: dict[str, str] = {}
        """The node that vouched for each registered agent. The agent may beat for it."""
        self._nodes: dict[str, Sighting] = {}

    def handlers(self) -> dict[str, Handler]:
        return {subjects.PRESENCE_GET: self._get}

    def observers(self) -> dict[str, Observer]:
        return {subjects.heartbeat(">"): self._heartbeat}

    def settings(self) -> dict[str, object]:
        return {"lab_presence_timeout": TIMEOUT_SECONDS}

    def census(self) -> dict[str, int]:
        return {"expiring presence entries": len(self._nodes)}

    def stopped(self) -> None:
        self._nodes.clear()  # The real server keeps presence in memory alone.

    def saw(self, node: str, status: str = "online") -> None:
        self._nodes.pop(node, None)
        if len(self._nodes) >= MAX_NODES:
            for stalest in list(self._nodes)[: MAX_NODES // 10]:
                del self._nodes[stalest]
        self._nodes[node] = Sighting(status, time.time())

    def last_seen(self) -> dict[str, float]:
        return {node: it.at for node, it in self._nodes.items()}

    def status(self, node: str) -> str:
        last = self._nodes.get(node)
        return last.status if last and time.time() - last.at <= self.timeout else "offline"

    async def _heartbeat(self, delivery: Delivery) -> None:
        node, beat = delivery.subject.split(".")[2], envelope.read(delivery.data)
        if (
            self.passes(rules.HEARTBEAT_IS_VERIFIED, self.verifies(beat))
            and is_public_key(node)
            and self.passes(rules.HEARTBEAT_SPEAKS_FOR_OWN_NODE, self._speaks_for(beat, node))
        ):
            self._record(node, beat)

    def _speaks_for(self, beat: Json, node: str) -> bool:
        return node in (beat["from"], self.hosts.get(beat["from"]))

    def _record(self, node: str, beat: Json) -> None:
        claimed = dig(beat, "payload", "availability")
        known = self.passes(rules.UNKNOWN_AVAILABILITY_IS_IGNORED, claimed in _STATUSES)
        self.saw(node, str(claimed) if known else "online")

    async def _get(self, request: Json, _: Delivery) -> Json:
        node = dig(request, "payload", "node")
        if node in (None, ""):
            return {"nodes": [self._report(known) for known in self._nodes]}
        if not isinstance(node, str):
            raise ProtocolError("INPUT_INVALID", "`node` is not a key")
        return self._report(node)

    def _report(self, node: str) -> Json:
        last = self._nodes.get(node)
        seen = int(last.at * 1000) if last else None
        return {"node": node, "status": self.status(node), "last_seen": seen}
