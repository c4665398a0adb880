"""Whether the signatures in a document verify, which a history keeps in place of their bytes."""

from enum import StrEnum

from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.manifest import key_claim_verifies
from meshwatch.protocol.signing import (
    ENVELOPE_TAG,
    NO_TAG,
    ROOM_TAG,
    VOUCH_TAG,
    document_verifies,
)


class SignatureState(StrEnum):
    VALID = "<sig valid>"
    UNTAGGED = "<sig valid, untagged>"
    INVALID = "<sig invalid>"

    @classmethod
    def of(cls, verifies: bool) -> "SignatureState":
        return cls.VALID if verifies else cls.INVALID


# The member that names the signer, in an envelope, a vouch, a room and an attestation.
_SIGNERS = {"from": ENVELOPE_TAG, "node": VOUCH_TAG, "creator": ROOM_TAG, "issuer": NO_TAG}


def verdicts(document: Json) -> Json:
    """The members of `document` that are signatures with a known signer, each as its verdict."""
    found: Json = {}
    signer = next((name for name in _SIGNERS if name in document), None)
    if signer and _is_text(document.get("sig")):
        found["sig"] = _document_verdict(document, document[signer], _SIGNERS[signer])
    if _is_text(document.get("registrar_sig")):
        kind: naming.Kind = "card" if document.get("card") else "referral"
        found["registrar_sig"] = SignatureState.of(naming.signature_verifies(document, kind))
    trust = document.get("trust")
    if isinstance(trust, dict) and _is_text(trust.get("signature")):
        found["trust"] = trust | {"signature": SignatureState.of(key_claim_verifies(document))}
    return found


def _is_text(signature: object) -> bool:
    return isinstance(signature, str) and bool(signature)


def _document_verdict(document: Json, signer: object, tag: str) -> SignatureState:
    if document_verifies(document, signer, tag):
        return SignatureState.VALID
    return (
        SignatureState.UNTAGGED
        if document_verifies(document, signer, NO_TAG)
        else SignatureState.INVALID
    )
