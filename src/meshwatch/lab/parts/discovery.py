"""The registry's queries (§9.3): who sees which manifests, and the filters."""

from collections.abc import Iterable
from typing import Any

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.presence import Presence
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig

_MAX_NAMED = 200

FINDS_NOBODY = fault("discovery-finds-nobody", "Every query comes back empty.", ["c06", "c14"])
DROPS_OFFLINE = fault(
    "discovery-drops-offline", "An agent is no longer found once its node is offline.", ["c06"]
)
IGNORES_AVAILABILITY = fault(
    "discovery-ignores-availability", "The `availability` filter lets everyone through.", ["c06"]
)
NOBODY_AVAILABLE = fault(
    "discovery-nobody-available", "The `availability` filter lets nobody through.", ["c06"]
)
REFUSES_AVAILABILITY = fault(
    "discovery-refuses-availability", "The `availability` filter draws an error.", ["c06"]
)
UNKNOWN_AS_SERVICE = fault(
    "discovery-unknown-as-service",
    "A query for services also finds the agents that declare no interaction style.",
    ["c14"],
)


class Discovery(Part):
    def search(self, manifests: Iterable[Json], query: Json, owner: str | None) -> Json:
        """The answer to a caller whose own agent belongs to `owner`. There is a `limit` and a
        `total`, but no cursor."""
        if "availability" in query and self.broken(REFUSES_AVAILABILITY):
            raise ProtocolError("INVALID_QUERY", "`availability` is not a filter")
        named = query.get("agent_ids") if self.lab.dialect is V0_3 else None
        shown = ["public"]
        if isinstance(named, list):
            manifests = [it for it in manifests if it["id"] in named[:_MAX_NAMED]]
            shown.append("unlisted")
        presence = self.lab.part(Presence)
        visible = (
            it | {"availability": presence.status(it["node"]["id"])}
            for it in manifests
            if it["visibility"] in shown or it["owner"] == owner
        )
        found = [it for it in visible if self._matches(it, query) and not self._lost(it, query)]
        limit = query.get("limit")
        return {"agents": found[: limit if isinstance(limit, int) else None], "total": len(found)}

    def _matches(self, listing: Json, query: Json) -> bool:
        offered = _items(listing.get(self.lab.dialect.offerings))
        offering = query.get("offering_id") or query.get("skill_id")
        tags = [tag for it in offered for tag in _items(dig(it, "tags"))]
        capabilities = _items(listing.get("capabilities"))
        facts = {"node": listing["node"]["id"], "owner": listing["owner"]}
        if not self.broken(IGNORES_AVAILABILITY):
            facts["availability"] = listing["availability"]
        if self.broken(UNKNOWN_AS_SERVICE):
            facts["interaction"] = listing.get("interaction", "service")
        return (
            all(query.get(name) in (None, fact) for name, fact in facts.items())
            and all(it in capabilities for it in _items(query.get("capabilities")))
            and (not offering or offering in [dig(it, "id") for it in offered])
            and (not query.get("tags") or any(tag in tags for tag in _items(query["tags"])))
        )

    def _lost(self, listing: Json, query: Json) -> bool:
        return (
            self.broken(FINDS_NOBODY)
            or (self.broken(DROPS_OFFLINE) and listing["availability"] == "offline")
            or (self.broken(NOBODY_AVAILABLE) and "availability" in query)
        )


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
