"""The note that a record keeps in place of a signature: whether it verified, and if not, why."""

import re
from enum import StrEnum
from typing import NamedTuple

from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.manifest import key_claim_verifies
from meshwatch.protocol.signing import (
    ENVELOPE_TAG,
    NO_TAG,
    ROOM_TAG,
    VOUCH_TAG,
    document_verifies,
)

NOTE_PATTERN = r"<redacted signature(?:: (valid|valid, untagged|invalid)(?:\. ([^<>\"\\]*))?)?>"
# The member that names the signer, in an envelope, a vouch, a room and an attestation.
_SIGNERS = {"from": ENVELOPE_TAG, "node": VOUCH_TAG, "creator": ROOM_TAG, "issuer": NO_TAG}


class SignatureState(StrEnum):
    VALID = "valid"
    UNTAGGED = "valid, untagged"
    INVALID = "invalid"

    @classmethod
    def of(cls, verifies: bool) -> "SignatureState":
        return cls.VALID if verifies else cls.INVALID


class Note(NamedTuple):
    state: SignatureState | None
    """None if it was not judged, as its signer or what it covers is not known."""
    why: str = ""

    @classmethod
    def read(cls, signature: object) -> "Note | None":
        found = re.fullmatch(NOTE_PATTERN, signature) if isinstance(signature, str) else None
        return (
            cls(SignatureState(found[1]) if found[1] else None, found[2] or "") if found else None
        )

    def __str__(self) -> str:
        """It needs no escape in a JSON string."""
        why = re.sub(r'[<>"\\]|[^ -~]', "?", self.why)
        return f"<redacted signature{f': {self.state}' * bool(self.state)}{f'. {why}' * bool(why)}>"


def verdicts(document: Json) -> dict[tuple[str, ...], SignatureState]:
    """Whether each signature of `document` that has a known signer verifies, by its path."""
    found: dict[tuple[str, ...], SignatureState] = {}
    if document.keys().isdisjoint(("sig", "registrar_sig", "trust")):
        return found
    signer = next((name for name in _SIGNERS if name in document), None)
    if signer and _is_text(document.get("sig")):
        found["sig",] = _document_verdict(document, document[signer], _SIGNERS[signer])
    if _is_text(document.get("registrar_sig")):
        kind: naming.Kind = "card" if document.get("card") else "referral"
        found["registrar_sig",] = SignatureState.of(naming.signature_verifies(document, kind))
    if _is_text(dig(document, "trust", "signature")):
        found["trust", "signature"] = SignatureState.of(key_claim_verifies(document))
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
