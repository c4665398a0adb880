"""Which of a run's messages belong to its history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshwatch.model.result import Message, Result
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.snapshots.placeholders import tokens


@dataclass(frozen=True)
class Caused:
    messages: list[Message]
    mentioned: dict[str, int]
    """The ids and keys that the check itself brought up, each with its rank in time."""


def by_node(result: Result) -> dict[str, list[Message]]:
    """A check that ran on each broker has one exchange for each. Otherwise the name is empty."""
    if not result.nodes:
        return {"": list(result.messages)}
    return {
        node.name: [
            replace(message, link=message.own_link, node=None)
            for message in result.messages
            if message.node == node.name
        ]
        for node in result.nodes
    }


def caused(messages: Sequence[Message]) -> Caused:
    """Drops a poll's earlier attempts, other parties' messages, and our answers to either."""
    envelopes = [parse_object(it.body) if it.kind == "nats" else None for it in messages]
    mentioned: dict[str, int] = {}
    for message, envelope in zip(messages, envelopes, strict=True):
        if message.kind == "process" or (
            message.direction == "out" and dig(envelope, "in_reply_to") is None
        ):
            for token in tokens(f"{message.subject} {message.reply} {message.body}", "id", "key"):
                mentioned.setdefault(token, len(mentioned))
    senders = set(mentioned)
    left_out: set[str] = set()  # The ids and reply subjects of what is not kept.
    kept = []
    for message, envelope in zip(messages, envelopes, strict=True):
        sender, answered = (str(dig(envelope, it)) for it in ("from", "in_reply_to"))
        from_stranger = (
            message.direction == "in"
            and dig(envelope, "from") is not None
            and sender not in senders
            and not mentioned.keys() & tokens(f"{message.subject} {message.body}", "id")
        )
        if message.incidental or from_stranger or left_out & {message.subject, answered}:
            left_out.update(str(it) for it in (message.reply, dig(envelope, "id")) if it)
        # Which broker took a connection is our choice, and no message.
        elif (message.kind, message.subject) != ("note", "connected"):
            senders.add(sender)
            kept.append(message)
    return Caused(kept, mentioned)
