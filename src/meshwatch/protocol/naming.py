"""Personal Agent Naming: handles, the statements that agents sign, and a registrar's answers.

An answer carries a card or a referral, with the registrar's signature beside it. The signature
covers the document's canonical JSON exactly as it was served, with no tag.
"""

import hashlib
import time
from collections.abc import Collection, Sequence
from typing import Literal
from urllib.parse import quote

from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import BadJson, Json, canonical, dig, list_in
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import sign_statement, statement_verifies

Kind = Literal["card", "referral"]

CARD_LINK = "urn:pan:card"
KEYS_PATH = "/api/registrar-key"
RESOLVE_PATH = "/api/resolve"
WEBFINGER_PATH = "/.well-known/webfinger"
MAX_NAME_LENGTH = 64
VALID_SECONDS = 3600
CLOCK_GRACE_SECONDS = 60
FRESH_SECONDS = 900
MAX_DOCUMENT_BYTES = 256 * 1024
DELEGATE_HEADER = "x-delegate-secret"
# Public: upstream's test rig gives it to both of its registrars.
RIG_DELEGATE_SECRET = "testsecret"


def is_handle(text: str) -> bool:
    """Whether `text` can be read as `<name>.<email>`."""
    owner, _, domain = text.partition("@")
    name, _, mailbox = owner.partition(".")
    plain = text.isprintable() and " " not in text and "@" not in domain
    return plain and bool(mailbox and domain) and 0 < len(name) <= MAX_NAME_LENGTH


def handle_of(name: str, email: str) -> str:
    return f"{name}.{email.lower()}"


def folded(handle: str) -> str:
    """The spelling under which handles are matched."""
    return handle.strip().lower()


def anchor_domain(handle: str) -> str:
    return folded(handle).rpartition("@")[2]


def normal_url(url: object) -> str:
    """The spelling under which registrars' addresses are compared."""
    return url.strip().lower().rstrip("/") if isinstance(url, str) else ""


def resolve_url(registrar: str, handle: str) -> str:
    return f"{registrar}{RESOLVE_PATH}?handle={quote(handle, safe='')}"


def webfinger_url(origin: str, handle: str) -> str:
    return f"{origin}{WEBFINGER_PATH}?resource={quote(f'acct:{handle}', safe='')}"


def pair_statement(code: str, agent_id: str) -> str:
    return f"pan-pair-v1:{code.strip().upper()}:{agent_id}"


def checkin_statement(
    ts: int, agent_id: str, kind: str, host: str, platform: str, encryption_key: str
) -> str:
    return "\n".join(["pan-checkin-v3", str(ts), agent_id, kind, host, platform, encryption_key])


def rehome_statement(handle: str, new_registrar: str, timestamp: str) -> str:
    return f"pan-rehome-v1:{handle}:{new_registrar}:{timestamp}"


def rehome_request(handle: str, new_registrar: str, key: KeyPair, at: float | None = None) -> Json:
    """A signed statement, as `rehome-out` takes it. `rehome-in` also needs `old_registrar`."""
    destination, timestamp = normal_url(new_registrar), instant(at)
    return {
        "handle": handle,
        "agent_id": key.public,
        "new_registrar": destination,
        "timestamp": timestamp,
        "signature": sign_statement(rehome_statement(handle, destination, timestamp), key),
    }


def is_fresh(timestamp: object) -> bool:
    moment = parse_instant(timestamp)
    return moment is not None and abs(time.time() - moment) <= FRESH_SECONDS


def key_id(public: str) -> str:
    return hashlib.sha256(public.encode()).hexdigest()[:12]


def key_set(registrar: str, keys: Sequence[str]) -> Json:
    """What a registrar publishes: its current key, then any retired ones."""
    entries = [
        {
            "kid": key_id(key),
            "key": key,
            "status": "retired" if place else "current",
            "use": "pan-card-signing",
        }
        for place, key in enumerate(keys)
    ]
    return {"ok": True, "registrar": registrar, "keys": list(keys), "key_set": entries}


def published_keys(document: Json) -> list[str]:
    """The keys in either form of a key set."""
    listed = [
        *list_in(document.get("keys")),
        *(dig(it, "key") for it in list_in(document.get("key_set"))),
    ]
    return list(dict.fromkeys(key for key in listed if isinstance(key, str)))


