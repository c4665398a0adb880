"""Reading the registry and presence, at any size.

Discovery has no pages, and an answer cannot be larger than one message. So a large registry is read
by key for the agents that are known, and node by node for the rest.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks.base.access import Access
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, encode
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.errors import BadAnswer, Silence
from meshwatch.wire.link import Link

MOST_CALLS = 120
_KEYS = 6
_FIRST_PAGE = 50
_MOST_NAMED = 200
_FULL_MESSAGE = 0.6


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    version: str
    node: str
    online: bool


class Listing:
    """One reading."""

    def __init__(self, access: Access, link: Link) -> None:
        self.agents: dict[str, Listed] = {}
        self.total = 0
        """How many the registry says that it lists."""
        self.heard_ago: dict[str, float] | None = None
        """Seconds by node, on the mesh's own clock. None if presence did not say."""
        self.calls = 0
        self._link = link
        keys = (access.session.keyring.derive(f"roll-call-{it}") for it in range(_KEYS))
        self._askers = cycle([Client(link, key, access.dialect) for key in keys])
        self._owner: Client | None = None
        with suppress(Missing, Unusable):  # The registry shows private agents to their owner's.
            self._owner = Client(link, access.session.identity(), access.dialect)
        self._page = _FIRST_PAGE

    async def read(self, named: Collection[str], known: Collection[str], *, presence: bool) -> None:
        """`named` are found even if unlisted, and `known` even if not all can be listed."""
        if presence:
            await self._read_presence()
        self.total = await self._ask(self._owner)
        if len(self.agents) < self.total <= self._page:
            self.total = await self._ask(self._owner)
        is_whole = len(self.agents) >= self.total
        wanted = dict.fromkeys([*named, *(() if is_whole else known)])
        absent = [key for key in wanted if key not in self.agents]
        if len(absent) > _MOST_NAMED:
            await self._look_up(absent, None)
        absent = [key for key in absent if key not in self.agents]
        await self._look_up(absent[:_MOST_NAMED], self._owner)
        if not is_whole and len(self.agents) < self.total:
            await self._ask(None, availability="online")
            await self._search_nodes()

    async def _read_presence(self) -> None:
        self.calls += 1
        with suppress(Silence):
            answer = await next(self._askers).call(subjects.PRESENCE_GET, {})
            nodes, now = dig(answer, "payload", "nodes"), parse_instant(answer["ts"])
            if isinstance(nodes, list) and now is not None:
                self.heard_ago = {
                    str(it.get("node")): now - it["last_seen"] / 1000
                    for it in nodes
                    if type(dig(it, "last_seen")) in (int, float) and abs(it["last_seen"]) < 1e15
                }

    async def _look_up(self, keys: list[str], asker: Client | None) -> None:
        while keys:
            size = min(self._page, _MOST_NAMED)
            await self._ask(asker, agent_ids=keys[:size])
            keys = keys[size:]

    async def _search_nodes(self) -> None:
        """Those with no agent listed yet come first, and among them the latest heard."""
        heard, begun = self.heard_ago or {}, {agent.node for agent in self.agents.values()}
        for node in sorted(heard, key=lambda node: (node in begun, heard[node])):
            if len(self.agents) >= self.total or self.calls >= MOST_CALLS:
                return
            await self._ask(None, node=node)

    async def _ask(self, asker: Client | None, **filters: Any) -> int:
        self.calls += 1
        answer = await (asker or next(self._askers)).discover(limit=self._page, **filters)
        found, total = dig(answer, "payload", "agents"), dig(answer, "payload", "total")
        if "error" in answer or not isinstance(found, list):
            said = brief(answer.get("error") or answer.get("payload"))
            raise BadAnswer(f"discovery gave no list of agents: {said}", "registry")
        if len(found) == self._page:
            room = _FULL_MESSAGE * self._link.server.max_payload
            self._page = max(int(len(found) * room / len(encode(found))), 1)
        self._take(found)
        return total if type(total) is int else len(found)

    def _take(self, manifests: Iterable[Json]) -> None:
        for it in manifests:
            if is_public_key(key := dig(it, "id")):
                node = dig(it, "node", "id")
                self.agents[key] = Listed(
                    brief(it.get("name") or key, 80),
                    brief(it.get("version") or "", 40),
                    node if is_public_key(node) else key,
                    it.get("availability") not in (None, "offline"),
                )
