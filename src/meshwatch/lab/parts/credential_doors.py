"""The doors at which a key's holder gets a credential, revokes one, or asks after a key."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aiohttp import web

from meshwatch.lab import permissions
from meshwatch.lab.faults import fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.keychain import MAX_AGENTS, Keychain, forget_oldest
from meshwatch.lab.parts.mesh_home import whereabouts
from meshwatch.lab.parts.registry import Registry
from meshwatch.lab.routing import Refusal, demand_signature, json_route, recent, user_key
from meshwatch.protocol import doors
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.wire.errors import WireError

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

MINTS_FOR_STRANGERS = fault(
    "door-mints-for-strangers", "Keys that no tenant holds get a credential.", ["c19"]
)
REFUSES_SIGNATURES = fault(
    "door-refuses-every-signature",
    "The credential door takes no signature as good.",
    ["c19", "c20", "c24", "c24b"],
)
MINTS_DUDS = fault(
    "door-mints-duds", "Credentials are signed by a key that the brokers do not know.", ["c20"]
)
NEEDS_NO_PROOF = fault(
    "revocation-needs-no-proof", "Anyone may revoke anyone's credential.", ["c20"]
)
NOT_LIVE = fault("revocation-not-live", "The server cannot tell the brokers to revoke.", ["c20"])
NOT_PUSHED = fault(
    "revocation-not-pushed", "A revocation is called live and reaches no broker.", ["c20"]
)
TOO_WIDE = fault(
    "revocation-too-wide", "Revoking a credential cuts the agent's others too.", ["c20"]
)
FORGOTTEN = fault(
    "revocation-forgotten", "A revoked credential is cut off, and may connect again.", ["c20"]
)
REGISTRY_UNTOLD = fault(
    "revoked-key-unknown-to-registry", "The registry is not told of a revoked key.", ["c20"]
)
NEVER_REVOKED = fault("key-check-never-revoked", "The key check calls every key good.", ["c20"])
ALWAYS_REVOKED = fault(
    "key-check-always-revoked", "The key check calls every key revoked.", ["c20", "c22"]
)
ALWAYS_STOPPED = fault(
    "key-check-always-stopped", "The key check calls every agent paused.", ["c22"]
)


class CredentialDoors(Part):
    shapes = ("full", "server")

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.revoked_keys: dict[str, str] = {}
        self._key_revocations = lab.limit(10, 3600)

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        return [
            json_route(self, "POST", doors.NODE_CREDENTIAL, self._mint),
            json_route(self, "POST", doors.REVOKE_CREDENTIAL, self._revoke_credential),
            json_route(self, "POST", doors.REVOKE_AGENT_KEY, self._revoke_agent_key),
            json_route(self, "GET", doors.KEY_CHECK + "/{key}", self._check_key),
        ]

    def census(self) -> dict[str, int]:
        return {"expiring revoked keys": len(self.revoked_keys)}

    async def _mint(self, body: Json, _: web.Request) -> Json:
        keychain = self.lab.part(Keychain)
        node = user_key(body.get("node_id"), "node_id")
        asked = [it for it in self._proven_agents(node, body) if it not in self.revoked_keys]
        if not asked:
            raise Refusal(403, "these agents' keys are revoked")
        if len({keychain.owners[it] for it in asked if it in keychain.owners}) > 1:
            raise Refusal(409, "a credential covers the agents of one tenant")
        unowned = [it for it in asked if it not in keychain.owners]
        agents = [it for it in asked if it not in unowned or self.broken(MINTS_FOR_STRANGERS)]
        if not agents:
            raise Refusal(403, "no tenant holds these agents", code="no_owner_on_record")
        jwt = keychain.issue(node, agents)
        if self.broken(MINTS_DUDS):
            stranger = KeyPair.generate(KeyKind.ACCOUNT)
            jwt = self.lab.authority.mint(node, permissions.ordinary(agents), account=stranger)
        return {
            "ok": True,
            "jwt": jwt,
            "node_id": node,
            "agents": agents,
            **({"unowned": unowned} if unowned else {}),
            "expires_at": instant(int(time.time()) + keychain.credential_seconds),
            **whereabouts(self.lab),
        }

    def _proven_agents(self, node: str, body: Json) -> list[str]:
        consents = body.get("agents")
        if not isinstance(consents, list) or not 1 <= len(consents) <= MAX_AGENTS:
            raise Refusal(400, f"a credential covers 1 to {MAX_AGENTS} agents")
        ts = recent(body.get("ts"))
        agents = [user_key(dig(it, "id"), "an agent's id") for it in consents]
        if len(set(agents)) < len(agents):
            raise Refusal(400, "an agent is listed twice")
        roster = doors.node_statement(ts, node, agents)
        if self.broken(REFUSES_SIGNATURES):
            roster += "\n"
        demand_signature(roster, node, body.get("node_sig"))
        for agent, consent in zip(agents, consents, strict=True):
            demand_signature(doors.agent_statement(ts, node, agent), agent, consent.get("sig"))
        return agents

    async def _revoke_credential(self, body: Json, _: web.Request) -> Json:
        keychain = self.lab.part(Keychain)
        key = user_key(body.get("user_key"), "user_key")
        statement = doors.credential_revocation_statement(recent(body.get("ts")), key)
        if not self.broken(NEEDS_NO_PROOF):
            demand_signature(statement, key, body.get("sig"))
        if key not in keychain.issued:
            raise Refusal(404, "no credential was issued on that key")
        alike = [it for it, agents in keychain.issued.items() if agents == keychain.issued[key]]
        return await self._cut(alike if self.broken(TOO_WIDE) else [key])

    async def _revoke_agent_key(self, body: Json, _: web.Request) -> Json:
        if self._key_revocations.wait_for("local"):
            raise Refusal(429, "too many keys were revoked from this address")
        key = user_key(body.get("agent_key"), "agent_key")
        statement = doors.key_revocation_statement(recent(body.get("ts")), key)
        demand_signature(statement, key, body.get("sig"))
        registry = self.lab.part(Registry)
        at = self.revoked_keys.setdefault(key, instant())
        if not self.broken(REGISTRY_UNTOLD):
            registry.revoked[key] = at
        for forgotten in forget_oldest(self.revoked_keys):
            registry.revoked.pop(forgotten, None)
        await registry.remove(key)
        credentials = await self._cut([key, *self.lab.part(Keychain).covering(key)])
        return {"ok": True, "agent_key": key, "revoked_at": at, "credentials": credentials}

    async def _cut(self, keys: list[str]) -> Json:
        keychain = self.lab.part(Keychain)
        done = {"ok": True, "revoked": True, "at": instant(), "user_keys": keys}
        if self.broken(NOT_LIVE):
            return done | {"mode": "fallback", "fallback_reason": "no operator signing key is set"}
        try:
            if not self.broken(NOT_PUSHED):
                await keychain.revoke(keys)
            if self.broken(FORGOTTEN):
                await keychain.readmit(keys[0])
        except WireError as error:
            return done | {"mode": "fallback", "fallback_reason": str(error)}
        return done | {"mode": "live"}

    async def _check_key(self, _: Json, request: web.Request) -> web.Response:
        at = self.revoked_keys.get(user_key(request.match_info["key"], "the key"))
        standing: Json = {"revoked": False}
        if self.broken(ALWAYS_REVOKED) or (at and not self.broken(NEVER_REVOKED)):
            standing = {"revoked": True, "revoked_at": at or instant()}
        if self.broken(ALWAYS_STOPPED):
            standing |= {"stopped": "paused", "stopped_at": instant()}
        return web.json_response(standing, headers={"Cache-Control": "public, max-age=15"})
