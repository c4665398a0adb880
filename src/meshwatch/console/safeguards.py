"""What the console never does, whatever is typed, and what it must undo."""

from meshwatch.checks.base.holdings import Holding, registration
from meshwatch.checks.support.agents import guard
from meshwatch.checks.support.rooms import room
from meshwatch.console.compose import Outgoing
from meshwatch.console.draft import BadDraft, Field, registers
from meshwatch.model.target import Target
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.signing import ROOM_TAG, document_verifies
from meshwatch.store import secrets

_PROVISION = subjects.rooms("provision")
_ABOUT_THE_SENDER = (subjects.DEREGISTER, subjects.GUARD, subjects.UNGUARD)


def check_message(message: Outgoing, own_key: str, target: Target) -> None:
    subject, sender = message.subject, message.envelope["from"]
    if subject.startswith(("$", subjects.PEER_PREFIX)):
        raise BadDraft(
            Field.ADDRESS, "the console does not send to the broker's own API or to a peer mesh"
        )
    if sender != own_key and sender == _enrolled(target):
        raise BadDraft(Field.BODY, "the console never speaks as the key in MESH_IDENTITY_FILE")
    creator = dig(message.envelope, "payload", "descriptor", "creator")
    if subject == _PROVISION and (sender != own_key or creator not in (None, own_key)):
        raise BadDraft(
            Field.BODY,
            "the console opens only rooms that its own key can reclaim: "
            "leave out `from`, and the descriptor's `creator` and `sig`",
        )
    if registers(subject) or subject in _ABOUT_THE_SENDER:
        # A broken registry might act on another's key, and we can undo only what our own does.
        named = [dig(message.envelope, "payload", it) for it in ("id", "agent_id", "agent")]
        if any(key not in (None, own_key) for key in (sender, *named)):
            raise BadDraft(
                Field.BODY,
                "the console registers, deregisters and guards only its own key: "
                "leave out `from`, and the payload's `id` and `agent_id`",
            )


def check_subscription(pattern: str, target: Target) -> None:
    if (enrolled := _enrolled(target)) is None:
        return
    mail = (subjects.inbox(enrolled), subjects.guarded_inbox(enrolled))
    # Mail that it collects from its mailbox comes on a reply subject.
    any_reply = pattern.split(".")[0] in ("_INBOX", "*") and not subjects.is_valid(pattern)
    if any_reply or any(subjects.covers(pattern, subject) for subject in mail):
        raise BadDraft(Field.ADDRESS, "that could read the mail of the key in MESH_IDENTITY_FILE")


def holding_of(subject: str) -> Holding | None:
    """What a message to `subject` may leave on the mesh."""
    if registers(subject):
        return registration
    return {subjects.GUARD: guard, _PROVISION: room}.get(subject)


def what_is_held(subject: str, data: bytes) -> Json | None:
    """What its removal needs to know. None for a room that no mesh would open or reclaim."""
    if subject != _PROVISION:
        return {}
    descriptor = dig(parse_object(data), "payload", "descriptor")
    signer = dig(descriptor, "creator")
    sound = isinstance(descriptor, dict) and document_verifies(descriptor, signer, ROOM_TAG)
    return {"descriptor": descriptor} if sound else None


def _enrolled(target: Target) -> str | None:
    return secrets.read_identity(target.identity).public if target.identity else None
