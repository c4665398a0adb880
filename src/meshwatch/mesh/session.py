"""All that the runs against one target share."""

import asyncio
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from meshwatch.explore.finding import Exploration
from meshwatch.mesh.brokers import Membership, Place
from meshwatch.mesh.dialer import Dialer
from meshwatch.mesh.spare_links import SpareLinks
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import Server, Survey
from meshwatch.model.mesh_clock import MeshClock
from meshwatch.model.target import Target
from meshwatch.protocol import subjects
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec.rule import Rule
from meshwatch.store import places, secrets
from meshwatch.store.journal import Journal
from meshwatch.store.keyring import Keyring
from meshwatch.wire.connection import greet
from meshwatch.wire.link import Link
from meshwatch.wire.tls import tls_context

# A sentinel proves a drop only if handling is in order, and real servers have slow paths. So an
# effect that is 1 s late is looked for in every run, and one that is 10 s late in a loop.
SHORT_LOOK, LONG_LOOK = 1.25, 10.5
_AT_WORK_AT_ONCE = 12
_MOST_KEY_SETS = 12


class Session:
    """Secret files are read at each use, so that a rotated one is picked up."""

    def __init__(self, target: Target, *, looping: bool = False) -> None:
        self.target = target
        self.looping = looping
        self.second_look = LONG_LOOK if looping else SHORT_LOOK
        """Seconds for which what a forgery could have changed must stay as it was."""
        self.waived: frozenset[str] = frozenset()
        """Forbidden rules that the operator lives with. Breaking one cuts no second look short."""
        self.explorations: dict[str, Exploration] = {}
        """By check. Set by `meshwatch explore`, which goes deeper than a sweep."""
        self.spare_links = SpareLinks()
        self.turns = asyncio.Semaphore(_AT_WORK_AT_ONCE)
        self.exploring_turns = asyncio.Semaphore()
        self.lease_queue = asyncio.Lock()
        self.clock = MeshClock()
        self.tls = tls_context(target)
        self.survey = Survey(target.dialect, "setting") if target.dialect else Survey()
        self.urls = list(target.urls)
        self.servers: dict[str, Server] = {}
        """The broker last seen at each address."""
        self.down: set[str] = set()
        """Addresses whose last connection failed; they are tried last."""
        self.membership = Membership(self.urls)
        self.dialer = Dialer(
            self.membership, lambda url: greet(url, self.tls, target.patience), target.patience
        )

    async def open(self, link: Link, place: Place, login: Credential | KeyPair | None) -> Link:
        """`Link.open` at one of the mesh's addresses, which may be a load balancer's."""
        try:
            return await link.open(place.url, login, self.tls, lambda: self.dialer.dial(place))
        finally:
            link.server = self.membership.named(link.server)

    def reached(self, server: Server) -> None:
        """A load balancer goes by its address, and not by the broker that it last chose."""
        self.down.discard(url := server.url)
        if url in self.membership.balancers:
            server = replace(server, name=urlsplit(url).netloc)
        if url in self.urls:
            self.servers[url] = server

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.target)

    @cached_property
    def journal(self) -> Journal:
        return Journal(places.mesh_dir(self.target))

    def credential(self) -> Credential:
        if self.target.creds is None:
            raise Missing("needs a credential: set MESH_CREDS_FILE, or run `meshwatch enroll`")
        return secrets.read_credential(self.target.creds)

    def exemption(self, rule: Rule) -> str | None:
        """Why `rule` does not bind this mesh, if it does not."""
        survey = self.survey
        if rule.wires and survey.dialect.name not in rule.wires:
            return f"the mesh speaks wire {survey.dialect.name}"
        if rule.is_later_than(survey.specification):
            return f"the mesh keeps version {survey.specification} of the specification"
        if rule.part in self.target.lacks or survey.parts.get(rule.part) is False:
            return f"the mesh has no {rule.part}"
        return None

    def identity(self) -> KeyPair:
        """Possibly the operator's real agent: it may sign, and nothing else."""
        if self.target.identity is None:
            raise Missing("needs an enrolled identity: set MESH_IDENTITY_FILE")
        return secrets.read_identity(self.target.identity)

    def identities(self, check: str, count: int) -> list[KeyPair]:
        """The keys that a check may lease. The server keeps a tombstone for each key that it has
        known, so without a pool a check has its own, and uses as few as it can."""
        names = (f"{check}-identity-{number}" for number in range(_MOST_KEY_SETS * count))
        return self.pool(count) or list(map(self.keyring.derive, names))

    def pool(self, count: int) -> list[KeyPair] | None:
        """The enrolled keys, or None if the credential covers any key."""
        if self.target.creds is None:
            return None
        credential = self.credential()

        def hears(key: KeyPair) -> bool:
            return credential.permits("subscribe", subjects.inbox(key.public))

        if self.target.agents is None:
            if hears(KeyPair.generate()):
                return None
            raise Missing(
                "the credential lacks a grant to subscribe mesh.agent.*.inbox, so it needs a pool "
                "of keys: run `meshwatch enroll`, or set MESH_CONFORMANCE_AGENTS_FILE"
            )
        spared = self.identity().public if self.target.identity else None
        listed = [key for key in secrets.read_pool(self.target.agents) if key.public != spared]
        usable = [key for key in listed if hears(key)]
        if listed and not usable:
            raise Unusable(f"the credential covers none of the keys in {self.target.agents}")
        if len(usable) < count:
            raise Missing(f"needs {count} enrolled keys; {self.target.agents} has {len(usable)}")
        return usable
