"""The directory of manifests (§9): register, deregister, discover and get."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.parts.discovery import Discovery
from meshwatch.lab.parts.mailboxes import Mailboxes
from meshwatch.lab.parts.presence import Presence
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_2, V0_3
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.manifest import vouch_verifies
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

_REAP_SECONDS = 600

DOWN = fault("registry-down", "The registry is not running.", ["c03", "c06", "c07", "c11", "c14"])
SKIPS_VOUCH = fault("registry-skips-vouch", "The registry does not verify a node's vouch.", ["c03"])
SKIPS_SIGNATURE = fault(
    "registry-skips-signature", "The registry does not verify an envelope's signature.", ["c03"]
)
DROPS_INTERACTION = fault(
    "registry-drops-interaction", "A manifest's interaction style is not stored.", ["c14"]
)
DEFAULTS_INTERACTION = fault(
    "registry-defaults-interaction", "An undeclared interaction style is stored as null.", ["c14"]
)
COERCES_INTERACTION = fault(
    "registry-coerces-interaction", "An unknown interaction style is stored as `service`.", ["c14"]
)
FOREIGN_ENDPOINTS = fault(
    "registry-stamps-foreign-endpoints",
    "Stored endpoints lie outside the mesh's subjects.",
    ["t04"],
)
PEER_ENDPOINTS = fault(
    "registry-stamps-peer-endpoints", "Stored endpoints lie under the reserved prefix.", ["t04"]
)
OMITS_ENDPOINTS = fault(
    "registry-omits-endpoints", "A stored manifest gets no `endpoints`.", ["t04"]
)
DRIFT_RENAMED = fault(
    "drift-registry-renamed-field",
    "A registration is answered with `created_at` in place of `registered_at`.",
    drifts=["c03", "c04", "c05", "c06", "c07", "c08", "c11", "c12", "c13", "c14", "c15", "t04"],
)


class Registry(Service):
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.manifests: dict[str, Json] = {}
        self.never_listed: set[str] = set()
        """Sandbox keys. An agent with one as its own, its node's or its owner's is not public."""
        self.live_only: set[str] = set()
        """Sandbox keys again, whose agents get no mailbox."""
        self.revoked: dict[str, str] = {}
        """Revoked agent keys, each with the instant of its revocation."""

    def handlers(self) -> dict[str, Handler]:
        return {
            subjects.REGISTER: self._register,
            subjects.bound_register("*"): self._register,
            subjects.DEREGISTER: self._deregister,
            subjects.DISCOVER: self._discover,
            subjects.manifest_get("*"): self._get,
        }

    async def start(self) -> None:
        await super().start()
        self.lab.spawn(self._reap())

    def census(self) -> dict[str, int]:
        return {"agents": len(self.manifests)}

    def open_request(self, data: bytes) -> Json:
        return envelope.read(data) if self.broken(SKIPS_SIGNATURE) else super().open_request(data)

    def look_up(self, agent: str, caller: str | None = None) -> Json | None:
        """The manifest that `get` gives `caller`: none if it is revoked, or private to others."""
        found = self.manifests.get(agent)
        if found is None or agent in self.revoked:
            return None
        hidden = found["visibility"] == "private" and found["owner"] != self._owner_of(caller)
        return None if hidden else found

    async def remove(self, agent: str) -> None:
        """End a registration, with its mailbox."""
        if self.manifests.pop(agent, None):
            self.lab.part(Presence).hosts.pop(agent, None)
            await self.lab.part(Mailboxes).remove(agent)
            await self.emit("registry", "agent_deregistered", {"agent_id": agent})

    async def _register(self, request: Json, _: Delivery) -> Json:
        agent, given = request["from"], request.get("payload")
        if not isinstance(given, dict) or given.get("id") != agent:
            raise ProtocolError("IDENTITY_MISMATCH", "the manifest's `id` is not the sender")
        self._refuse_revoked(agent)
        stored = self._spoiled(self._validated(given))
        node = stored["node"]["id"]
        proven = {agent, node, stored["owner"]}
        live_only = stored.get("sandbox") or proven & self.live_only
        if proven & self.never_listed:
            stored["sandbox"] = True
        if stored.get("sandbox") and stored["visibility"] == "public":
            stored["visibility"] = "unlisted"
        self.manifests[agent] = stored
        self.lab.part(Presence).hosts[agent] = node
        mailboxes = self.lab.part(Mailboxes)
        await (mailboxes.remove if live_only else mailboxes.open)(agent)
        self.lab.part(Presence).saw(node)
        news = {"name": stored["name"], "node": node, "sandbox": stored.get("sandbox") is True}
        await self.emit("registry", "agent_registered", {"agent_id": agent, **news})
        when = "created_at" if self.broken(DRIFT_RENAMED) else "registered_at"
        return {"status": "registered", "agent_id": agent, when: instant()}

    def _validated(self, given: Json) -> Json:
        """The manifest as it is stored."""
        agent, endpoint, node = given["id"], given.get("endpoint"), dig(given, "node", "id")
        if not given.get("name") or not isinstance(endpoint, str):
            raise ProtocolError("INVALID_MANIFEST", "a manifest needs `name` and `endpoint`")
        if not subjects.is_valid(endpoint):
            raise ProtocolError("INVALID_MANIFEST", "`endpoint` is not a subject")
        if subjects.covers("mesh.agent.*.>", endpoint) and endpoint.split(".")[2] != agent:
            raise ProtocolError("IDENTITY_MISMATCH", "`endpoint` belongs to another agent")
        if not isinstance(node, str) or not dig(given, "node", "attestation"):
            raise ProtocolError("INVALID_MANIFEST", "a manifest needs its node's vouch")
        self._verify_vouch(given["node"]["attestation"], node, agent)
        if (owner := given.get("owner") or node) != node:
            self._verify_vouch(given.get("owner_attestation"), owner, agent)
        current = self.lab.dialect is V0_3
        unstated = dig(self.manifests, agent, "visibility") or "private" if current else "public"
        stored = {"visibility": unstated, **given, "owner": owner}
        if current:
            offered = stored.pop(V0_2.offerings, [])
            stored = {V0_3.offerings: offered, "endpoints": {"inbox": endpoint}, **stored}
        return stored

    def _spoiled(self, stored: Json) -> Json:
        if self.broken(DROPS_INTERACTION):
            stored.pop("interaction", None)
        if self.broken(DEFAULTS_INTERACTION):
            stored.setdefault("interaction", None)
        if self.broken(COERCES_INTERACTION) and stored.get("interaction") not in (
            None,
            "interactive",
        ):
            stored["interaction"] = "service"
        for stamp, root in ((FOREIGN_ENDPOINTS, "internal"), (PEER_ENDPOINTS, "mesh.peer.lab")):
            if self.broken(stamp):
                stored["endpoints"] = {"inbox": f"{root}.agent.{stored['id']}.inbox"}
        if self.broken(OMITS_ENDPOINTS):
            stored.pop("endpoints", None)
        return stored

    def _verify_vouch(self, vouch: Any, signer: object, agent: str) -> None:
        if (dig(vouch, "node"), dig(vouch, "agent")) != (signer, agent):
            raise ProtocolError("UNAUTHORIZED", "the vouch is for another node or agent")
        if not self.broken(SKIPS_VOUCH) and not vouch_verifies(vouch, self.lab.dialect):
            raise ProtocolError("UNAUTHORIZED", "the vouch's signature does not verify")
        if _lapsed(vouch):
            raise ProtocolError("UNAUTHORIZED", "the vouch has expired")

    def _refuse_revoked(self, agent: str) -> None:
        if agent in self.revoked:
            details = {"reason": "agent_key_revoked", "revoked_at": self.revoked[agent]}
            raise ProtocolError("UNAUTHORIZED", "this agent key is revoked", details=details)

    async def _deregister(self, request: Json, _: Delivery) -> Json:
        if (agent := request["from"]) not in self.manifests:
            raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")
        await self.remove(agent)
        return {"status": "deregistered", "agent_id": agent}

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        agent = delivery.subject.split(".")[3]
        self._refuse_revoked(agent)
        if found := self.look_up(agent, request["from"]):
            return found
        raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")

    async def _discover(self, request: Json, _: Delivery) -> Json:
        query = request["payload"] if isinstance(request.get("payload"), dict) else {}
        owner = self._owner_of(request["from"])
        return self.lab.part(Discovery).search(self.manifests.values(), query, owner)

    def _owner_of(self, agent: str | None) -> str | None:
        return self.manifests[agent]["owner"] if agent in self.manifests else None

    async def _reap(self) -> None:
        while True:
            await asyncio.sleep(_REAP_SECONDS)
            for agent in list(self.manifests):
                if _lapsed(dig(self.manifests, agent, "node", "attestation")):
                    await self.remove(agent)


def _lapsed(vouch: Any) -> bool:
    return (parse_instant(dig(vouch, "expires_at")) or 0) < time.time()
