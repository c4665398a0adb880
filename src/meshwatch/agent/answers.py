"""Reading what comes back for a request. The built-in agent and the console both go by this."""

from collections.abc import Mapping
from enum import StrEnum

from meshwatch.model.text import brief
from meshwatch.protocol import accept, cancel, envelope, frames
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.jsontext import Json, dig


class MessageKind(StrEnum):
    ERROR = "error"
    CHUNK = "chunk"
    ACCEPT = "accept"
    QUEUED = "queued"
    UPDATE = "update"
    ANSWER = "answer"
    # These three are no `respond`, so they answer nothing.
    REQUEST = "request"
    EVENT = "event"
    OTHER = "message"


def kind_of(message: Json) -> MessageKind:
    payload = message.get("payload")
    if message.get("type") != "respond":
        kinds = {"request": MessageKind.REQUEST, "emit": MessageKind.EVENT}
        return kinds.get(str(message.get("type")), MessageKind.OTHER)
    if envelope.is_error(message):
        return MessageKind.ERROR
    result = frames.member(message, "result")
    if dig(payload, "chunk_index") is not None or dig(result, "artifactUpdate") is not None:
        return MessageKind.CHUNK
    if envelope.is_accept(message):
        return MessageKind.ACCEPT
    if accept.is_queued(payload) or accept.is_queued(dig(payload, "output")):
        return MessageKind.QUEUED
    state = objects.state_of(dig(result, "task") or dig(result, "statusUpdate"))
    is_running = state in objects.LIVE or dig(payload, "status") in cancel.LIVE_STATES
    return MessageKind.UPDATE if is_running else MessageKind.ANSWER


def request_id_for(subject: str, message: Json | None, reply_subjects: Mapping[str, str]) -> str:
    """The request that an arrival claims to answer: the one whose reply subject it came on, or
    else the one that it names. Empty if there is none."""
    named = dig(message, "in_reply_to")
    return reply_subjects.get(subject) or (named if isinstance(named, str) else "")


def names_stream(frame: Json, request_id: str, task_id: str | None) -> bool:
    """Each frame of a stream must name both its request and its task (§11.2)."""
    return (frame.get("in_reply_to"), frame.get("task_id")) == (request_id, task_id)


def is_final_chunk(frame: Json) -> bool:
    return dig(frame, "payload", "final") is True


def miscount(final: Json, received: int) -> str | None:
    """How a stream's final chunk disagrees with the number received, which includes that chunk."""
    if (declared := dig(final, "payload", "chunk_count")) == received:
        return None
    return f"declares {brief(declared, 20)} chunks; {received} came"
