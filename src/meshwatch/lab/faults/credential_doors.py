"""Faults of the doors that give and revoke credentials."""

from dataclasses import replace

from aiohttp import web

from meshwatch.lab.faults import fault, fault_for, later
from meshwatch.lab.faults.grants import may_hear, may_publish
from meshwatch.lab.services.credential_doors import CredentialDoors
from meshwatch.lab.services.keychain import Keychain
from meshwatch.protocol import doors
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, without
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.spec import rules
from meshwatch.wire.errors import WireError

_Issued = tuple[str, int | None]

fault_for(
    rules.NO_CREDENTIAL_WITHOUT_AN_OWNER,
    "door-mints-for-strangers",
    "Keys that no tenant holds get a credential.",
).skips().skips(rules.UNOWNED_AGENTS_ARE_LEFT_OFF)
fault_for(
    rules.UNOWNED_AGENTS_ARE_LEFT_OFF,
    "door-carries-strangers",
    "One enrolled agent gets a whole list of keys covered.",
).skips()
fault_for(
    rules.NODES_SIGN_FOR_THEIR_CREDENTIAL,
    "door-skips-node-signature",
    "The node's signature is not verified.",
).skips()
fault_for(
    rules.AGENTS_CONSENT_TO_A_CREDENTIAL,
    "door-skips-agent-signatures",
    "The agents' signatures are not verified.",
).skips()
fault_for(
    rules.STALE_CREDENTIAL_REQUESTS_ARE_REFUSED,
    "door-takes-stale-requests",
    "A request's time is not looked at.",
).skips()
fault_for(
    rules.REVOKING_NEEDS_THE_HOLDERS_SIGNATURE,
    "revocation-needs-no-proof",
    "Anyone may revoke anyone's credential.",
).skips(case="credential")
fault_for(
    rules.REVOKING_NEEDS_THE_HOLDERS_SIGNATURE,
    "key-revocation-needs-no-proof",
    "Anyone may revoke anyone's agent key.",
).skips(case="key")

fault(
    "door-refuses-every-signature",
    "The credential endpoint takes no signature as good.",
    ["c19", "c20", "c24", "c24b"],
    rules=[rules.NO_CREDENTIAL_WITHOUT_AN_OWNER, rules.ENROLLED_KEYS_GET_A_CREDENTIAL],
).hears(doors.NODE_CREDENTIAL, lambda it, _: it | {"node_sig": it.get("node_sig") and "garbled"})

fault_for(
    rules.CREDENTIAL_READS_NO_OTHER_MAIL,
    "door-opens-all-inboxes",
    "A new credential may hear every inbox.",
).amends(CredentialDoors.granted, may_hear("mesh.agent.*.inbox"))
fault_for(
    rules.FEEDS_ARE_PUBLISHED_BY_THEIR_NODE,
    "door-opens-all-feeds",
    "A new credential may publish on every feed.",
).amends(CredentialDoors.granted, may_publish("mesh.feed.*.*"))
fault_for(
    rules.CREDENTIAL_STAYS_OUT_OF_THE_STORES,
    "door-opens-the-stores",
    "A new credential may watch the server's buckets.",
).amends(CredentialDoors.granted, may_hear("$KV.>"))
fault_for(
    rules.GUARDED_INBOXES_TAKE_NO_DIRECT_MAIL,
    "door-opens-guarded-inboxes",
    "A new credential may write to guarded inboxes.",
).amends(CredentialDoors.granted, may_publish("mesh.agent.*.inbox.guarded"))


fault_for(
    rules.CREDENTIAL_COVERS_ITS_AGENTS, "door-mints-deaf", "A new credential may hear no inbox."
).amends(
    CredentialDoors.granted,
    lambda it, _: replace(it, deny_subscribe=[*it.deny_subscribe, "mesh.agent.>"]),
)


@fault("door-mints-duds", breaks=["c20"], rules=[rules.ENROLLED_KEYS_GET_A_CREDENTIAL])
class MintsDuds(CredentialDoors):
    """Credentials are signed by a key that the brokers do not know."""

    def _issue(self, node: str, agents: list[str], seconds: int | None) -> _Issued:
        _, expires = super()._issue(node, agents, seconds)
        unknown = KeyPair.generate(KeyKind.ACCOUNT)
        return self.lab.authority.mint(node, self.granted(agents), seconds, unknown), expires


