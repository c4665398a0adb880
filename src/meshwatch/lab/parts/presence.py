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
DISCARDS = fault(
    "presence-discards-heartbeats", "Only registering marks a node online.", ["c06", "c23"]
)
NEVER_EXPIRES = fault("presence-never-expires", "A silent node stays online.", ["c06"])
EXPIRES_EARLY = fault(
    "presence-expires-early", "A node goes offline between two heartbeats.", ["c06"]
)
NOT_RENEWED = fault(
    "presence-not-renewed", "A heartbeat sets a live node's status but not its time.", ["c06"]
)
ASSUMES_ONLINE = fault("presence-assumes-online", "A node never heard of reads online.", ["c23"])
ANY_SIGNER = fault("presence-any-signer", "Any key can send a heartbeat for a node.", ["c23"])
SKIPS_SIGNATURE = fault(
    "presence-skips-signature", "A heartbeat counts without a valid signature.", ["c23"]
)
TRUSTS_PAYLOAD = fault(
    "presence-trusts-payload", "A heartbeat counts for the node that its payload names.", ["c23"]
)
IN_SECONDS = fault("presence-in-seconds", "`last_seen` is in seconds, not milliseconds.", ["c23"])
DRIFT_NEW_FIELD = fault(
    "drift-presence-new-field", "A presence lookup also gives a `region`.", drifts=["c23"]
)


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
        frozen = self.broken(NOT_RENEWED) and self.status(node) != "offline"
        last = self._nodes.pop(node, None)
        if len(self._nodes) >= MAX_NODES:
            for stalest in list(self._nodes)[: MAX_NODES // 10]:
                del self._nodes[stalest]
        self._nodes[node] = Sighting(status, last.at if last and frozen else time.time())

    def status(self, node: str) -> str:
        if (last := self._nodes.get(node)) is None:
            return "online" if self.broken(ASSUMES_ONLINE) else "offline"
        timeout = TIMEOUT_SECONDS / 4 if self.broken(EXPIRES_EARLY) else TIMEOUT_SECONDS
        stale = time.time() - last.at > timeout and not self.broken(NEVER_EXPIRES)
        return "offline" if stale else last.status

    async def _heartbeat(self, delivery: Delivery) -> None:
        node = delivery.subject.split(".")[2]
        try:
            beat = envelope.read(delivery.data)
        except ProtocolError:
            return
        signed = envelope.verifies(beat, self.lab.dialect) or self.broken(SKIPS_SIGNATURE)
        entitled = node in (beat["from"], self.hosts.get(beat["from"])) or self.broken(ANY_SIGNER)
        if self.broken(TRUSTS_PAYLOAD):
            node = str(dig(beat, "payload", "node") or node)
        if signed and entitled and not self.broken(DISCARDS):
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
        seen = int(last.at * (1 if self.broken(IN_SECONDS) else 1000)) if last else None
        report = {"node": node, "status": self.status(node), "last_seen": seen}
        return report | {"region": "lab"} if self.broken(DRIFT_NEW_FIELD) else report
