"""The protocol's two signature forms.

A document (envelope, vouch, room descriptor) is signed over a tag and its canonical JSON, in
unpadded base64url. A statement (pairing, re-homing, the HTTP doors) is signed as it stands, in
padded standard base64. An admission roster is a document with a statement's base64.
"""

import base64
import re

from meshwatch.protocol.jsontext import BadJson, Json, canonical, without
from meshwatch.protocol.keys import KeyPair, verify

ENVELOPE_TAG = "agentmesh-envelope-v1\n"
VOUCH_TAG = "agentmesh-vouch-v1\n"
ROOM_TAG = "agentmesh-room-descriptor-v1\n"
ROSTER_TAG = "agentmesh-admission-roster-v1\n"
ALLOWANCE_TAG = "agentmesh-allowance-v1\n"
NO_TAG = ""


def to_base64url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def from_base64url(text: object) -> bytes:
    if not isinstance(text, str) or not re.fullmatch(r"[A-Za-z0-9_-]*", text):
        raise ValueError("not unpadded base64url")
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def unsigned(document: Json) -> Json:
    return without(document, "sig")


def signed_bytes(document: Json, tag: str) -> bytes:
    """The exact bytes that a document's `sig` covers."""
    return tag.encode() + canonical(unsigned(document))


def sign_document(document: Json, key: KeyPair, tag: str) -> Json:
    return {**document, "sig": to_base64url(key.sign(signed_bytes(document, tag)))}


def document_verifies(document: Json, signer: object, tag: str) -> bool:
    try:
        return verify(signer, signed_bytes(document, tag), from_base64url(document.get("sig")))
    except (BadJson, ValueError):
        return False


def sign_statement(statement: str | bytes, key: KeyPair) -> str:
    raw = statement.encode() if isinstance(statement, str) else statement
    return base64.b64encode(key.sign(raw)).decode()


def statement_verifies(statement: str | bytes, signer: object, signature: object) -> bool:
    if not isinstance(signature, str):
        return False
    try:
        raw = statement.encode() if isinstance(statement, str) else statement
        return verify(signer, raw, base64.b64decode(signature, validate=True))
    except ValueError:
        return False


def sign_roster(roster: Json, owner: KeyPair) -> Json:
    return {**roster, "sig": sign_statement(signed_bytes(roster, ROSTER_TAG), owner)}


def roster_verifies(roster: Json) -> bool:
    try:
        covered = signed_bytes(roster, ROSTER_TAG)
    except BadJson:
        return False
    return statement_verifies(covered, roster.get("owner_key"), roster.get("sig"))
