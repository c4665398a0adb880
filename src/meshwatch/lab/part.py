"""What every part of the lab is built on."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from aiohttp import web

from meshwatch.lab.faults import Fault
from meshwatch.model.target import LAB_SHAPES
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

Handler = Callable[[Json, Delivery], Awaitable[Json | None]]


class Part:
    """Every subclass under `lab/parts` is made and started, if its shapes include the lab's."""

    shapes: ClassVar[tuple[str, ...]] = LAB_SHAPES

    def __init__(self, lab: "Lab") -> None:
        self.lab = lab

    def broken(self, fault: Fault) -> bool:
        return fault in self.lab.faults

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        """Its routes on the mesh's HTTP door."""
        return ()

    async def start(self) -> None:
        """The brokers, `lab.bus` and the door are up. Put what must stop on `lab.resources`."""

    async def switched(self, fault: Fault) -> None:
        """A live fault was broken or mended. Return once that shows on the wire."""

    def settings(self) -> dict[str, object]:
        """Its lines of the env file, by the names of `Target`'s fields."""
        return {}

    def census(self) -> dict[str, int]:
        """How many of each thing it holds for clients, so that a leak shows."""
        return {}


class Service(Part):
    """A part that answers signed envelopes, as the real services do."""

    down: ClassVar[Fault | None] = None
    """The fault under which it does not listen at all."""

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.key = KeyPair.generate()

    def handlers(self) -> dict[str, Handler]:
        """By subject. A handler gets a verified request and gives the answer's payload, gives
        None to stay silent, or raises ProtocolError."""
        return {}

    def observers(self) -> dict[str, Callable[[Delivery], Awaitable[None]]]:
        """By subject: traffic that it reads as it comes, unverified and unanswered."""
        return {}

    async def start(self) -> None:
        await self._listen()

    async def switched(self, fault: Fault) -> None:
        if fault is self.down:
            await self._listen()

    async def emit(self, domain: str, event_type: str, data: Json) -> None:
        payload = {"domain": domain, "event_type": event_type, "data": data}
        event = envelope.build("emit", self.key, self.lab.dialect, payload=payload)
        await self.lab.bus.publish(subjects.event(domain, event_type), encode(event))

    def sign_answer(self, request: Json, **members: Any) -> Json:
        return envelope.answer(request, self.key, self.lab.dialect, **members)

    def open_request(self, data: bytes) -> Json:
        try:
            return envelope.read_verified(data, self.lab.dialect)
        except ProtocolError as error:
            if error.code == "IDENTITY_MISMATCH":
                raise
            raise ProtocolError("INVALID_ENVELOPE", "the envelope cannot be decoded") from None

    async def _listen(self) -> None:
        listeners = self.observers() | {
            subject: self._answering(handler) for subject, handler in self.handlers().items()
        }
        for subject, listener in listeners.items():
            if self.down and self.broken(self.down):
                await self.lab.bus.ignore(subject)
            else:
                await self.lab.bus.listen(subject, self.lab.in_background(listener))

    def _answering(self, handler: Handler) -> Callable[[Delivery], Awaitable[None]]:
        async def answer(delivery: Delivery) -> None:
            request: Json = {}
            try:
                request = self.open_request(delivery.data)
                if wait := self.lab.service_limit.wait_for(request["from"]):
                    raise ProtocolError(
                        "RATE_LIMITED",
                        "too many calls",
                        retryable=True,
                        retry_after_ms=int(wait * 1000) + 1,
                    )
                payload = await handler(request, delivery)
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
                await self.lab.bus.publish(delivery.reply, encode(reply))

        return answer
