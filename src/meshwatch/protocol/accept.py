"""The accept signal, and the queued acknowledgement that it must not be taken for (§6.4a)."""

from typing import Any

from meshwatch.protocol import envelope
from meshwatch.protocol.dialect import V0_3, Dialect
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.inbound import Refusal
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair


def accept(request: Json, key: KeyPair, dialect: Dialect = V0_3) -> Json:
    """Says that `request` was admitted and that its handler is about to run."""
    return envelope.answer(request, key, dialect, payload=dialect.accept_payload())


def first_reply(
    request: Json,
    key: KeyPair,
    dialect: Dialect = V0_3,
    *,
    refusal: Refusal | ProtocolError | None = None,
    mailbox: bool = False,
) -> Json | None:
    """What a receiver sends before any work, given its gate's or its budget's verdict: a refusal
    instead of an accept, and no accept for mail, whose sender has stopped waiting."""
    if refusal is None:
        return None if mailbox else accept(request, key, dialect)
    error = refusal.error
    return envelope.answer(request, key, dialect, error=error) if error else None


def is_queued(payload: Any) -> bool:
    """Whether a node says that it holds the request for later, which is not admission."""
    inbox_id = dig(payload, "inbox_id")
    return dig(payload, "queued") is True and isinstance(inbox_id, str) and inbox_id != ""
