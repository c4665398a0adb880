"""The admission service (EXT-6): it takes over a guarded agent's inbox, relays what registered
senders send, and acknowledges what it drops."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.parts.mailboxes import Mailboxes
from meshwatch.lab.parts.registry import Registry
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

MAX_GUARDS = 500
_MAX_WAITING = 1000
_RELAY_SECONDS = 35
_CACHE_SECONDS = 300
_OPEN_TO_ALL = ("describe", "knock")

DOWN = fault("admission-down", "The admission service is not running.", ["c07"])
ADMITS_ANONYMOUS = fault(
    "admission-admits-anonymous", "An unregistered sender's request is relayed.", ["c07"]
)
LEAKS = fault(
    "admission-leaks", "A request is acknowledged as dropped, and relayed all the same.", ["c07"]
)
DROPS_EVERYONE = fault(
    "admission-drops-everyone", "Registered senders are taken for anonymous ones.", ["c07"]
)
DROPS_SILENTLY = fault(
    "admission-drops-silently", "A dropped sender gets no acknowledgement.", ["c07"]
)
ACKS_ON_REPLY = fault(
    "admission-acks-on-reply",
    "A dropped sender is acknowledged only on its reply subject.",
    ["c07"],
)
TELLS_BLOCKED = fault("admission-tells-blocked", "A dropped sender gets an error.", ["c07"])
LOSES_ANSWERS = fault(
    "admission-loses-answers", "An agent's answer is not passed back to the sender.", ["c07"]
)
SIGNS_ANSWERS = fault(
    "admission-signs-answers", "An agent's answer is passed on under the service's key.", ["c07"]
)
TOGGLES = fault("admission-guard-toggles", "Asking for a guard again removes it.", ["c07"])
MAILBOX_UNFILTERED = fault(
    "admission-mailbox-unfiltered",
    "A guarded agent's mailbox still captures its public inbox.",
    ["c07"],
)
DRIFT_NO_ACCEPT = fault(
    "drift-admission-drops-accept", "An agent's accept is not passed on.", drifts=["c07"]
)
DRIFT_ACKS_TWICE = fault(
    "drift-admission-acks-twice", "A dropped sender is acknowledged twice.", drifts=["c07"]
)


class Admission(Service):
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.pair_limit = lab.limit(12, 3600)
        self._relays: dict[str, asyncio.Task[None]] = {}
        self._looked_up: dict[str, tuple[float, bool]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {subjects.GUARD: self._guard, subjects.UNGUARD: self._unguard}

    def census(self) -> dict[str, int]:
        return {"guards": len(self._relays)}

    async def _guard(self, request: Json, _: Delivery) -> Json | None:
        """A refusal is silence, since an agent takes any answer to mean that it is guarded."""
        agent = request["from"]
        self._looked_up.pop(agent, None)
        if not self._is_registered(agent) or len(self._relays.keys() | {agent}) > MAX_GUARDS:
            return None
        if agent not in self._relays:
            waiting: asyncio.Queue[Delivery] = asyncio.Queue(_MAX_WAITING)
            self._relays[agent] = self.lab.spawn(self._serve(agent, waiting))
            await self.lab.bus.listen(
                subjects.inbox(agent), lambda it: None if waiting.full() else waiting.put_nowait(it)
            )
        elif self.broken(TOGGLES):
            await self._stop_relay(agent)
        await self.lab.part(Mailboxes).set_guarded(agent, not self.broken(MAILBOX_UNFILTERED))
        return {"output": {"ok": True, "guarded": True}}

    async def _unguard(self, request: Json, _: Delivery) -> Json:
        await self._stop_relay(request["from"])
        await self.lab.part(Mailboxes).set_guarded(request["from"], False)
        return {"output": {"ok": True, "guarded": False}}

    async def _stop_relay(self, agent: str) -> None:
        if relay := self._relays.pop(agent, None):
            relay.cancel()
            await self.lab.bus.ignore(subjects.inbox(agent))

    async def _serve(self, agent: str, waiting: asyncio.Queue[Delivery]) -> None:
        """One message at a time, so an unanswered request holds up the rest."""
        while True:
            delivery = await waiting.get()
            if not self.broken(DOWN):
                with suppress(ProtocolError):
                    await self._judge(agent, delivery)

    async def _judge(self, agent: str, delivery: Delivery) -> None:
        message = envelope.read_verified(delivery.data, self.lab.dialect)
        admitted = self._admits(agent, message)
        if admitted and message["type"] == "request":
            await self._relay(agent, message, delivery)
            return
        if message["type"] == "request" and not self.broken(DROPS_SILENTLY):
            await self._acknowledge(message, delivery)
        if admitted or self.broken(LEAKS):
            await self.lab.bus.publish(subjects.guarded_inbox(agent), delivery.data)

    def _admits(self, agent: str, message: Json) -> bool:
        if self.pair_limit.wait_for(f"{agent} {message['from']}") or self.broken(DROPS_EVERYONE):
            return False
        if requested_offering(message.get("payload")) in _OPEN_TO_ALL:
            return True
        return self._is_registered(message["from"]) or self.broken(ADMITS_ANONYMOUS)

    def _is_registered(self, agent: str) -> bool:
        """Remembered for five minutes wherever the real limits apply."""
        now, memory = time.monotonic(), _CACHE_SECONDS if self.lab.rate_limited else 0
        self._looked_up = {key: it for key, it in self._looked_up.items() if now - it[0] < memory}
        registered = self.lab.part(Registry).look_up(agent) is not None
        return self._looked_up.setdefault(agent, (now, registered))[1]

    async def _relay(self, agent: str, request: Json, delivery: Delivery) -> None:
        at_inbox = self.lab.dialect.answers_at_inbox
        back = subjects.inbox(request["from"]) if at_inbox else delivery.reply
        heard = False
        with suppress(WireError, TimeoutError):
            async with (
                asyncio.timeout(_RELAY_SECONDS),
                aclosing(self._ask(agent, delivery)) as said,
            ):
                async for answer, data in said:
                    heard, accept = True, envelope.is_accept(answer)
                    if self.broken(SIGNS_ANSWERS):
                        data = encode(self.sign_answer(request, payload=answer.get("payload")))
                    if back and not self.broken(DRIFT_NO_ACCEPT if accept else LOSES_ANSWERS):
                        await self.lab.bus.publish(back, data)
                    if not accept:
                        return
        if not heard:
            await self._acknowledge(request, delivery)

    async def _ask(
        self, agent: str, delivery: Delivery
    ) -> AsyncGenerator[tuple[Json, bytes], None]:
        """Deliver a request, and give each answer that the agent itself has signed."""
        link = self.lab.bus.link
        replies = await link.subscribe(reply := link.new_inbox())
        try:
            await link.publish(subjects.guarded_inbox(agent), delivery.data, reply=reply)
            while True:
                data = (await replies.next("the agent's answer", _RELAY_SECONDS)).data
                with suppress(ProtocolError):
                    if (answer := envelope.read_verified(data, self.lab.dialect))["from"] == agent:
                        yield answer, data
        finally:
            await replies.close()

    async def _acknowledge(self, request: Json, delivery: Delivery) -> None:
        """What an agent with a queue would say, so that a sender cannot tell it was dropped."""
        queued = {"queued": True, "inbox_id": envelope.new_id(), "text": "Your message was sent."}
        answer = self.sign_answer(request, payload={"output": queued})
        if self.broken(TELLS_BLOCKED):
            answer = self.sign_answer(request, error=ProtocolError("UNAUTHORIZED", "blocked").error)
        at_inbox = self.lab.dialect.answers_at_inbox and not self.broken(ACKS_ON_REPLY)
        inbox = subjects.inbox(request["from"]) if at_inbox else ""
        for subject in [delivery.reply, inbox] * (1 + self.broken(DRIFT_ACKS_TWICE)):
            if subject:
                await self.lab.bus.publish(subject, encode(answer))
