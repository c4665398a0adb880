"""Turning a run's messages into a history that is the same from run to run.

These rules are the same for every check, and there are no others.

<id 1>
    A UUID; 12, 16, 24, 32, 40 or 64 hex digits; a check's unique name; an artifact's reference;
    the random part of a reply subject; the end of a JetStream acknowledgement subject.
<key 1>, <port 1>
    A public key, also in lower case or cut short with `…`; a loopback port.
<time>
    An RFC 3339 time from the year 2000 on.
<time in s>, or ms, us, ns
    A count since 1970 within two years of the run, unless it is a multiple of 10⁸ seconds.
<sig valid>, <sig valid, untagged>, <sig invalid>
    The signature of an envelope, vouch, key claim, room, attestation, card or referral. Any other
    signature is <sig>.
<position>, <placement>
    `stream_seq` and `cluster` in JetStream's own answers.
<duration>, <settled later>
    A task's `duration_ms` and `task_ms`; its `origin` and `canceled_by`, which the task manager
    adds in its own time.

A body of over 2,000 characters that is not JSON becomes its start and a SHA-256. Equal ids, keys
and ports get equal numbers, so a reply to the wrong request or from another key differs. Secrets
are <redacted> before a snapshot sees them. The order of JSON members is free.

- Polls keep their last question and answer. Heartbeats that only keep a node online during a wait
  are left out. A check polls with `ctx.eventually`, or by hand with `tap.look()` and
  `tap.set_aside()`.
- Listings (`agents`) keep the agents that the check itself named, and `total` loses the others.
- A task's record loses `overdue` and `overdue_at`. The task manager sets them on a timer of its
  own, which may fall before a read or after it.
- Strangers' traffic is left out, with our agents' answers to it: an envelope from a key that has
  no part in the exchange, carrying none of the check's ids.
- Order counts among the messages of one connection that have the same direction and sender and
  answer the same request, or none. A stream's chunks, a task's updates and HTTP calls keep their
  order. Two connections, two senders and the answers to two requests may interleave in any way.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from meshwatch.model.result import Message
from meshwatch.protocol import jsontext
from meshwatch.protocol.budget import is_count
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.signature_notes import Note, SignatureState, verdicts
from meshwatch.snapshots.placeholders import VARYING, Names, mask_number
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
        return {"body": self._value(body, jetstream)}

    def _text(self, message: Message) -> Json:
        if len(message.body) <= _LONGEST_TEXT:
            return {"text": self._names.mask(message.body)} if message.body else {}
        text = mask_text(message.body)
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        clipped = {"bytes": message.size} if message.size > MAX_BODY else {}
        return {"text": self._names.mask(text[:_HEAD]), "sha256": digest, **clipped}

    def _value(self, value: Any, jetstream: bool) -> Any:
        if isinstance(value, SignatureState):
            return f"<sig {value}>"
        if isinstance(value, str):
            return self._names.mask(value)
        if isinstance(value, list):
            return [self._value(item, jetstream) for item in value]
        if isinstance(value, dict):
            fixed = _broker_choices(value) if jetstream else _task_timings(value)
            members = self._own_agents(value) | _signatures(value)
            if _is_task(value):
                members = jsontext.without(members, "overdue", "overdue_at")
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


def _signatures(members: Json) -> Json:
    """The members that hold a signature with a known signer, with its verdict in its place."""
    found: Json = {}
    for (name, *inner), state in verdicts(members).items():
        note = Note.read(dig(members, name, *inner))
        verdict = (note and note.state) or state
        found[name] = members[name] | {inner[0]: verdict} if inner else verdict
    return found


def _is_task(members: Json) -> bool:
    return {"requester", "responder"} <= members.keys()


def _task_timings(members: Json) -> dict[str, str]:
    """How long a task took, and what the task manager adds to it in its own time."""
    if members.get("meter") == "task_ms" and is_count(members.get("quantity")):
        return {"quantity": "<duration>"}
    if not _is_task(members):
        return {}
    later = dict.fromkeys(("origin", "canceled_by"), "<settled later>")
    return later | ({"duration_ms": "<duration>"} if is_count(members.get("duration_ms")) else {})


def _broker_choices(members: Json) -> dict[str, str]:
    """Where JetStream put something: at which position in a stream, and on which brokers."""
    kinds = {"stream_seq": (int, "<position>"), "cluster": (dict, "<placement>")}
    return {name: mask for name, (kind, mask) in kinds.items() if type(members.get(name)) is kind}
