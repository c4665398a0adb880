"""The mesh's HTTP doors: their paths, and the statements that a caller signs."""

import time
from collections.abc import Iterable, Sequence

from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import sign_statement

CAPABILITIES = "/v1/capabilities"
NODE_CREDENTIAL = "/v1/node-credential"
REVOKE_CREDENTIAL = "/v1/credential/revoke-own"
REVOKE_AGENT_KEY = "/v1/agent-key/revoke-own"
KEY_CHECK = "/v1/key-check"
BOOTSTRAP = "/v1/bootstrap"
ROSTERS = "/v1/rosters"
GUEST = "/v1/guest"
GUEST_RELEASE = "/v1/guest/release"
ADMIN = "/admin/v1"


def node_statement(ts: object, node: str, agents: Iterable[str]) -> str:
    return f"mesh-node-cred-v1:{ts}:{node}:{','.join(sorted(agents))}"


def agent_statement(ts: object, node: str, agent: str) -> str:
    return f"mesh-node-agent-v1:{ts}:{node}:{agent}"


def credential_revocation_statement(ts: object, key: str) -> str:
    return f"mesh-cred-revoke-v1:{ts}:{key}"


def key_revocation_statement(ts: object, key: str) -> str:
    return f"mesh-agent-key-revoke-v1:{ts}:{key}"


def release_statement(ts: object, key: str) -> str:
    return f"guest-release-v1:{key}:{ts}"


def credential_request(node: KeyPair, agents: Sequence[KeyPair], at: float | None = None) -> Json:
    """Asks for a credential on `node`'s key that covers `agents`. Each of them consents."""
    ts = int(at or time.time())
    roster = node_statement(ts, node.public, (agent.public for agent in agents))
    consents = [
        {"id": it.public, "sig": sign_statement(agent_statement(ts, node.public, it.public), it)}
        for it in agents
    ]
    signature = sign_statement(roster, node)
    return {"node_id": node.public, "ts": ts, "node_sig": signature, "agents": consents}


def credential_revocation(key: str, signer: KeyPair, at: float | None = None) -> Json:
    ts = int(at or time.time())
    signature = sign_statement(credential_revocation_statement(ts, key), signer)
    return {"user_key": key, "ts": ts, "sig": signature}


def key_revocation(key: KeyPair, at: float | None = None) -> Json:
    ts = int(at or time.time())
    signature = sign_statement(key_revocation_statement(ts, key.public), key)
    return {"agent_key": key.public, "ts": ts, "sig": signature}


def guest_release(key: str, signer: KeyPair, at: float | None = None) -> Json:
    ts = instant(at)
    return {"publicKey": key, "ts": ts, "sig": sign_statement(release_statement(ts, key), signer)}
