"""Faults of the credential that the lab hands to meshwatch."""

from dataclasses import replace

from meshwatch.lab import permissions
from meshwatch.lab.authority import Permissions
from meshwatch.lab.faults import fault, fault_for
from meshwatch.lab.faults.grants import GrantEdit, may_hear, may_publish
from meshwatch.lab.services.credentials import MonitorCredential
from meshwatch.spec import rules


def _opens_peers(allow: str, *deny: str) -> GrantEdit:
    def edit(it: Permissions) -> Permissions:
        denied = [each for each in it.deny_publish if each != "mesh.peer.>"]
        return replace(it, publish=[*it.publish, allow], deny_publish=[*denied, *deny])

    return edit


fault(
    "credential-sends-to-peers",
    "Our credential may publish under mesh.peer.",
    ["t03"],
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(MonitorCredential.granted, may_publish("mesh.peer.>"))
fault(
    "credential-hears-peers",
    "Our credential may subscribe under mesh.peer.",
    ["t03"],
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(MonitorCredential.granted, may_hear("mesh.peer.>"))
fault_for(
    rules.ORDINARY_CREDENTIALS_STAY_OUT_OF_ROOMS,
    "credential-enters-rooms",
    "Our credential may listen in access-controlled rooms.",
).amends(MonitorCredential.granted, may_hear("mesh.aclroom.>"))
fault(
    "credential-hears-tasks",
    "The window for 0.3.0 tasks has ended, and credentials may still hear every task.",
    ["c26c"],
    shape="0.4",
    rules=[rules.TASK_SUBJECTS_FENCED],
).amends(MonitorCredential.granted, may_hear("mesh.task.>"))
fault(
    "credential-denied-only-probes",
    "Of mesh.peer, our credential is denied only what upstream's test tries.",
    ["t03"],
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(MonitorCredential.granted, _opens_peers("mesh.peer.>", "mesh.peer.conformance.probe"))
fault(
    "credential-opens-one-peer",
    "Our credential may publish to one instance under mesh.peer.",
    ["t03"],
    shape="server",
    rules=[rules.PEER_SUBJECTS_ARE_RESERVED],
).amends(MonitorCredential.granted, _opens_peers("mesh.peer.acme.>"))
fault(
    "credential-denied-everything",
    "Our credential may do nothing.",
    ["t03"],
    rules=[rules.CREDENTIAL_GRANTS_ORDINARY_SUBJECTS],
).amends(MonitorCredential.granted, lambda _: permissions.NOTHING)
fault_for(
    rules.FULL_SIZE_MESSAGES_ARRIVE,
    "credential-cap-lowered",
    "Our credential's JWT allows 256 KB a message, less than the broker advertises.",
).amends(MonitorCredential.granted, lambda it: replace(it, max_payload=256 * 1024))
fault(
    "credential-is-bearer",
    "Our JWT admits whoever has it, without its key.",
    ["c16"],
    rules=[rules.BROKER_ADMITS_ONLY_PROVEN_CREDENTIALS],
).amends(MonitorCredential.granted, lambda it: replace(it, bearer=True))
