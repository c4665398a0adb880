"""One line of a transcript: a message with its signature verdict, or the console's own words."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from meshwatch.agent.answers import MessageKind, is_final_chunk, kind_of
from meshwatch.model.text import brief, printable, redact
from meshwatch.protocol import envelope, frames
from meshwatch.protocol.diagnosis import diagnose
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.keys import PUBLIC_KEY_PATTERN
from meshwatch.protocol.signature_notes import Note, SignatureState

Direction = Literal["out", "in"]
SUMMARY_CHARS = 400
_SENT = "sent"


class Signature(StrEnum):
    VERIFIED = "verified"
    OTHER_KEY = "other-key"  # good, but not by the agent that was asked
    UNSIGNED = "unsigned"
    INVALID = "invalid"

    @property
    def label(self) -> str:
        return f"{'✓!○✗'[list(Signature).index(self)]} {self}"


class Ending(StrEnum):
    ANSWERED = "answered"
    SENT = "sent"  # and no answer is due
    LISTENING = "listening"
    HEARD = "heard"
    ERROR = "error"  # the answer is one
    BAD_ANSWER = "bad-answer"
    FAILED = "failed"  # it could not be sent, or the connection broke
    NO_ANSWER = "no-answer"
    UNFINISHED = "unfinished"
    CANCELLED = "cancelled"

    @property
    def is_good(self) -> bool:
        return self in (Ending.ANSWERED, Ending.SENT, Ending.LISTENING, Ending.HEARD)

    @property
    def is_red(self) -> bool:
        return self in (Ending.ERROR, Ending.BAD_ANSWER, Ending.FAILED)


@dataclass(frozen=True)
class CallOutcome:
    ending: Ending
    text: str


@dataclass(frozen=True, slots=True)
class TranscriptLine:
    """Without secrets or signatures. All but `body` is also safe to print."""

    at: float
    kind: str
    text: str
    simulated: bool
    direction: Direction | None = None
    subject: str | None = None
    body: str = ""
    signature: Signature | None = None
    why: str | None = None
    """What is wrong with the signature."""
    repeat: bool = False
    ending: Ending | None = None

    @property
    def arrow(self) -> str:
        return {"out": "→", "in": "←", None: "·"}[self.direction]

    @property
    def gist(self) -> str:
        return f"(repeat) {self.text}" if self.repeat else self.text

    def to_json(self) -> Json:
        document: Json = {"at": instant(self.at), "kind": self.kind, "simulated": self.simulated}
        if self.direction is None:
            return (
                document | {"text": self.text} | ({"outcome": self.ending} if self.ending else {})
            )
        message = parse_object(self.body)
        return document | {
            "direction": self.direction,
            "subject": self.subject,
            "signature": self.signature,
            "why": self.why,
            "repeat": self.repeat,
            **({"text": self.body} if message is None else {"envelope": message}),
        }


@dataclass(frozen=True, slots=True)
class RawMessage:
    """A message as it was sent or received. Checking its signature is slow, so that comes later."""

    at: float
    direction: Direction
    subject: str
    data: bytes
    dialect: Dialect
    simulated: bool
    signer: str | None = None
    """The key that must have signed it, if one is expected."""
    repeat: bool = False

    def to_line(self, *, skip_diagnosis: bool) -> TranscriptLine:
        message = parse_object(self.data)
        subject = brief(self.subject, 500)
        kind, signature, why, text = "data", None, None, ""
        if message is not None and ("from" in message or "sig" in message):
            kind = _SENT if self.direction == "out" else kind_of(message)
            signature, why = self._verdict(message, skip_diagnosis)
            text = _summary(kind, subject, message)
            if "from" in message and signature is not Signature.UNSIGNED:
                bad = signature is Signature.INVALID
                message["sig"] = str(Note(SignatureState.of(not bad), (why or "") * bad))
        # Encoded again, so that no JSON escape hides a secret from the redaction.
        plain = self.data if message is None else encode(message)
        body = redact(plain.decode(errors="replace"))
        return TranscriptLine(
            at=self.at,
            kind=kind,
            text=text or f"{subject} {printable(body, SUMMARY_CHARS)}",
            simulated=self.simulated,
            direction=self.direction,
            subject=subject,
            body=body,
            signature=signature,
            why=why,
            repeat=self.repeat,
        )

    def _verdict(self, message: Json, skip_diagnosis: bool) -> tuple[Signature, str | None]:
        if message.get("sig") in (None, ""):
            return Signature.UNSIGNED, None
        if not envelope.verifies(message, self.dialect):
            if skip_diagnosis:
                return Signature.INVALID, "Too much is arriving to look for the cause."
            return Signature.INVALID, brief(diagnose(self.data, self.dialect).reason, 600)
        if self.signer not in (None, message["from"]):
            return Signature.OTHER_KEY, f"Signed by {message['from']}, not by the agent asked."
        return Signature.VERIFIED, None


def _summary(kind: str, subject: str, message: Json) -> str:
    payload: Any = message.get("payload")
    if kind is MessageKind.ERROR:
        error = message["error"]
        code, said = dig(error, "code"), dig(error, "message")
        return f"{brief(code, 80)}: {_short(said)}" if code and said else _short(error)
    if told := frames.summary(message) if frames.member(message) is not None else None:
        flaw = frames.flaw(message)
        place = f"{abridged(subject)} " if kind in (_SENT, MessageKind.REQUEST) else ""
        content = frames.member(message, "params") or frames.member(message, "result")
        malformed = f" (malformed: {brief(flaw, 200)})" if flaw else ""
        return f"{place}{brief(told, 200)}{malformed} {_short(content or {})}"
    if kind is MessageKind.CHUNK and dig(payload, "chunk_index") is not None:
        index = brief(payload["chunk_index"], 20)
        last = " (last)" if is_final_chunk(message) else ""
        return f"#{index}{last} {_short(encode(payload.get('data')).decode())}"
    if kind in (_SENT, MessageKind.EVENT, MessageKind.REQUEST, MessageKind.OTHER):
        return f"{abridged(subject)} {_short(payload)}"
    return _short(payload)


def abridged(subject: str) -> str:
    """`subject` with each key cut to its beginning."""
    return re.sub(PUBLIC_KEY_PATTERN, lambda key: f"{key[0][:8]}…", subject)


def _short(value: Any) -> str:
    return brief(value, SUMMARY_CHARS)
