"""The signed strings are spelled out, since the lab and the checks share the code for them."""

import base64

from meshwatch.protocol import doors, dossier, signing, subjects
from meshwatch.protocol.keys import KeyPair, verify

NODE, FIRST, SECOND = (KeyPair(bytes([n]) * 32) for n in (1, 2, 3))


def signs(key, statement, signature):
    return verify(key.public, statement.encode(), base64.b64decode(signature, validate=True))


def test_credential_request_signs_the_sorted_roster_and_each_consent():
    low, high = sorted((FIRST, SECOND), key=lambda key: key.public)
    body = doors.credential_request(NODE, [high, low])
    head = f"{body['ts']}:{NODE.public}"
    assert isinstance(body["ts"], int)
    assert signs(NODE, f"mesh-node-cred-v1:{head}:{low.public},{high.public}", body["node_sig"])
    for agent, consent in zip((high, low), body["agents"], strict=True):
        assert consent["id"] == agent.public
        assert signs(agent, f"mesh-node-agent-v1:{head}:{agent.public}", consent["sig"])


def test_revocations_put_the_time_first_and_a_release_puts_it_last():
    key = NODE.public
    body = doors.credential_revocation(key, NODE)
    assert signs(NODE, f"mesh-cred-revoke-v1:{body['ts']}:{body['user_key']}", body["sig"])
    body = doors.key_revocation(NODE)
    assert signs(NODE, f"mesh-agent-key-revoke-v1:{body['ts']}:{body['agent_key']}", body["sig"])
    body = doors.guest_release(key, NODE)
    assert signs(NODE, f"guest-release-v1:{body['publicKey']}:{body['ts']}", body["sig"])


def test_routes_are_the_servers():
    assert {name: it for name, it in vars(doors).items() if name.isupper()} == {
        "CAPABILITIES": "/v1/capabilities",
        "NODE_CREDENTIAL": "/v1/node-credential",
        "REVOKE_CREDENTIAL": "/v1/credential/revoke-own",
        "REVOKE_AGENT_KEY": "/v1/agent-key/revoke-own",
        "KEY_CHECK": "/v1/key-check",
        "BOOTSTRAP": "/v1/bootstrap",
        "ROSTERS": "/v1/rosters",
        "GUEST": "/v1/guest",
        "GUEST_RELEASE": "/v1/guest/release",
        "ADMIN": "/admin/v1",
    }


def test_subjects_and_tags_of_admission_rooms_and_peering_are_the_specifications():
    assert (subjects.GUARD, subjects.UNGUARD) == ("mesh.admission.guard", "mesh.admission.unguard")
    assert subjects.guarded_inbox("K") == "mesh.agent.K.inbox.guarded"
    assert subjects.rooms("admit") == "mesh.rooms.admit"
    assert subjects.board("claim") == "mesh.board.claim"
    assert subjects.controlled_room("R") == "mesh.aclroom.R"
    assert subjects.open_room("R") == "mesh.event.room.R"
    assert subjects.PEER_PREFIX == "mesh.peer."
    assert dossier.DOSSIER_TAG == "agentmesh-room-dossier-v1\n"
    assert signing.ROOM_TAG == "agentmesh-room-descriptor-v1\n"
    assert signing.ROSTER_TAG == "agentmesh-admission-roster-v1\n"