@fault_for(rules.CREDENTIALS_EXPIRE, "door-mints-everlasting")
class MintsEverlasting(CredentialDoors):
    """A new credential never expires."""

    def _issue(self, node: str, agents: list[str], seconds: int | None) -> _Issued:
        return super()._issue(node, agents, None)


@fault_for(rules.CREDENTIAL_ANSWER_IS_TRUE, "door-misstates-expiry")
class MisstatesExpiry(CredentialDoors):
    """A credential is said to last a day longer than it does."""

    def _issue(self, node: str, agents: list[str], seconds: int | None) -> _Issued:
        jwt, expires = super()._issue(node, agents, seconds)
        return jwt, expires and expires + 86400


@fault_for(rules.HOLDER_REVOKES_ITS_CREDENTIAL, "revocation-not-live")
class NotLive(CredentialDoors):
    """The server cannot tell the brokers to revoke."""

    async def _update_brokers(self, keys: list[str]) -> None:
        raise WireError("no operator signing key is set")


@fault_for(rules.REVOCATION_IS_LIVE, "revocation-not-pushed")
class NotPushed(CredentialDoors):
    """A revocation is called live and reaches no broker."""

    async def _update_brokers(self, keys: list[str]) -> None:
        pass


@fault_for(rules.REVOKED_CREDENTIAL_STAYS_OUT, "revocation-forgotten")
class Readmits(CredentialDoors):
    """A revoked credential is cut off, and may connect again."""

    async def _update_brokers(self, keys: list[str]) -> None:
        await super()._update_brokers(keys)
        self.lab.authority.revocations.pop(keys[0], None)
        await super()._update_brokers([])


class _TooWide(CredentialDoors):
    async def _revoke_credential(self, body: Json, request: web.Request) -> Json:
        issued = dict(self.lab.part(Keychain).issued)
        answer = await super()._revoke_credential(body, request)
        alike = [key for key, agents in issued.items() if agents == issued[body["user_key"]]]
        return await self._widen(answer, alike)

    async def _widen(self, answer: Json, alike: list[str]) -> Json:
        return await self._cut(alike)


@fault_for(rules.REVOCATION_SPARES_THE_OTHERS, "revocation-too-wide")
class TooWide(_TooWide):
    """Revoking a credential cuts the agent's others too."""


@fault_for(rules.REVOCATION_SPARES_THE_OTHERS, "revocation-too-wide-late", late=True)
class TooWideLate(_TooWide):
    """Half a second after a revocation, the agent's other credentials are cut too."""

    async def _widen(self, answer: Json, alike: list[str]) -> Json:
        later(self.lab, lambda: self._cut(alike))
        return answer


@fault(
    "revoked-key-unknown-to-registry",
    breaks=["c20"],
    rules=[rules.REGISTRY_REPORTS_REVOKED_KEYS, rules.REVOKED_KEYS_CANNOT_REGISTER],
)
class RegistryUntold(CredentialDoors):
    """The registry is not told of a revoked key."""

    def _update_registry(self, key: str, at: str) -> None:
        pass


@fault_for(rules.REGISTRY_REPORTS_REVOKED_KEYS, "revoked-key-undated")
class Undated(CredentialDoors):
    """The registry does not say when a key was revoked."""

    def _update_registry(self, key: str, at: str) -> None:
        super()._update_registry(key, "")


@fault_for(rules.HOLDER_REVOKES_ITS_KEY, "key-check-never-revoked")
class NeverRevoked(CredentialDoors):
    """The key check calls every key good."""

    def _standing(self, key: str) -> Json:
        return without(super()._standing(key), "revoked_at") | {"revoked": False}


@fault_for(rules.SOUND_KEYS_ARE_CLEARED, "key-check-always-revoked")
class AlwaysRevoked(CredentialDoors):
    """The key check calls every key revoked."""

    def _standing(self, key: str) -> Json:
        return {"revoked_at": instant()} | super()._standing(key) | {"revoked": True}


@fault_for(rules.RUNNING_AGENTS_SHOW_NO_STOP, "key-check-always-stopped")
class AlwaysStopped(CredentialDoors):
    """The key check calls every agent paused."""

    def _standing(self, key: str) -> Json:
        return super()._standing(key) | {"stopped": "paused", "stopped_at": instant()}
