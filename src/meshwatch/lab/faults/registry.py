"""Faults in registering and deregistering."""

import asyncio
import math
import time

from meshwatch.lab.faults import (
    fault,
    fault_for,
    later,
    silence,
    state,
)
from meshwatch.lab.services.documents import Documents
from meshwatch.lab.services.node_list import NodeList
from meshwatch.lab.services.presence import Presence
from meshwatch.lab.services.registry import Registry
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_down = fault_for(
    rules.REGISTRATION_ACCEPTED,
    "registry-down",
    "The registry is not running.",
    "c03",
    "c06",
    "c07",
    "c11",
    "c14",
)
for service in Registry, Documents, NodeList:
    _down.sets(service, running=False)
fault(
    "registry-lists-no-nodes",
    "Nothing answers `mesh.registry.nodes.list`, which the specification does not ask for.",
).sets(NodeList, running=False)

fault_for(
    rules.REGISTERS_ONLY_ITSELF, "registry-any-sender", "Any key can register another's manifest."
).skips()
fault_for(
    rules.REVOKED_KEYS_CANNOT_REGISTER, "registry-takes-revoked-keys", "A revoked key may register."
).skips()
fault_for(
    rules.REGISTRATION_IS_ANNOUNCED, "registry-omits-arrival", "No event tells of a registration."
).answers(subjects.event("registry", "agent_registered"), silence)
_unannounced = fault_for(
    rules.DEREGISTRATION_IS_ANNOUNCED,
    "registry-omits-departure",
    "No event tells of a deregistration.",
)
for event_type in "agent_deregistered", "agent_reaped":
    _unannounced.answers(subjects.event("registry", event_type), silence)
fault_for(
    rules.DEREGISTRATION_IS_CONFIRMED,
    "registry-leaves-unconfirmed",
    "The answer to a deregistration is empty.",
).answers(subjects.DEREGISTER, lambda *_: {})
_confirms_node = fault_for(
    rules.REGISTRATION_IS_CONFIRMED,
    "registry-confirms-the-node",
    "The answer to a registration names the node, not the agent.",
)
_renames = fault(
    "drift-registry-renamed-field",
    "A registration is answered with `created_at` in place of `registered_at`.",
    drifts=[
        *("c03", "c04", "c05", "c06", "c07", "c08", "c11", "c12", "c13", "c14", "c15", "t04"),
        *("r04", "r06", "r06b", "r08", "r08b", "r08c", "r08d", "r09", "r10", "r18"),
    ],
)
for subject in subjects.REGISTER, subjects.bound_register("*"):
    _confirms_node.answers(
        subject, lambda it, request: it | {"agent_id": request["payload"]["node"]["id"]}
    )
    _renames.answers(
        subject, lambda it, _: without(it, "registered_at") | {"created_at": it["registered_at"]}
    )


def _named(request: Json) -> str:
    return str(dig(request, "payload", "agent_id"))


@fault("registry-skips-signature", breaks=["c03"], rules=[rules.SERVICES_VERIFY_SIGNATURES])
class SkipsSignature(Registry):
    """The registry does not verify an envelope's signature."""

    def open_request(self, delivery: Delivery) -> Json:
        return envelope.read(delivery.data)


@fault_for(rules.REFUSAL_STORES_NOTHING, "registry-stores-refused-late", late=True)
class StoresRefused(Registry):
    """A manifest that was refused renames its agent half a second later."""

    def _admit(self, manifest: Json, sender: str, subject: str) -> None:
        try:
            super()._admit(manifest, sender, subject)
        except ProtocolError:
            agent, name = str(manifest.get("id")), manifest.get("name")
            later(self.lab, lambda: self.manifests.get(agent, {}).update(name=name))
            raise


@fault_for(rules.MOVED_AGENTS_LEAVE_THEIR_NODE, "presence-keeps-first-node")
class KeepsHost(Registry):
    """An agent beats for the first node that vouched for it."""

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        hosts = self.lab.part(Presence).hosts
        first = hosts.get(request["from"])
        answer = await super()._register(request, delivery)
        if first:
            hosts[request["from"]] = first
        return answer


@fault("registry-deregisters-anyone", breaks=["r06b"], rules=[rules.DEREGISTERS_ONLY_ITSELF])
class RemovesNamed(Registry):
    """Any key can deregister the agent that it names."""

    async def _deregister(self, request: Json, delivery: Delivery) -> Json:
        return await super()._deregister(request | {"from": _named(request)}, delivery)


@fault(
    "registry-deregisters-anyone-late",
    breaks=["r06b"],
    rules=[rules.DEREGISTERS_ONLY_ITSELF],
    late=True,
)
class RemovesNamedLate(Registry):
    """The agent that a deregistration names is removed too, half a second later."""

    async def _deregister(self, request: Json, delivery: Delivery) -> Json:
        if _named(request) != request["from"]:
            later(self.lab, lambda: self.remove(_named(request)))
        return await super()._deregister(request, delivery)


