"""One agent acting from many places (§4.11): delegations, approvals, and a place's envelopes."""

import hashlib
from collections.abc import Container

from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, canonical, dig
from meshwatch.protocol.signing import ENVELOPE_TAG, document_verifies

DELEGATION_TAG = "agentmesh-delegation-v1\n"
APPROVAL_TAG = "agentmesh-approval-v1\n"
PLACE_REQUEST_TAG = "agentmesh-place-request-v1\n"


def act_digest(act: object) -> str:
    return hashlib.sha256(canonical(act)).hexdigest()


def refusal_of(
    envelope: Json, now: float, revoked: Container[object] = (), commits_to: object = None
) -> str | None:
    """Why an envelope that a place signed itself is refused, if it is. `commits_to` is the act,
    where it binds the owner and so needs an approval."""
    agent, delegation = envelope.get("from"), dig(envelope, "meta", "delegation")
    place = dig(delegation, "place", "key")
    if not _is_by(agent, delegation, DELEGATION_TAG):
        return "delegation_invalid"
    if not _is_in_force(delegation, "issued_at", now):
        return "delegation_expired"
    if not document_verifies(envelope, place, ENVELOPE_TAG):
        return "delegation_invalid"
    if agent in revoked or place in revoked:
        return "delegation_revoked"
    if not isinstance(scopes := delegation.get("scopes"), list) or "everyday" not in scopes:
        return "delegation_scope"
    approval = dig(envelope, "meta", "approval")
    approved = commits_to is None or (
        _is_by(agent, approval, APPROVAL_TAG)
        and _is_in_force(approval, "approved_at", now)
        and approval.get("delegation") == delegation.get("id")
        and dig(approval, "act", "digest") == act_digest(commits_to)
    )
    return None if approved else "approval_required"


def _is_by(agent: object, document: object, tag: str) -> bool:
    if not isinstance(document, dict) or document.get("agent") != agent:
        return False
    return document_verifies(document, agent, tag)


def _is_in_force(document: Json, start: str, now: float) -> bool:
    begins, ends = (parse_instant(document.get(it)) for it in (start, "expires_at"))
    return begins is not None and ends is not None and begins <= now < ends
