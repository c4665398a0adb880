"""The directory of manifests (§9): register, deregister, discover and get."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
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

_MAX_NAMED = 200
_REAP_SECONDS = 600

DOWN = fault("registry-down", "The registry is not running.", ["c03", "c06", "c11", "c14"])
SKIPS_VOUCH = fault("registry-skips-vouch", "The registry does not verify a node's vouch.", ["c03"])
SKIPS_SIGNATURE = fault(
    "registry-skips-signature", "The registry does not verify an envelope's signature.", ["c03"]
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
        return found if found["visibility"] != "private" or self._owns(caller, found) else None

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
        stored = self._validated(given)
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
        return {"status": "registered", "agent_id": agent, "registered_at": instant()}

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
        named = query.get("agent_ids") if self.lab.dialect is V0_3 else None
        candidates, shown = list(self.manifests.values()), ["public"]
        if isinstance(named, list):
            candidates = [it for it in candidates if it["id"] in named[:_MAX_NAMED]]
            shown.append("unlisted")
        presence = self.lab.part(Presence)
        visible = (
            it | {"availability": presence.status(it["node"]["id"])}
            for it in candidates
            if it["visibility"] in shown or self._owns(request["from"], it)
        )
        found = [it for it in visible if self._matches(it, query)]
        limit = query.get("limit")
        return {"agents": found[: limit if isinstance(limit, int) else None], "total": len(found)}

    def _matches(self, listing: Json, query: Json) -> bool:
        offered = _items(listing.get(self.lab.dialect.offerings))
        offering = query.get("offering_id") or query.get("skill_id")
        tags = [tag for it in offered for tag in _items(dig(it, "tags"))]
        facts = listing | {"node": listing["node"]["id"]}
        return (
            all(query.get(it) in (None, facts[it]) for it in ("node", "owner", "availability"))
            and all(
                it in _items(facts.get("capabilities")) for it in _items(query.get("capabilities"))
            )
            and (not offering or offering in [dig(it, "id") for it in offered])
            and (not query.get("tags") or any(tag in tags for tag in _items(query["tags"])))
        )

    def _owns(self, caller: str | None, manifest: Json) -> bool:
        return caller in self.manifests and self.manifests[caller]["owner"] == manifest["owner"]

    async def _reap(self) -> None:
        while True:
            await asyncio.sleep(_REAP_SECONDS)
            for agent in list(self.manifests):
                if _lapsed(dig(self.manifests, agent, "node", "attestation")):
                    await self.remove(agent)


def _lapsed(vouch: Any) -> bool:
    return (parse_instant(dig(vouch, "expires_at")) or 0) < time.time()


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
