"""An operator's portable statement about a node (§9.7). Whom to trust is the reader's choice."""

import time

from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import NO_TAG, document_verifies, sign_document

TYPE = "agentmesh-trust-attestation-v1"


def attest(
    issuer: KeyPair, subject: str, claims: Json, seconds: float, at: float | None = None
) -> Json:
    """Its `type` does the work of a signing tag, so it is signed with none."""
    issued = time.time() if at is None else at
    statement = {
        "type": TYPE,
        "issuer": issuer.public,
        "subject": subject,
        "claims": claims,
        "issued_at": instant(issued),
        "expires_at": instant(issued + seconds),
    }
    return sign_document(statement, issuer, NO_TAG)


def flaw(attestation: Json, subject: str, now: float | None = None) -> str | None:
    """Why it must not be believed about `subject`, or None if it holds."""
    if attestation.get("type") != TYPE:
        return "unknown type"
    if not document_verifies(attestation, attestation.get("issuer"), NO_TAG):
        return "bad signature"
    if attestation.get("subject") != subject:
        return "another subject"
    expiry = parse_instant(attestation.get("expires_at"))
    if expiry is None or expiry <= (time.time() if now is None else now):
        return "expired"
    return None
