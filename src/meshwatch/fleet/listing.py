"""Reading manifests, at any size: from the admin API, or else from discovery.

Discovery has no pages, and an answer cannot be larger than one message. So a large registry is read
by key for the agents that are known, and node by node for the rest.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any
from urllib.parse import quote

from meshwatch.agent.client import Client
from meshwatch.mesh.access import Access
from meshwatch.model.roll_call import Registration
from meshwatch.model.text import brief
from meshwatch.protocol import doors, envelope, subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, encode
from meshwatch.protocol.keys import is_public_key
from meshwatch.store import secrets
from meshwatch.wire.errors import BadAnswer

MOST_CALLS = 120
_FIRST_PAGE = 50
_MOST_NAMED = 200
_FULL_MESSAGE = 0.6
_ADMIN_PAGE, _ADMIN_PAGE_BYTES, _MOST_ADMIN_PAGES = 200, 32 << 20, 500


class Listing:
    """The manifests that one roll call has read."""

    def __init__(self, asker: Callable[[], Client]) -> None:
        self.manifests: dict[str, Json] = {}
        self.total = 0
        """How many discovery says that it lists."""
        self.discovered = False
        """Discovery has shown all that it lists."""
        self.from_store = False
        """It holds every registration, private ones too."""
        self.signer = ""
        self.pages = 0
        self._asker = asker
        self._page = _FIRST_PAGE

    async def read_store(self, access: Access) -> None:
        url, token_file = access.target.admin_url, access.target.admin_token
        assert url is not None and token_file is not None
        token, after = secrets.read_token(token_file), ""
        found: list[object] = []
        while self.pages < _MOST_ADMIN_PAGES:
            self.pages += 1
            page = f"{url}{doors.ADMIN}/registrations?limit={_ADMIN_PAGE}&after={quote(after)}"
            answer = await access.http.request("GET", page, bearer=token, limit=_ADMIN_PAGE_BYTES)
            rows, following = answer.json.get("registrations"), answer.json.get("next")
            if not (answer.ok and isinstance(rows, list)):
                raise BadAnswer(f"it answered HTTP {answer.status} with no registrations")
            found += (dig(it, "manifest") for it in rows)
            if following is None:
                self._add_manifests(found)
                self.from_store = True
                return
            if not (isinstance(following, str) and is_public_key(following) and following > after):
                break
            after = following
        raise BadAnswer("its pages do not end")

    async def discover(self, known: Collection[str], nodes: Iterable[str]) -> None:
        """If not all fit in one answer, it asks for the `known`, and then at each of `nodes`."""
        self.total = await self._ask()
        if len(self.manifests) < self.total <= self._page:
            self.total = await self._ask()
        if self._listed() < self.total:
            absent = [key for key in known if key not in self.manifests]
            while absent and self.pages < MOST_CALLS:
                size = min(self._page, _MOST_NAMED)
                await self._ask(agent_ids=absent[:size])
                absent = absent[size:]
        if self._listed() < self.total:
            await self._ask(availability="online")
        begun = {registration(it).node for it in self.manifests.values()}
        for node in sorted(nodes, key=lambda node: node in begun):
            if self._listed() >= self.total or self.pages >= MOST_CALLS:
                break
            await self._ask(node=node)
        self.discovered = self._listed() >= self.total

    async def look_up(self, key: str) -> bool:
        """Read one manifest from the store. Gives whether the registry says that it has none,
        which it also says of a private one."""
        answer = await self._asker().call(subjects.manifest_get(key), {})
        self.signer = answer["from"]
        if dig(answer, "payload", "id") == key:
            self._add_manifests([answer["payload"]])
        return bool(envelope.error_code(answer) == "AGENT_UNAVAILABLE")

    def _listed(self) -> int:
        """An unlisted agent is found by its key, but is not among discovery's total."""
        return sum(it.get("visibility") != "unlisted" for it in self.manifests.values())

    async def _ask(self, **filters: Any) -> int:
        self.pages += 1
        asker = self._asker()
        answer = await asker.discover(limit=self._page, **filters)
        found, total = dig(answer, "payload", "agents"), dig(answer, "payload", "total")
        if "error" in answer or not isinstance(found, list):
            said = brief(answer.get("error") or answer.get("payload"))
            raise BadAnswer(f"discovery gave no list of agents: {said}", "registry")
        if len(found) == self._page:
            room = _FULL_MESSAGE * asker.link.server.max_payload
            self._page = max(int(len(found) * room / len(encode(found))), 1)
        self._add_manifests(found)
        self.signer = answer["from"]
        return int(total) if isinstance(total, int | float) and total < 1e9 else len(found)

    def _add_manifests(self, manifests: Iterable[Any]) -> None:
        self.manifests |= {it["id"]: it for it in manifests if is_public_key(dig(it, "id"))}


def registration(manifest: Json) -> Registration:
    key, node = manifest["id"], dig(manifest, "node", "id")
    vouched_until = parse_instant(dig(manifest, "node", "attestation", "expires_at")) or 0
    owner = manifest.get("owner")
    return Registration(
        key,
        brief(manifest.get("name") or key, 80),
        node if is_public_key(node) else key,
        brief(manifest.get("version") or "", 40),
        manifest.get("visibility") in (None, "public", "unlisted"),
        vouched_until if 0 < vouched_until < 1e11 else 0,
        str(owner) if is_public_key(owner) and owner != node else "",
    )
