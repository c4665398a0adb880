"""What every part of the lab is built on."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from meshwatch.lab.hooks import PartHooks
from meshwatch.lab.intake import Intake
from meshwatch.lab.stage import Lab
from meshwatch.lab.switchboard import Component
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery

Handler = Callable[[Json, Delivery], Awaitable[Json | None]]
Observer = Callable[[Delivery], Awaitable[None]]


class Part(PartHooks, Component):
    """Each public subclass in `lab/services` is started, if its shapes include the lab's."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab.switchboard)
        self.lab = lab

    async def start(self) -> None:
        await self.refresh()


class Service(Part):
    """A part that answers signed envelopes, as the real services do."""

    running = True
    part_of: ClassVar[type["Service"] | None] = None
    """The service that it belongs to on the wire, and whose key it signs with."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.key = KeyPair.generate()
        self._intake = Intake(lab.switchboard, lab.dialect, self.key.public)
        self._listening = False

    async def start(self) -> None:
        if self.part_of:
            self.key = self.lab.part(self.part_of).key
        await super().start()

    def handlers(self) -> dict[str, Handler]:
        """By subject. A handler gets a verified request and gives the answer's payload, gives
        None to stay silent, or raises ProtocolError."""
        return {}

    def observers(self) -> dict[str, Observer]:
        """By subject: traffic that it reads as it comes, unverified and unanswered. An observer
        may raise ProtocolError to drop a message."""
        return {}

    async def refresh(self) -> None:
        if self.running == self._listening:
            return
        self._listening = self.running
        answerers = {subject: self._answerer(subject) for subject in self.handlers()}
        for subject, listener in (self.observers() | answerers).items():
            if self._listening:
                await self.lab.bus.listen(subject, self.lab.in_background(listener))
            else:
                await self.lab.bus.ignore(subject)

    async def pause(self, *, observers: bool = True) -> None:
        """Stop listening, as a service that is not running."""
        for subject in [*self.handlers(), *(self.observers() if observers else ())]:
            await self.lab.bus.pause(subject)

    async def resume(self) -> None:
        for subject in [*self.handlers(), *self.observers()]:
            await self.lab.bus.resume(subject)

    async def emit(self, domain: str, event_type: str, data: Json) -> None:
        subject = subjects.event(domain, event_type)
        if (data := self.switchboard.edited("answered", subject, data, {})) is not None:
            payload = {"domain": domain, "event_type": event_type, "data": data}
            event = envelope.build("emit", self.key, self.lab.dialect, payload=payload)
            await self.send(event, subject, to=subject)

    async def send(self, message: Json, subject: str, *, to: str) -> None:
        """Publish an event on `subject`, or the answer to a request that came on it."""
        messages = [message]
        for edit in self.switchboard.edits("sent", subject):
            messages = [new for it in messages for new in edit(it, subject, self.key)]
        for it in messages:
            await self.lab.bus.publish(to, encode(it))

    def sign_answer(self, request: Json, **members: Any) -> Json:
        return envelope.answer(request, self.key, self.lab.dialect, **members)

    def verifies(self, message: Json) -> bool:
        """For what an observer reads."""
        return self._intake.verifies(message)

    def open_request(self, delivery: Delivery) -> Json:
        return self._intake.open(delivery)

    def _answerer(self, subject: str) -> Observer:
        async def answer(delivery: Delivery) -> None:
            request: Json = {}
            try:
                request = self.open_request(delivery)
                payload = await self.serve(self.handlers()[subject], request, delivery)
                if payload is None:
                    return
                reply = self.sign_answer(request, payload=payload)
            except ProtocolError as refusal:
                reply = self.sign_answer(request, error=refusal.error)
            except Exception as error:
                if not isinstance(error, WireError):
                    logging.getLogger(__name__).exception("a handler failed")
                failure = ProtocolError("INTERNAL_ERROR", str(error), retryable=True)
                reply = self.sign_answer(request, error=failure.error)
            if delivery.reply:
                await self.send(reply, delivery.subject, to=delivery.reply)

        return answer

    async def serve(self, handler: Handler, request: Json, delivery: Delivery) -> Json | None:
        """The payload that answers a verified request, or None for silence."""
        subject, edited = delivery.subject, self.switchboard.edited
        # Only the keys that someone counts on: checks make new ones without end.
        calls = self.lab.service_calls
        calls[request["from"] if request["from"] in calls else "others"] += 1
        self.lab.service_limit.charge(request, subject)
        # The stock server has none of the protections of §22. The lab shows them on one subject.
        protected = subject == subjects.DEREGISTER and self.lab.shape != "server"
        if protected and not self._intake.accepts(request):
            return None
        if "payload" in request:
            request = request | {"payload": edited("heard", subject, request["payload"], request)}
        answer: Json | None = edited("answered", subject, await handler(request, delivery), request)
        return answer
