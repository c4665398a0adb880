"""The signed strings are spelled out, since the lab and the checks share the code for them."""

import base64

from meshwatch.protocol import doors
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
