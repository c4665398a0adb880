"""A message as the user has typed it, and the presets that it starts from."""

import json
from copy import deepcopy
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from meshwatch.model.errors import InputError
from meshwatch.model.result import Message
from meshwatch.model.text import printable
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object, without

OWN_KEY = "me"
"""As an address: the console's own key."""


class Field(StrEnum):
    ADDRESS = "address"
    REFERENCE = "reference"
    BODY = "body"
    SWITCHES = "switches"
    WAIT = "wait"
    SCRIPT = "script"


class BadDraft(InputError):
    """A message that is refused before anything is sent."""

    def __init__(self, field: Field, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Preset:
    """What each field means. One that is None is not used."""

    address: str | None = None
    reference: str | None = None
    body: str | None = None
    example: Any = None


AGENT = "agent"
_ECHO = {"offering": "echo", "input": {"text": "hello"}}
PRESETS = {
    "register": Preset(
        body="manifest",
        example={"name": "meshwatch-console", "visibility": "unlisted", "capabilities": []},
    ),
    "discover": Preset(body="query", example={"limit": 10}),
    "request": Preset(AGENT, body="payload", example=_ECHO),
    "stream": Preset(AGENT, body="payload", example=_ECHO | {"config": {"sign_chunks": True}}),
    "respond": Preset(AGENT, "request id", "payload", {"status": "completed", "output": {}}),
    "emit": Preset("topic", body="data", example={"text": "hello"}),
    "subscribe": Preset("subject"),
    "describe": Preset(AGENT),
    "cancel": Preset(AGENT, "task id", "reason", {"reason": "user_requested"}),
    "custom": Preset("subject", body="envelope", example={"type": "discover", "payload": {}}),
    "a2a": Preset(AGENT, body="operation", example={"method": "ListTasks", "params": {}}),
}
_USUAL_ADDRESSES = {
    "emit": "meshwatch.probe",
    "subscribe": subjects.event("meshwatch", ">"),
    "custom": subjects.DISCOVER,
}
_SENDERS_MEMBERS = ("id", "ts", "from", "trace", "sig")
_AGENTS_MEMBERS = ("id", "endpoint", "endpoints", "node", "owner", "owner_attestation", "trust")


@dataclass(frozen=True)
class Draft:
    preset: str
    address: str = ""
    reference: str = ""
    body: str = ""
    unsigned: bool = False
    altered: bool = False
    twice: bool = False
    wait: float | None = None
    """Seconds to wait in silence, or to stay subscribed. Without it a call has the target's
    patience, and a subscription stands until it is stopped."""
    wire: str | None = None
    """`0.3` or `0.4`, for a call to an agent. By default 0.4 where the mesh takes no other."""

    @classmethod
    def example(cls, preset: str, agent: str = "") -> "Draft":
        """Where a preset starts. `agent` is whom to address, if it addresses anyone."""
        shape = PRESETS[preset]
        address = agent if shape.address == AGENT else _USUAL_ADDRESSES.get(preset, "")
        return cls(preset, address, body=_editable(shape.example) if shape.body else "")

    @classmethod
    def captured(cls, subject: str, original: Json) -> "Draft":
        """The same message, without the members that belong to its first sender and time."""
        kept = without(original, *_SENDERS_MEMBERS)
        payload = kept.get("payload")
        if registers(subject) and isinstance(payload, dict) and "name" in payload:
            return cls("register", body=_editable(without(payload, *_AGENTS_MEMBERS)))
        if subject == subjects.DEREGISTER and isinstance(payload, dict):
            kept["payload"] = without(payload, "agent_id")
        if subject == subjects.rooms("provision") and isinstance(dig(payload, "descriptor"), dict):
            room = without(kept["payload"]["descriptor"], "creator", "sig")
            kept["payload"] = kept["payload"] | {"descriptor": room}
        if dig(payload, "config", "stream") is True:
            kept["task_id"] = envelope.new_id()
        if isinstance(said := dig(payload, "a2a", "params", "message"), dict):
            kept = deepcopy(kept)
            kept["payload"]["a2a"]["params"]["message"] = said | {"messageId": envelope.new_id()}
        return cls("custom", subject, body=_editable(kept))

    @classmethod
    def from_message(cls, message: Message) -> "Draft":
        original = parse_object(message.body) if message.kind == "nats" else None
        if original is None or "type" not in original:
            raise BadDraft(Field.BODY, "that message is not a whole envelope, so it was not loaded")
        return cls.captured(message.subject, original)


def registers(subject: str) -> bool:
    return subject == subjects.REGISTER or subject.startswith(f"{subjects.REGISTER}.")


def _editable(value: Any) -> str:
    """Indented JSON, with any character that a terminal would act on as its escape."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return printable(text, lines=True)