@fault(
    "registry-announces-anyones-departure", breaks=["r06b"], rules=[rules.DEREGISTERS_ONLY_ITSELF]
)
class AnnouncesNamed(Registry):
    """The agent that a deregistration names stays, and is announced as gone."""

    async def _deregister(self, request: Json, delivery: Delivery) -> Json:
        if _named(request) != request["from"]:
            await self.emit("registry", "agent_deregistered", {"agent_id": _named(request)})
        return await super()._deregister(request, delivery)


@fault(
    "registry-deregisters-the-node",
    breaks=["r06"],
    rules=[rules.DEREGISTERS_ONLY_ITSELF, rules.ANSWERS_NEVER_GO_BACK],
)
class RemovesNeighbours(Registry):
    """A deregistration removes every agent of the node."""

    async def _deregister(self, request: Json, delivery: Delivery) -> Json:
        node = dig(self.manifests, request["from"], "node", "id")
        answer = await super()._deregister(request, delivery)
        for agent in [id for id, it in self.manifests.items() if it["node"]["id"] == node]:
            await self.remove(agent)
        return answer


class _RemembersTheDeparted(Registry):
    departed = state(dict[str, Json])

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        if agent in self.manifests:
            self.departed[agent] = self.manifests[agent]
        await super().remove(agent, event_type)


@fault_for(rules.DEREGISTERED_AGENT_IS_GONE, "registry-lists-the-departed")
class StillListed(_RemembersTheDeparted):
    """Discovery still lists a deregistered agent."""

    def cached(self) -> list[Json]:
        gone = [it for id, it in self.departed.items() if id not in self.manifests]
        return gone + super().cached()


@fault_for(rules.FORMER_AGENTS_SEE_NO_ROSTER, "registry-remembers-owners")
class RemembersOwners(_RemembersTheDeparted):
    """A deregistered key still counts as its owner's."""

    def _owner_of(self, agent: str | None) -> str | None:
        return super()._owner_of(agent) or dig(self.departed, agent or "", "owner")


@fault("discovery-fills-slowly")
class FillsSlowly(Registry):
    """After a restart, discovery takes 20 s to list everyone again. Lookups by key work. Lawful."""

    fill_seconds = 20.0

    cached_at = state(dict[str, float])
    """When each agent returns to the cache that a restart emptied."""

    def stopped(self) -> None:
        self.cached_at.update(dict.fromkeys(self.manifests, math.inf))

    async def restarted(self) -> None:
        waiting = [agent for agent, at in self.cached_at.items() if at == math.inf]
        for place, agent in enumerate(waiting, 1):
            self.cached_at[agent] = time.monotonic() + self.fill_seconds * place / len(waiting)

    def cached(self) -> list[Json]:
        now = time.monotonic()
        return [it for it in super().cached() if self.cached_at.get(it["id"], 0) <= now]

    def _admit(self, manifest: Json, sender: str, subject: str) -> None:
        super()._admit(manifest, sender, subject)
        self.cached_at.pop(manifest["id"], None)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


@fault_for(rules.LISTING_COMES_BACK_WHOLE, "registry-mixes-overlapping-writes", "", "x01")
class MixesOverlappingWrites(Registry):
    """Of two registrations at once by one agent, discovery keeps the first one's capabilities."""

    _writing = state(dict[str, list[Json]])

    _mixed = state(dict[str, Json])

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        writing = self._writing.setdefault(agent := request["from"], [])
        writing.append(request)
        first = writing[0]["payload"]
        try:
            await asyncio.sleep(0.02)
            answer = await super()._register(request, delivery)
        finally:
            writing.remove(request)
        self._mixed[agent] = {"capabilities": first.get("capabilities")}
        return answer

    def cached(self) -> list[Json]:
        return [it | self._mixed.get(it["id"], {}) for it in super().cached()]


@fault_for(rules.REGISTERING_AGAIN_REPLACES, "registry-undoes-a-neighbours-update", "", "x01")
class UndoesANeighboursUpdate(Registry):
    """When an agent leaves, the others on its node go back to their previous manifests."""

    _previous = state(dict[str, Json])

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        earlier = self.manifests.get(request["from"], {})
        answer = await super()._register(request, delivery)
        self._previous[request["from"]] = earlier
        return answer

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        node = dig(self.manifests, agent, "node", "id")
        await super().remove(agent, event_type)
        for id, it in self.manifests.items():
            if it["node"]["id"] == node and (previous := self._previous.get(id)):
                self.manifests[id] = previous | {name: it[name] for name in ("visibility", "owner")}