def card(
    handle: str, agent_id: str | None, registrar: str, operator: str, at: float | None = None
) -> Json:
    """A card issued at `at`. Without an agent, the handle is only reserved."""
    return {
        "handle": handle,
        "operator": {"name": operator},
        "binding": "agent-key" if agent_id else None,
        "claimed_via": "email",
        "claimed_at": instant(at),
        "endpoints": [{"protocol": "agentmesh", "agent_id": agent_id}] if agent_id else [],
        "registrar": registrar,
        **_validity(at),
    }


def referral(
    handle: str, destination: str, issuer: str, operator: str, at: float | None = None
) -> Json:
    parties = {"handle": handle, "registrar": destination, "from": issuer}
    return {**parties, "operator": operator, **_validity(at)}


def webfinger(handle: str, card_url: str) -> Json:
    link = {"rel": CARD_LINK, "type": "application/json", "href": card_url}
    return {"subject": f"acct:{handle}", "links": [link]}


def card_link(document: Json) -> str | None:
    """Where a WebFinger answer says that the card is."""
    return _first(document, "links", "href", rel=CARD_LINK)


def agent_key(card: Json) -> str | None:
    return _first(card, "endpoints", "agent_id", protocol="agentmesh")


def signed_bytes(document: Json) -> bytes:
    """The exact bytes that `registrar_sig` covers."""
    return canonical(document)


def sign_answer(kind: Kind, document: Json, key: KeyPair) -> Json:
    return {
        "ok": True,
        kind: document,
        "registrar_key": key.public,
        "registrar_kid": key_id(key.public),
        "registrar_sig": sign_statement(signed_bytes(document), key),
    }


def without_signature(answer: Json) -> Json:
    return {name: value for name, value in answer.items() if not name.startswith("registrar_")}


def is_signed(answer: Json) -> bool:
    return bool(answer.get("registrar_sig") and answer.get("registrar_key"))


def signature_verifies(answer: Json, kind: Kind) -> bool:
    """Under the key that the answer itself declares, which proves nothing until it is published."""
    try:
        covered = signed_bytes(answer.get(kind, {}))
    except BadJson:
        return False
    return statement_verifies(covered, answer.get("registrar_key"), answer.get("registrar_sig"))


def flaws(
    answer: Json, kind: Kind, handle: str, issuer: str, keys: Collection[str]
) -> dict[str, str]:
    """Each rule that an answer from `issuer`, which publishes `keys`, breaks, with the reason.

    A document with no expiry, and a card that names no registrar, predate those members and pass.
    """
    document = answer.get(kind)
    if not isinstance(document, dict):
        return {"shape": f"the answer holds no {kind}"}
    found = {}
    if not is_signed(answer):
        found["unsigned"] = f"the {kind} is unsigned"
    else:
        if not signature_verifies(answer, kind):
            found["signature"] = f"the {kind}'s signature does not verify"
        if answer["registrar_key"] not in list(keys):
            found["key"] = f"the {kind}'s signature is by a key that {issuer} does not publish"
    named = document.get("handle")
    if not isinstance(named, str) or folded(named) != folded(handle):
        found["handle"] = f"the {kind} is for another handle"
    speaker = document.get("from") if kind == "referral" else document.get("registrar") or issuer
    if normal_url(speaker) != normal_url(issuer):
        found["issuer"] = f"the {kind} does not name {issuer} as its issuer"
    if (expiry := document.get("expires_at")) is not None:
        moment = parse_instant(expiry)
        if moment is None or moment + CLOCK_GRACE_SECONDS < time.time():
            found["expiry"] = f"the {kind} has expired"
    return found


def _validity(at: float | None) -> Json:
    issued = time.time() if at is None else at
    return {"issued_at": instant(issued), "expires_at": instant(issued + VALID_SECONDS)}


def _first(document: Json, name: str, member: str, **having: str) -> str | None:
    for item in list_in(document.get(name)):
        if all(dig(item, key) == value for key, value in having.items()):
            value = dig(item, member)
            return value if isinstance(value, str) and value else None
    return None
