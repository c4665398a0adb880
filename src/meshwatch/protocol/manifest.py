"""Manifests (§8) and the vouch that a node gives an agent (§4.4)."""

import time
from collections.abc import Iterable
from typing import Any

from meshwatch.protocol import subjects
from meshwatch.protocol.dialect import V0_3, Dialect
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import NO_TAG, VOUCH_TAG, document_verifies, sign_document

# The registry drops an agent whose vouch lapses, so a short one bounds what a crash leaves.
VOUCH_SECONDS = 3600


def vouch(node: KeyPair, agent: str, seconds: float = VOUCH_SECONDS) -> Json:
    now = time.time()
    attestation = {
        "node": node.public,
        "agent": agent,
        "issued_at": instant(now),
        "expires_at": instant(now + seconds),
    }
    return sign_document(attestation, node, VOUCH_TAG)


def vouch_verifies(attestation: Json, dialect: Dialect = V0_3) -> bool:
    tags = (VOUCH_TAG, NO_TAG) if dialect.tolerates_untagged else (VOUCH_TAG,)
    return any(document_verifies(attestation, attestation.get("node"), tag) for tag in tags)


def manifest(
    agent: str,
    node: KeyPair,
    name: str,
    dialect: Dialect = V0_3,
    *,
    offerings: Iterable[str] = (),
    visibility: str = "unlisted",
    **members: Any,
) -> Json:
    """A complete manifest. Visibility is always stated, since meshes differ in the default."""
    return {
        "id": agent,
        "name": name,
        "description": "A short-lived meshwatch test agent.",
        "version": "1.0.0",
        "protocol_version": dialect.version,
        "endpoint": subjects.inbox(agent),
        "capabilities": [],
        dialect.offerings: [{"id": it, "name": it, "description": it} for it in offerings],
        "visibility": visibility,
        "node": {"id": node.public, "attestation": vouch(node, agent)},
        **members,
    }
