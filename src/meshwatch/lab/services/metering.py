"""Watches every inbox, and emits the meter events of each request and answer."""

from contextlib import suppress

from meshwatch.lab.part import Service
from meshwatch.lab.recent import Recent
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.spec import rules
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery, Link, Subscription

_OBSERVED = (
    "requests",
    "responses",
    "events",
    "bytes_in",
    "bytes_out",
    "tasks_completed",
    "task_ms",
)
_ADMISSION_REFUSALS = ("BUDGET_INSUFFICIENT", "DEADLINE_UNMEETABLE", "AGREEMENT_REQUIRED")


class Metering(Service):
    shapes = ("full", "server")

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._exchanges: Recent[Json] = Recent()
        """By request id: what each of its meter events says."""
        self._inboxes: Subscription | None = None
        self._paused = False

    async def start(self) -> None:
        await self.lab.bus.on_connect(self._attach)

    async def pause(self, *, observers: bool = True) -> None:
        self._paused = True
        if self._inboxes:
            await self._inboxes.close()

    async def resume(self) -> None:
        self._paused = False
        with suppress(WireError):  # Then the next connection attaches it.
            await self._attach(self.lab.bus.link)

    async def _attach(self, link: Link) -> None:
        # Not by `observers`, since the bus has one listener a subject, and others watch inboxes.
        if not self._paused:
            seen = self.lab.in_background(self._seen)
            self._inboxes = await link.subscribe(subjects.inbox("*"), callback=seen)

    async def _seen(self, delivery: Delivery) -> None:
        message, size = envelope.read(delivery.data), len(delivery.data)
        exchange = self._exchanges.get(str(message.get("in_reply_to")))
        of_a_call = exchange or message["type"] == "request"
        if not (of_a_call and self.passes(rules.FORGERIES_ARE_NOT_METERED, self.verifies(message))):
            return
        if exchange and message["from"] == exchange["provider"]:
            if not envelope.is_accept(message):
                await self._answered(exchange, message, size)
        elif message["type"] == "request" and isinstance(message.get("to"), str):
            offering = str(requested_offering(message.get("payload")) or "unknown")
            exchange = {
                "provider": message["to"],
                "consumer": message["from"],
                "offering": offering,
            }
            self._exchanges[message["id"]] = exchange
            await self._count(message, exchange, {"requests": 1, "bytes_in": size})

    async def _answered(self, exchange: Json, answer: Json, size: int) -> None:
        exchange = exchange | {"request_id": answer["in_reply_to"]}
        usage = dig(answer, "payload", "usage")
        claims = {
            str(dig(it, "meter")): dig(it, "quantity")
            for it in list_in(usage)
            if self.passes(rules.RECEIPTS_ARE_LIFTED_AS_CLAIMS, dig(it, "meter") not in _OBSERVED)
        }
        if claims:
            await self._count(answer, exchange, claims, "declared")
        await self._count(answer, exchange, {"responses": 1, "bytes_out": size})
        if (code := envelope.error_code(answer)) in _ADMISSION_REFUSALS:
            refused = exchange | {"refused": True, "refusal_code": code}
            await self._count(answer, refused, {"requests": 0})

    async def _count(
        self, message: Json, exchange: Json, quantities: Json, kind: str = "observed"
    ) -> None:
        common = exchange | {"class": kind, "envelope_id": message["id"], "ts": instant()}
        events = [common | {"meter": name, "quantity": it} for name, it in quantities.items()]
        await self.emit("metering", "usage", {"events": events})
