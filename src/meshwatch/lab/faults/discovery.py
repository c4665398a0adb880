"""Faults in the registry's answers to queries."""

from collections.abc import Collection

from meshwatch.lab.faults import fault_for, state
from meshwatch.lab.services.discovery import QUERY_TYPES, Discovery
from meshwatch.lab.services.discovery_filters import FILTERS
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.protocol.subjects import DISCOVER
from meshwatch.spec import rules


def _refuse_availability(query: Json, _: Json) -> Json:
    if query.get("availability"):
        raise ProtocolError("INVALID_QUERY", "`availability` is not a filter")
    return query


def _well_typed(query: Json, _: Json) -> Json:
    return {name: it for name, it in query.items() if type(it) is QUERY_TYPES.get(name, type(it))}


def _of_the_style(traits: Json, query: Json) -> bool:
    style = traits.get("interaction", "service")
    return bool(query.get("interaction", style) == style)


for name, it in FILTERS.items():
    fault_for(
        it.rule,
        f"discovery-ignores-{name.replace('_', '-')}",
        f"The `{name}` filter lets everyone through.",
    ).skips()
fault_for(
    rules.UNLISTED_AGENTS_STAY_OUT_OF_LISTINGS,
    "discovery-shows-unlisted",
    "Unlisted agents are listed for everyone.",
).skips()

fault_for(
    rules.DISCOVER_BY_AVAILABILITY,
    "discovery-refuses-availability",
    "The `availability` filter draws an error.",
).hears(DISCOVER, _refuse_availability)
fault_for(
    rules.MALFORMED_QUERY_IS_REFUSED,
    "discovery-takes-any-query",
    "A malformed filter or limit is ignored.",
).hears(DISCOVER, _well_typed)
fault_for(
    rules.OLD_FILTER_NAME_IS_ACCEPTED,
    "discovery-ignores-skill-id",
    "The `skill_id` filter lets everyone through.",
).hears(DISCOVER, lambda query, _: without(query, "skill_id"))
fault_for(
    rules.DISCOVERY_COMBINES_FILTERS,
    "discovery-takes-one-filter",
    "Beside `capabilities`, `offering_id` is ignored.",
).amends(
    Discovery._understood,
    lambda query, _: without(query, "offering_id") if "capabilities" in query else query,
)
fault_for(
    rules.DISCOVERY_HONOURS_LIMIT,
    "discovery-ignores-limit",
    "Every match is given, whatever the limit.",
).amends(Discovery._understood, lambda query, _: without(query, "limit"))

fault_for(
    rules.DISCOVERY_LISTS_REGISTERED_AGENTS,
    "discovery-finds-nobody",
    "Every query comes back empty.",
    "c06",
    "c14",
).answers(DISCOVER, lambda *_: {"agents": [], "total": 0})
fault_for(
    rules.DISCOVERY_COUNTS_MATCHES,
    "discovery-counts-the-page",
    "`total` is the number of agents given.",
).answers(DISCOVER, lambda it, _: it | {"total": len(it["agents"])})

fault_for(
    rules.MANIFEST_OUTLIVES_PRESENCE,
    "discovery-drops-offline",
    "An agent is no longer found once its node is offline.",
).amends(Discovery._matches, lambda kept, it, _: kept and it["availability"] != "offline")
fault_for(
    rules.DISCOVER_BY_AVAILABILITY,
    "discovery-nobody-available",
    "The `availability` filter lets nobody through.",
).amends(Discovery._matches, lambda kept, _, query: kept and "availability" not in query)
fault_for(
    rules.INTERACTION_FILTER_IS_NOT_WRONG,
    "discovery-unknown-as-service",
    "A query for services also finds the agents that declare no interaction style.",
).amends(Discovery._matches, lambda kept, it, query: kept and _of_the_style(it, query))
fault_for(
    rules.PRIVATE_AGENTS_STAY_OUT_OF_LISTINGS,
    "discovery-shows-private",
    "A private agent is listed for whoever names it.",
).amends(
    Discovery._shows, lambda shown, it, _, named: shown or (named and it["visibility"] == "private")
)
fault_for(
    rules.PUBLIC_AGENTS_ARE_LISTED,
    "discovery-hides-public",
    "Public agents are listed only for those who name them.",
).amends(
    Discovery._shows,
    lambda shown, it, owner, named: (
        shown and (named or it["owner"] == owner or it["visibility"] != "public")
    ),
)

fault_for(
    rules.LISTING_COMES_BACK_WHOLE,
    "discovery-drops-provider",
    "A listing lacks the manifest's `provider`.",
).amends(Discovery._listing, lambda it, _: without(it, "provider"))
fault_for(
    rules.LISTING_SHOWS_PRESENCE, "discovery-shows-all-busy", "Every listing says `busy`."
).amends(Discovery._listing, lambda it, _: it | {"availability": "busy"})
fault_for(
    rules.AVAILABILITY_IS_NOT_DECLARED,
    "discovery-believes-availability",
    "A manifest's own `availability` overrides presence.",
).amends(Discovery._listing, lambda it, manifest: it | without(manifest, "identity_source"))
fault_for(
    rules.ATTESTED_CLAIMS_ARE_NOT_DECLARED,
    "discovery-believes-identity-source",
    "An agent can declare where its identity came from.",
).amends(Discovery._listing, lambda it, manifest: manifest | it)
fault_for(
    rules.ATTESTED_CLAIMS_ARE_NOT_DECLARED,
    "discovery-believes-trust-tier",
    "A node can declare its own trust tier.",
).amends(Discovery._traits, lambda it, _, profile: it | {"trust_tier": dig(profile, "trust_tier")})


@fault_for(rules.HIDDEN_AGENTS_ARE_NOT_COUNTED, "discovery-counts-hidden")
class CountsHidden(Discovery):
    """`total` counts the agents that the asker may not see."""

    def search(self, manifests: Collection[Json], query: Json, owner: str | None) -> Json:
        total = len(self._matching(manifests, self._understood(query)))
        return super().search(manifests, query, owner) | {"total": total}


@fault_for(rules.FILTERS_FOLLOW_THE_MANIFEST, "discovery-keeps-old-capabilities")
class StaleIndex(Discovery):
    """The `capabilities` filter still matches what an agent has given up."""

    indexed = state(dict[str, list[object]])

    def _traits(self, listing: Json, profile: object) -> Json:
        traits = super()._traits(listing, profile)
        first = self.indexed.setdefault(listing["id"], traits["capabilities"])
        return traits | {"capabilities": first + traits["capabilities"]}


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


def _capped(page: Json, _request: Json) -> Json:
    return page | {"agents": page["agents"][:50]}


def _miscounted(page: Json, _request: Json) -> Json:
    return page | {"total": min(page["total"], max(len(page["agents"]), 32))}


fault_for(
    rules.DISCOVERY_LISTS_REGISTERED_AGENTS,
    "discovery-indexes-few-capabilities",
    "Only an agent's first 64 capabilities can be searched for.",
    "x01",
).amends(Discovery._traits, lambda it, *_: it | {"capabilities": it["capabilities"][:64]})
fault_for(
    rules.DISCOVERY_LISTS_REGISTERED_AGENTS,
    "discovery-stops-at-fifty",
    "A listing ends after 50 agents, with no cursor.",
    "x01b",
).answers(subjects.DISCOVER, _capped)
fault_for(
    rules.DISCOVERY_COUNTS_MATCHES,
    "discovery-counts-few",
    "Beyond its page, `total` counts no further than 32.",
    "x01b",
).answers(subjects.DISCOVER, _miscounted)
