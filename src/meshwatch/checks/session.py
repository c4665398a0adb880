"""All that the runs against one target share."""

from functools import cached_property

from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import MeshFacts, Server
from meshwatch.model.target import Target
from meshwatch.protocol import subjects
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places, secrets
from meshwatch.store.journal import Journal
from meshwatch.store.keyring import Keyring
from meshwatch.wire.tls import tls_context


class Session:
    """Secret files are read at each use, so that a rotated one is picked up."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.tls = tls_context(target)
        self.facts = MeshFacts(target.dialect, "setting") if target.dialect else MeshFacts()
        self.urls = list(target.urls)
        self.servers: dict[str, Server] = {}
        """The broker last seen at each address."""
        self.down: set[str] = set()
        """Addresses whose last connection failed; they are tried last."""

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

    def identity(self) -> KeyPair:
        """Possibly the operator's real agent: it may sign, and nothing else."""
        if self.target.identity is None:
            raise Missing("needs an enrolled identity: set MESH_IDENTITY_FILE")
        return secrets.read_identity(self.target.identity)

    def pool(self, count: int) -> list[KeyPair] | None:
        """The keys to lease identities from, or None if fresh ones will do."""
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
