"""The directory of manifests (§9): register, deregister, discover and get."""

import asyncio

from meshwatch.lab.part import Handler, Service
from meshwatch.lab.services.discovery import Discovery
from meshwatch.lab.services.mailboxes import Mailboxes
from meshwatch.lab.services.manifest_schema import ManifestSchema
from meshwatch.lab.services.presence import Presence
from meshwatch.lab.services.stored_manifests import StoredManifests
from meshwatch.lab.services.vouches import Vouches, has_lapsed
from meshwatch.lab.stage import Lab
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest, vouch
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_REAP_SECONDS = 600
_TEN_YEARS = 3650 * 86400


class Registry(Service):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.manifests: dict[str, Json] = {}
        self.never_listed: set[str] = set()
        """Sandbox keys. An agent with one as its own, its node's or its owner's is not public."""
        self.live_only: set[str] = set()
        """Sandbox keys again, whose agents get no mailbox."""
        self.revoked: dict[str, str] = {}
        """Revoked agent keys, each with the instant of its revocation."""
        self.unindexed: set[str] = set()
        """Agents that discovery's cache lacks until they register again."""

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

    def cached(self) -> list[Json]:
        """The manifests that listings are made from. A lookup by key reads the store instead."""
        return [it for id, it in self.manifests.items() if id not in self.unindexed]

    def look_up(self, agent: str, caller: str | None = None) -> Json | None:
        """The manifest that `get` gives `caller`: none if it is revoked, or private to others."""
        found = self.manifests.get(agent)
        if found is None or agent in self.revoked:
            return None
        shown = found["visibility"] != "private" or found["owner"] == self._owner_of(caller)
        return found if self.passes(rules.PRIVATE_MANIFESTS_ARE_THE_OWNERS, shown) else None

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        """End a registration, with its mailbox."""
        if self.manifests.pop(agent, None):
            self.lab.part(Presence).hosts.pop(agent, None)
            await self.lab.part(Mailboxes).remove(agent)
            await self.emit("registry", event_type, {"agent_id": agent})

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        given = request.get("payload")
        given = given if isinstance(given, dict) else {}
        self._admit(given, request["from"], delivery.subject)
        agent = given["id"]
        stored = self.lab.part(StoredManifests).prepare(given, self.manifests.get(agent, {}))
        node = stored["node"]["id"]
        proven = {agent, node, stored["owner"]}
        live_only = stored.get("sandbox") or proven & self.live_only
        if proven & self.never_listed:
            stored["sandbox"] = True
        if stored.get("sandbox") and stored["visibility"] == "public":
            stored["visibility"] = "unlisted"
        self.manifests[agent] = stored
        self.unindexed.discard(agent)
        self.lab.part(Presence).hosts[agent] = node
        mailboxes = self.lab.part(Mailboxes)
        await (mailboxes.remove if live_only else mailboxes.open)(agent)
        self.lab.part(Presence).saw(node)
        news = {"name": stored.get("name"), "node": node, "sandbox": stored.get("sandbox") is True}
        await self.emit("registry", "agent_registered", {"agent_id": agent, **news})
        return {"status": "registered", "agent_id": agent, "registered_at": instant()}

    def _admit(self, manifest: Json, sender: str, subject: str) -> None:
        agent = manifest.get("id")
        if not (
            isinstance(agent, str) and self.passes(rules.REGISTERS_ONLY_ITSELF, agent == sender)
        ):
            raise ProtocolError("IDENTITY_MISMATCH", "the manifest's `id` is not the sender")
        if not self.passes(rules.REVOKED_KEYS_CANNOT_REGISTER, agent not in self.revoked):
            raise self._revocation_of(agent)
        self.lab.part(ManifestSchema).validate(manifest)
        bound_node = None if subject == subjects.REGISTER else subject.rpartition(".")[2]
        self.lab.part(Vouches).verify(manifest, bound_node)

    def _revocation_of(self, agent: str) -> ProtocolError:
        details = {"reason": "agent_key_revoked", "revoked_at": self.revoked[agent]}
        return ProtocolError("UNAUTHORIZED", "this agent key is revoked", details=details)

    async def _deregister(self, request: Json, _: Delivery) -> Json:
        """Removes the sender, whichever agent the payload names."""
        if (agent := request["from"]) not in self.manifests:
            raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")
        await self.remove(agent)
        return {"status": "deregistered", "agent_id": agent}

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        if (agent := delivery.subject.split(".")[3]) in self.revoked:
            raise self._revocation_of(agent)
        if (found := self.look_up(agent, request["from"])) is None:
            raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")
        return without(found, "identity_source")

    async def _discover(self, request: Json, _: Delivery) -> Json:
        query = request["payload"] if isinstance(request.get("payload"), dict) else {}
        return self.lab.part(Discovery).search(
            self.cached(), query, self._owner_of(request["from"])
        )

    def _owner_of(self, agent: str | None) -> str | None:
        found = self.manifests.get(agent or "")
        return found["owner"] if found else None

    async def _reap(self) -> None:
        while True:
            await asyncio.sleep(_REAP_SECONDS)
            for agent in list(self.manifests):
                if has_lapsed(dig(self.manifests, agent, "node", "attestation")):
                    await self.remove(agent, "agent_reaped")


def resident_manifest(lab: Lab, agent: KeyPair, node: KeyPair, name: str) -> Json:
    """For the lab's own agents. They go straight into `manifests`, whatever faults are on."""
    stored = manifest(agent.public, node, name, lab.dialect, owner=node.public)
    stored["node"]["attestation"] = vouch(node, agent.public, _TEN_YEARS)
    return stored
