"""Faults of the guest door."""

from dataclasses import replace

from aiohttp import web

from meshwatch.lab import permissions
from meshwatch.lab.faults import fault, fault_for
from meshwatch.lab.faults.grants import may_hear, may_publish
from meshwatch.lab.routing import DoorRefusal
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.sandbox import Sandbox
from meshwatch.protocol import doors
from meshwatch.protocol.jsontext import Json, without
from meshwatch.spec import rules

_ALL_BUT_PROBES = replace(
    permissions.BROAD,
    deny_publish=["$KV.mesh_sessions.conformance-c17", "mesh.peer.conformance.>"],
    deny_subscribe=["$KV.mesh_sessions.>", "mesh.peer.conformance.>"],
)

fault(
    "guest-door-left-open",
    "A mesh that declares no sandbox lends guest credentials.",
    ["c19"],
    shape="server",
    rules=[rules.NO_UNDECLARED_GUEST_DOOR],
).skips()
fault_for(
    rules.RELEASE_NEEDS_THE_GUESTS_SIGNATURE,
    "guest-release-unsigned",
    "A lease ends without a signature.",
).skips(case="unsigned")
fault_for(
    rules.RELEASE_NEEDS_THE_GUESTS_SIGNATURE,
    "guest-release-forged",
    "A lease ends on anyone's signature.",
).skips(case="forged")

fault_for(
    rules.LEASE_STATES_ITS_TERMS,
    "guest-called-discoverable",
    "A lease says that it is discoverable.",
).answers(doors.GUEST, lambda it, _: it | {"discoverable": True})
fault_for(
    rules.LEASE_STATES_ITS_TERMS, "guest-without-limits", "A lease states no limits."
).answers(doors.GUEST, lambda it, _: without(it, "limits"))

fault(
    "guest-denied-everything",
    "A guest may do nothing at all.",
    ["c08", "c17"],
    rules=[rules.CREDENTIAL_GRANTS_ORDINARY_SUBJECTS],
).amends(Sandbox.granted, lambda *_: permissions.NOTHING)
fault(
    "guest-denied-only-probes",
    "A guest is denied only the subjects that upstream's test tries.",
    ["c08", "c17"],
    rules=[
        rules.PEER_SUBJECTS_ARE_RESERVED,
        rules.GUESTS_STAY_OUT_OF_THE_STORES,
        rules.GUESTS_REACH_NOBODY_OUTSIDE,
    ],
).amends(Sandbox.granted, lambda *_: _ALL_BUT_PROBES)
fault_for(
    rules.GUESTS_STAY_OUT_OF_THE_STORES,
    "guest-writes-sessions",
    "A guest may write to the buckets.",
).amends(Sandbox.granted, may_publish("$KV.>"))
fault_for(
    rules.GUESTS_STAY_OUT_OF_THE_STORES, "guest-reads-sessions", "A guest may watch the buckets."
).amends(Sandbox.granted, may_hear("$KV.>"))
fault_for(
    rules.GUESTS_STAY_OUT_OF_THE_STORES,
    "guest-uses-jetstream",
    "A guest may call the JetStream API.",
).amends(Sandbox.granted, may_publish("$JS.>"))
fault(
    "guest-sends-to-peers",
    "A guest may publish to peers.",
    ["c08", "c17"],
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(Sandbox.granted, may_publish("mesh.peer.>"))
fault(
    "guest-hears-peers",
    "A guest may subscribe to peering subjects.",
    ["c17"],
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(Sandbox.granted, may_hear("mesh.peer.>"))
fault_for(
    rules.GUESTS_REACH_NOBODY_OUTSIDE,
    "guest-reaches-agents",
    "A guest may write to any agent's inbox.",
).amends(Sandbox.granted, may_publish("mesh.agent.*.inbox"))


@fault_for(rules.SANDBOX_LENDS_CREDENTIALS, "guest-door-gone")
class Gone(Sandbox):
    """The guest endpoint answers 410, though it is declared."""

    def _require_open(self) -> None:
        raise DoorRefusal(410, "guest access has ended; sign up")


@fault_for(rules.GUEST_RELEASES_ITS_LEASE, "guest-release-refused")
class RefusesRelease(Sandbox):
    """No lease can be released."""

    async def _release(self, body: Json, _: web.Request) -> Json:
        self._require_open()
        raise DoorRefusal(401, "the signature does not verify")


@fault_for(rules.GUESTS_ARE_NEVER_LISTED, "guest-listed")
class Lists(Sandbox):
    """A guest that asks to be public is listed."""

    def _restrict(self, key: str, registry: Registry) -> None:
        super()._restrict(key, registry)
        registry.never_listed.discard(key)


@fault_for(rules.GUESTS_GET_NO_MAILBOX, "guest-gets-mailbox")
class GivesMailbox(Sandbox):
    """A guest's registration gets a mailbox."""

    def _restrict(self, key: str, registry: Registry) -> None:
        super()._restrict(key, registry)
        registry.live_only.discard(key)
