"""Faults in looking up one agent's manifest."""

import unicodedata
from collections import Counter

from meshwatch.lab.faults import fault_for, one_in_twenty, state
from meshwatch.lab.services.registry import Registry
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_LOOKUP = subjects.manifest_get("*")
fault_for(
    rules.PRIVATE_MANIFESTS_ARE_THE_OWNERS,
    "registry-serves-private",
    "A lookup gives a private manifest to anyone.",
).skips()
fault_for(
    rules.LOOKUP_FINDS_REGISTERED_AGENTS,
    "registry-serves-wrong-id",
    "A lookup gives a manifest under its node's id.",
).answers(_LOOKUP, lambda it, _: it | {"id": dig(it, "node", "id")})
fault_for(
    rules.MANIFEST_COMES_BACK_WHOLE,
    "registry-drops-rate-limits",
    "A lookup lacks the manifest's `rate_limits`.",
).answers(_LOOKUP, lambda it, _: without(it, "rate_limits"))
fault_for(
    rules.OWNER_DEFAULTS_TO_THE_NODE,
    "registry-omits-owner",
    "A lookup gives no `owner` where the agent named none.",
).answers(_LOOKUP, lambda it, _: it if "owner_attestation" in it else without(it, "owner"))
fault_for(
    rules.OWNERS_SEE_THEIR_ROSTER,
    "registry-hides-from-owner",
    "A lookup gives a private manifest to nobody.",
).amends(Registry.look_up, lambda it, *_: None if dig(it, "visibility") == "private" else it)


@fault_for(rules.REGISTERING_AGAIN_REPLACES, "registry-serves-stale")
class ServesStale(Registry):
    """A lookup gives the manifest that it gave the first time."""

    served = state(dict[str, Json])

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        found = await super()._get(request, delivery)
        return self.served.setdefault(found["id"], found)

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        self.served.pop(agent, None)
        await super().remove(agent, event_type)


@fault_for(rules.UNKNOWN_AGENT_IS_NOT_FOUND, "registry-invents-agents")
class Invents(Registry):
    """A lookup finds a key that never registered."""

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        agent, asker = delivery.subject.split(".")[3], request["from"]
        if agent == asker or agent in self.revoked or self.look_up(agent, asker):
            return await super()._get(request, delivery)
        return {"id": agent}


@fault_for(rules.UNLISTED_AGENTS_ARE_FOUND_BY_ID, "registry-hides-unlisted")
class HidesUnlisted(Registry):
    """A lookup gives an unlisted manifest only to its owner."""

    def look_up(self, agent: str, caller: str | None = None) -> Json | None:
        found = super().look_up(agent, caller)
        unlisted = found and found["visibility"] == "unlisted"
        return None if unlisted and dig(found, "owner") != self._owner_of(caller) else found


@fault_for(rules.ANSWERS_NEVER_GO_BACK, "registry-blinks", "", "r06")
class Blinks(Registry):
    """The first lookup after an agent has registered again finds nothing."""

    _just_replaced = state(set[str])

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        if request["from"] in self.manifests:
            self._just_replaced.add(request["from"])
        return await super()._register(request, delivery)

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        if (agent := delivery.subject.split(".")[3]) in self._just_replaced:
            self._just_replaced.remove(agent)
            raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")
        return await super()._get(request, delivery)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


def _cut(manifest: Json, _request: Json) -> Json:
    return manifest | {"description": manifest["description"][:1024]}


def _normalised(manifest: Json, _request: Json) -> Json:
    return manifest | {"name": unicodedata.normalize("NFC", manifest["name"])}


def _narrowed(manifest: Json, _request: Json) -> Json:
    if (cap := dig(manifest, "limits", "max_inbound_chars")) is None:
        return manifest
    return manifest | {"limits": {"max_inbound_chars": cap % 2**32}}


for _name, _description, _edit in (
    ("cuts-long-text", "A lookup cuts a description at 1,024 characters.", _cut),
    ("normalises-names", "A lookup composes the accents in a name.", _normalised),
    ("narrows-numbers", "A lookup gives only 32 bits of a limit.", _narrowed),
):
    fault_for(rules.MANIFEST_COMES_BACK_WHOLE, f"registry-{_name}", _description, "x01").answers(
        _LOOKUP, _edit
    )


@fault_for(rules.MANIFEST_COMES_BACK_WHOLE, "registry-revives-old-members", "", "x01")
class RevivesOldMembers(Registry):
    """A lookup gives an agent that left and came back the `meta` that it had before."""

    _buried = state(dict[str, Json])

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        if meta := dig(self.manifests, agent, "meta"):
            self._buried[agent] = {"meta": meta}
        await super().remove(agent, event_type)

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        found = await super()._get(request, delivery)
        return self._buried.get(found["id"], {}) | found


@fault_for(rules.REGISTERING_AGAIN_REPLACES, "registry-caches-lookups", "", "x01")
class CachesLookups(Registry):
    """A manifest that has been looked up stays in a cache until its name changes."""

    _cache = state(dict[str, Json])

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        self._cache.pop(agent, None)
        await super().remove(agent, event_type)

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        found = await super()._get(request, delivery)
        if dig(self._cache, found["id"], "name") != found["name"]:
            self._cache[found["id"]] = found
        return self._cache[found["id"]]


fault_for(
    rules.MANIFEST_COMES_BACK_WHOLE,
    "registry-sometimes-drops-version",
    "One lookup in twenty gives a manifest without its version.",
    "x01",
).answers(_LOOKUP, one_in_twenty(lambda it: without(it, "version")))


@fault_for(rules.LOOKUP_FINDS_REGISTERED_AGENTS, "registry-denies-once", "", "x01")
class DeniesOnce(Registry):
    """The third lookup of a manifest says that there is no such agent."""

    _lookups = state(Counter[str])

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        found = await super()._get(request, delivery)
        self._lookups[vouch := found["node"]["attestation"]["sig"]] += 1
        if self._lookups[vouch] == 3:
            raise ProtocolError("AGENT_UNAVAILABLE", "no such agent is registered")
        return found
