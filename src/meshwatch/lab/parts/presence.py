"""Which nodes are alive (§9.6). It is kept apart from the manifests and judged when read."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

TIMEOUT_SECONDS = 2.0
MAX_NODES = 10_000
_STATUSES = ("online", "busy", "degraded", "offline")

DOWN = fault("presence-down", "The presence service is not running.", ["c06", "c23"])


@dataclass(frozen=True)
class Sighting:
    status: str
    at: float


class Presence(Service):
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.hosts: dict[str, str] = {}
        """The node that vouched for each registered agent. The agent may beat for it."""
        self._nodes: dict[str, Sighting] = {}

    def handlers(self) -> dict[str, Handler]:
        return {subjects.PRESENCE_GET: self._get}

    def observers(self) -> dict[str, Callable[[Delivery], Awaitable[None]]]:
        return {subjects.heartbeat(">"): self._heartbeat}

    def settings(self) -> dict[str, object]:
        return {"lab_presence_timeout": TIMEOUT_SECONDS}

    def census(self) -> dict[str, int]:
        return {"expiring presence entries": len(self._nodes)}

    def saw(self, node: str, status: str = "online") -> None:
        self._nodes.pop(node, None)
        if len(self._nodes) >= MAX_NODES:
            for stalest in list(self._nodes)[: MAX_NODES // 10]:
                del self._nodes[stalest]
        self._nodes[node] = Sighting(status, time.time())

    def status(self, node: str) -> str:
        last = self._nodes.get(node)
        return last.status if last and time.time() - last.at <= TIMEOUT_SECONDS else "offline"

    async def _heartbeat(self, delivery: Delivery) -> None:
        node = delivery.subject.split(".")[2]
        try:
            beat = envelope.read_verified(delivery.data, self.lab.dialect)
        except ProtocolError:
            return
        if node in (beat["from"], self.hosts.get(beat["from"])):
            claimed = dig(beat, "payload", "availability")
            self.saw(node, claimed if claimed in _STATUSES else "online")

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
