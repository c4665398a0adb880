"""What passes over one transport: into the transcript, and to the call that it answers."""

import time
from collections import OrderedDict

from meshwatch.console.call import PendingCall
from meshwatch.console.lines import Direction, RawMessage
from meshwatch.console.transcript import Transcript
from meshwatch.console.transport import Transport
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.link import NO_RESPONDERS, Delivery

_MAX_REMEMBERED = 5000
_MAX_MANIFESTS = 100


class MessageRecorder:
    def __init__(self, transport: Transport, transcript: Transcript) -> None:
        self.transport = transport
        self.call: PendingCall | None = None
        self.subscribed_count = 0
        """How many messages subscriptions have brought."""
        self.manifests: OrderedDict[str, Json] = OrderedDict()
        """Those that the registry has shown us, for the pre-flight."""
        self.last_request: tuple[str, str] | None = None
        """The sender and id of the last request to our own key."""
        self._transcript = transcript
        self._seen: OrderedDict[tuple[Direction, int], None] = OrderedDict()

    def sent(self, subject: str, data: bytes) -> None:
        self._record("out", subject, data)

    def on_subscribed(self, delivery: Delivery) -> None:
        self.subscribed_count += 1
        self._record("in", delivery.subject, delivery.data)

    def on_any_update(self, delivery: Delivery) -> None:
        """Every task's updates come here, and only those of our call are kept."""
        message = parse_object(delivery.data)
        if self.call and self.call.owns(delivery.subject, message):
            self.on_mail(delivery)

    def on_mail(self, delivery: Delivery) -> None:
        """What came to our inbox, our reply subject or our task."""
        call, message = self.call, parse_object(delivery.data)
        if call is None or not call.owns(delivery.subject, message):
            self._record("in", delivery.subject, delivery.data)
            self._note_request(message)
        elif delivery.status == NO_RESPONDERS and delivery.subject == call.reply:
            call.nobody_listens()
        else:
            self._record("in", delivery.subject, delivery.data, call.signer)
            call.on_message(message)
            if message and call.message.subject.startswith("mesh.registry."):
                self._note_manifests(call.message.subject, message)

    def _record(
        self, direction: Direction, subject: str, data: bytes, signer: str | None = None
    ) -> None:
        repeat = (mark := (direction, hash((subject, data)))) in self._seen
        self._seen[mark] = None
        if len(self._seen) > _MAX_REMEMBERED:
            self._seen.popitem(last=False)
        dialect, simulated = self.transport.sender.dialect, self.transport.simulated
        self._transcript.add(
            RawMessage(time.time(), direction, subject, data, dialect, simulated, signer, repeat)
        )

    def _note_request(self, message: Json | None) -> None:
        match message:
            case {"type": "request", "from": str(sender), "id": str(id)}:
                if is_public_key(sender) and len(id) < 200 and id.isprintable():
                    self.last_request = sender, id

    def _note_manifests(self, asked: str, answer: Json) -> None:
        listed = dig(answer, "payload", "agents")
        if subjects.covers(subjects.manifest_get("*"), asked):
            listed = [answer.get("payload")]
        if not isinstance(listed, list) or not envelope.verifies(
            answer, self.transport.sender.dialect
        ):
            return
        for manifest in listed:
            if is_public_key(dig(manifest, "id")):
                self.manifests[manifest["id"]] = manifest
                if len(self.manifests) > _MAX_MANIFESTS:
                    self.manifests.popitem(last=False)
