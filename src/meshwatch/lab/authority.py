"""The lab's operator and accounts: who may connect, and with which permissions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from meshwatch.protocol.credentials import LAB_CLAIM, Credential, mint_jwt
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyKind, KeyPair

PRESENCE_SECONDS = 2.0
_OF_A_LAB = {LAB_CLAIM: PRESENCE_SECONDS}
_UNLIMITED = {"subs": -1, "payload": -1, "data": -1}


@dataclass(frozen=True)
class Permissions:
    """An empty allow list allows everything."""

    publish: Sequence[str] = ()
    subscribe: Sequence[str] = ()
    deny_publish: Sequence[str] = ()
    deny_subscribe: Sequence[str] = ()
    max_payload: int = -1
    """Bytes in one message, where that is less than the broker's own limit."""
    bearer: bool = False
    """The JWT alone admits its holder, with no proof of the key."""


class Authority:
    def __init__(self) -> None:
        self.operator = KeyPair.generate(KeyKind.OPERATOR)
        self.system = KeyPair.generate(KeyKind.ACCOUNT)
        self.mesh = KeyPair.generate(KeyKind.ACCOUNT)
        self.revocations: dict[str, int] = {}
        """User keys to the time up to which their JWTs are void."""
        self.mappings: dict[str, str] = {}
        """Subjects that the brokers rewrite."""

    def operator_jwt(self) -> str:
        claims = {"type": "operator", "system_account": self.system.public}
        return mint_jwt(self.operator, self.operator.public, claims, name="lab")

    def account_jwts(self) -> dict[str, str]:
        limits = _UNLIMITED | {"conn": -1, "imports": -1, "exports": -1, "wildcards": True}
        storage = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
        mappings = {old: [{"subject": new, "weight": 100}] for old, new in self.mappings.items()}
        mesh = {"limits": limits | storage, "revocations": self.revocations, "mappings": mappings}
        return {
            self.system.public: self._account_jwt(self.system, {"limits": limits}),
            self.mesh.public: self._account_jwt(self.mesh, mesh),
        }

    def mint(
        self,
        user: str,
        permissions: Permissions,
        seconds: float | None = None,
        account: KeyPair | None = None,
    ) -> str:
        """A user JWT for the public key `user`, in the mesh's account unless told otherwise."""
        now = int(time.time())
        nats = {
            "type": "user",
            "pub": {"allow": list(permissions.publish), "deny": list(permissions.deny_publish)},
            "sub": {"allow": list(permissions.subscribe), "deny": list(permissions.deny_subscribe)},
            **_UNLIMITED,
            "payload": permissions.max_payload,
            "bearer_token": permissions.bearer,
        }
        expiry = {} if seconds is None else {"exp": now + int(seconds)}
        return mint_jwt(account or self.mesh, user, nats, iat=now, **expiry, **_OF_A_LAB)

    def credential(
        self, permissions: Permissions, seconds: float | None = None, account: KeyPair | None = None
    ) -> Credential:
        key = KeyPair.generate()
        return Credential(self.mint(key.public, permissions, seconds, account), key)

    def service_credential(self) -> Credential:
        """Unrestricted, and dated far ahead so that no revocation of everyone catches it."""
        key = KeyPair.generate()
        claims = {"type": "user", **_UNLIMITED}
        return Credential(mint_jwt(self.mesh, key.public, claims, iat=2**32), key)

    def _account_jwt(self, account: KeyPair, claims: Json) -> str:
        nats = {"type": "account", **claims}
        # A broker ignores an update that it takes for the JWT it already has.
        return mint_jwt(
            self.operator, account.public, nats, iat=int(time.time()), jti=str(time.time_ns())
        )
