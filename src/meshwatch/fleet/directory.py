"""A full reading of who is registered, and what kept any agent from being seen."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from meshwatch.agent.client import Client
from meshwatch.fleet import ours
from meshwatch.fleet.listing import Listing, registration
from meshwatch.fleet.nodes import MOST_NAMED, NOT_ALWAYS_ON, Nodes
from meshwatch.mesh.access import Access
from meshwatch.model.errors import InputError, Unusable
from meshwatch.model.roll_call import BlindSpot, NodeState, Registration
from meshwatch.model.text import counted
from meshwatch.protocol.jsontext import dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.errors import BadAnswer, NoResponders, NotGranted, Silence, WireError

WITHOUT_AGENTS = "`--max-lost 100` goes on without the agents."
_USE_ADMIN = f"Set MESH_ADMIN_URL and MESH_ADMIN_TOKEN_FILE to list every agent. {WITHOUT_AGENTS}"
_MOST_LOOK_UPS = 20


@dataclass
class Directory:
    agents: dict[str, Registration] = field(default_factory=dict)
    unlisted: tuple[str, ...] = ()
    unregistered: tuple[str, ...] = ()
    nodes: dict[str, NodeState] = field(default_factory=dict)
    """What the manifests say of their nodes."""
    blind: BlindSpot | None = None
    notes: list[str] = field(default_factory=list)
    signer: str = ""
    admin_pages: int = 0


class DirectoryReader:
    def __init__(
        self, access: Access, asker: Callable[[], Client], nodes: Nodes | None, settle: float
    ) -> None:
        self._access, self._nodes, self._settle = access, nodes, settle
        self._named = nodes.agents if nodes else None
        self._listing, self._found = Listing(asker), Directory()
        self._admin_trouble = ""

    async def read(self, known: Mapping[str, Registration], no_list: str) -> Directory:
        """`no_list` says why there is no list of nodes. Raises a WireError if nothing answers."""
        listing, found = self._listing, self._found
        await self._read_manifests(known)
        absent = [it for it in known.values() if not self._is_seen(it.key)]
        denied = await self._look_up(absent)
        agents = (self._named or {}) | {
            key: registration(it) for key, it in listing.manifests.items()
        }
        absent = [it for it in absent if it.key not in agents]
        found.unregistered = tuple(
            it.key for it in absent if listing.from_store or (it.readable and it.key in denied)
        )
        found.unlisted = tuple(
            {*found.unregistered, *(it.key for it in absent if self._would_be_named(it))}
        )
        found.agents = {key: it for key, it in agents.items() if self._is_operators(it)}
        found.blind, found.signer = self._blind_spot(agents, no_list), listing.signer
        for key, manifest in listing.manifests.items():
            node = agents[key].node
            declared = dig(manifest, "node", "profile", "availability_class") in NOT_ALWAYS_ON
            if declared or node not in found.nodes:
                online = manifest.get("availability") not in (None, "offline")
                found.nodes[node] = NodeState(node, online, intermittent=declared)
        return found

    async def _read_manifests(self, known: Mapping[str, Registration]) -> None:
        listing, target = self._listing, self._access.target
        if target.admin_url and target.admin_token and self._nodes:
            try:
                return await listing.read_store(self._access)
            except (WireError, InputError, Unusable) as error:
                self._admin_trouble = f"the admin API did not list the agents: {error}"
                self._found.notes.append(
                    f"No private agent's version is known, since {self._admin_trouble}."
                )
            finally:
                self._found.admin_pages, listing.pages = listing.pages, 0
        states = self._nodes.states.values() if self._nodes else ()
        by_age = sorted(states, key=lambda it: (not it.online, it.heard_ago or 0))
        try:
            await listing.discover(known, [it.key for it in by_age])
        except (Silence, BadAnswer, NotGranted) as error:
            if self._named is None or isinstance(error, NoResponders):
                raise
            self._found.notes.append(f"The agents' versions are not known: {error}.")

    def _is_seen(self, key: str) -> bool:
        return key in self._listing.manifests or key in (self._named or ())

    async def _look_up(self, absent: list[Registration]) -> set[str]:
        """Gives the keys of which the registry says that it has no manifest."""
        listing, denied = self._listing, set()
        if listing.from_store:
            if self._named is None:  # Only an answer shows the key that announces goodbyes.
                with suppress(NotGranted):
                    await listing.look_up(self._access.session.keyring.derive("nobody").public)
            return set()
        lookalikes = [
            it.key
            for it in (self._named or {}).values()
            if ours.is_named_like_ours(it.name) and self._is_operators(it)
        ]
        by_key = filter(is_public_key, self._access.target.must_answer)
        absent = sorted(absent, key=lambda it: not it.readable)
        with suppress(NotGranted):
            for keys in (lookalikes, [*by_key], [it.key for it in absent]):
                unread = [key for key in keys if key not in listing.manifests]
                denied |= {key for key in unread[:_MOST_LOOK_UPS] if await listing.look_up(key)}
        return denied

    def _would_be_named(self, agent: Registration) -> bool:
        """Whether this reading would have shown the agent if it were still registered."""
        if self._nodes and self._named is not None:
            return bool(agent.node) and agent.node not in self._nodes.full
        return agent.readable and self._listing.discovered

    def _is_operators(self, agent: Registration) -> bool:
        manifest = self._listing.manifests.get(agent.key)
        has_leased = self._access.session.keyring.has_leased
        wanted, is_guest = self._access.target.must_answer, dig(manifest, "sandbox") is True
        is_named = agent.name.casefold() in map(str.casefold, wanted) and not is_guest
        return (is_named or agent.key in wanted) or not (
            is_guest
            or ours.is_ours(agent.name, manifest)
            or has_leased(agent.key)
            or (is_public_key(agent.node) and has_leased(agent.node))
        )

    def _blind_spot(self, agents: dict[str, Registration], no_list: str) -> BlindSpot | None:
        listing, nodes = self._listing, self._nodes
        if listing.from_store:
            return None
        if nodes and self._named is not None:
            # A full node is taken for whole only if discovery shows all that it is known to host.
            hiding = {
                it.node
                for it in self._named.values()
                if it.node in nodes.full
                and not (listing.discovered and it.key in listing.manifests)
            }
            named = {it.node for it in self._named.values()}
            if hiding := (hiding | (nodes.full - named)):
                hosts = counted(len(hiding), "node")
                return self._blind(f"{hosts} may host more agents than the {MOST_NAMED} named")
            return None
        if not listing.discovered:
            listed = f"only {len(listing.manifests)} of {listing.total} agents could be listed"
            return self._blind(f"{listed}, since discovery has no pages and {no_list}")
        if nodes is None:
            return self._blind(f"private agents cannot be seen, since {no_list}")
        hosts_seen = {it.node for it in agents.values()}
        has_leased = self._access.session.keyring.has_leased
        strangers = [
            key
            for key, it in nodes.states.items()
            if it.online and key not in hosts_seen and is_public_key(key) and not has_leased(key)
        ]
        if strangers:
            # Another meshwatch's node does not go on beating, so it is offline within the timer.
            detail = f"the agents of {counted(len(strangers), 'live node')} cannot be seen"
            return self._blind(f"{detail}, since {no_list}", self._access.target.presence_timeout)
        self._found.notes.append(
            f"Every live node is known, but no private agent can be seen, since {no_list}."
        )
        return None

    def _blind(self, detail: str, patience: float = 0) -> BlindSpot:
        if not self._admin_trouble:
            return BlindSpot(detail, self._access.target.in_own_terms(_USE_ADMIN), patience)
        remedy = f"See to MESH_ADMIN_URL and MESH_ADMIN_TOKEN_FILE. {WITHOUT_AGENTS}"
        # The server opens its HTTP ports last, so after a restart this passes by itself.
        return BlindSpot(
            f"{detail}, and {self._admin_trouble}",
            self._access.target.in_own_terms(remedy),
            max(patience, self._settle),
        )
