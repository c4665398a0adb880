"""Turning a run's messages into a history that is the same from run to run."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from meshwatch.model.result import Message
from meshwatch.protocol import jsontext
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.snapshots.placeholders import VARYING, Names, mask_number
from meshwatch.snapshots.signatures import Verdict, verdicts
from meshwatch.snapshots.traffic import caused
from meshwatch.wire.tap import MAX_BODY

_LONGEST_TEXT = 2000
_HEAD = 200


def mask_text(text: str) -> str:
    """`text` with ids, keys, times, loopback ports and signatures as `<id>`, `<key>` and so on."""
    return VARYING.sub(lambda found: f"<{found.lastgroup}>", text)


def normalise(messages: Sequence[Message], now: float) -> list[Json]:
    """The history of one exchange, in the order in which it was seen. `now` is when it ran."""
    traffic = caused(messages)
    normaliser = _Normaliser(traffic.mentioned, now)
    return [normaliser.entry(message) for message in traffic.messages]


class _Normaliser:
    def __init__(self, mentioned: Mapping[str, int], now: float) -> None:
        self._mentioned = mentioned
        self._now = now
        self._names = Names()

    def entry(self, message: Message) -> Json:
        entry = {
            "link": message.link,
            "direction": message.direction,
            "kind": message.kind,
            "subject": self._names.mask(message.subject),
            "reply": message.reply and self._names.mask(message.reply),
            "status": message.status,
        }
        return {name: it for name, it in entry.items() if it is not None} | self._content(message)

    def _content(self, message: Message) -> Json:
        try:
            body = jsontext.parse(message.body)
        except jsontext.BadJson:
            return self._text(message)
        jetstream = str(dig(body, "type")).startswith("io.nats.jetstream.")
        masked = self._value(body, jetstream)
        # Redaction spoils a signature, so the tap has judged the original.
        if message.verified and dig(masked, "sig") == Verdict.INVALID:
            masked["sig"] = Verdict.VALID
        return {"body": masked}

    def _text(self, message: Message) -> Json:
        if len(message.body) <= _LONGEST_TEXT:
            return {"text": self._names.mask(message.body)} if message.body else {}
        text = mask_text(message.body)
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        clipped = {"bytes": message.size} if message.size > MAX_BODY else {}
        return {"text": self._names.mask(text[:_HEAD]), "sha256": digest, **clipped}

    def _value(self, value: Any, jetstream: bool) -> Any:
        if isinstance(value, Verdict):
            return value
        if isinstance(value, str):
            return self._names.mask(value)
        if isinstance(value, list):
            return [self._value(item, jetstream) for item in value]
        if isinstance(value, dict):
            fixed = _broker_choices(value) if jetstream else {}
            members = self._own_agents(value) | verdicts(value)
            return {
                self._names.mask(name): fixed.get(name) or self._value(members[name], jetstream)
                for name in sorted(members, key=mask_text)
            }
        return mask_number(value, self._now) if isinstance(value, int | float) else value

    def _own_agents(self, members: Json) -> Json:
        """A listing as it would be on an empty mesh, in the order in which we named its agents."""
        listed = members.get("agents")
        if not isinstance(listed, list) or not all(isinstance(dig(it, "id"), str) for it in listed):
            return members
        ours = [it for it in listed if it["id"] in self._mentioned]
        changes: Json = {"agents": sorted(ours, key=lambda it: self._mentioned[it["id"]])}
        if type(members.get("total")) is int:
            changes["total"] = members["total"] - len(listed) + len(ours)
        return members | changes


def _broker_choices(members: Json) -> dict[str, str]:
    """Where JetStream put something: at which position in a stream, and on which brokers."""
    kinds = {"stream_seq": (int, "<position>"), "cluster": (dict, "<placement>")}
    return {name: mask for name, (kind, mask) in kinds.items() if type(members.get(name)) is kind}
