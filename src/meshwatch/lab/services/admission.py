"""The admission service (EXT-6): it takes over a guarded agent's inbox, relays what registered
senders send, and acknowledges what it drops."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from meshwatch.agent.builtin import PROBE
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.services.mailboxes import Mailboxes
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.rosters import GRANTS, Rosters
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, encode
from meshwatch.spec import rules
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery

MAX_GUARDS = 500
_MAX_WAITING = 1000
_RELAY_SECONDS = 35
_CACHE_SECONDS = 300
_LOOKUPS_A_MINUTE = 60


class Admission(Service):
    open_to_all: tuple[str, ...] = ("describe", "knock")
    """The offerings that pass a guard whatever its roster says."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._relays: dict[str, asyncio.Task[None]] = {}
        self._lookups = 0
        self.stopped()

    def handlers(self) -> dict[str, Handler]:
        return {subjects.GUARD: self._guard, subjects.UNGUARD: self._unguard}

    def census(self) -> dict[str, int]:
        return {"guards": len(self._relays), "expiring admission look-ups": self._lookups}

    def stopped(self) -> None:
        self._looked_up: dict[str, tuple[float, bool]] = {}
        self.pair_limit = self.lab.limit(12, 3600)
        self._lookup_limit = self.lab.limit(_LOOKUPS_A_MINUTE, 60)

    async def restarted(self) -> None:
        """Only the guards on record come back, and deregistering takes one off it."""
        for agent in self._relays.keys() - self.lab.part(Mailboxes).guarded:
            await self._stop_relay(agent)

    async def _guard(self, request: Json, _: Delivery) -> Json | None:
        """A refusal is silence, since an agent takes any answer to mean that it is guarded."""
        agent = request["from"]
        self._looked_up.pop(agent, None)
        if not self.passes(rules.UNREGISTERED_AGENTS_GET_NO_GUARD, self._is_registered(agent)):
            return None
        return await self._start_guard(agent)

    async def _start_guard(self, agent: str) -> Json | None:
        if len(self._relays.keys() | {agent}) > MAX_GUARDS:
            return None
        if agent not in self._relays:
            waiting: asyncio.Queue[Delivery] = asyncio.Queue(_MAX_WAITING)
            self._relays[agent] = self.lab.spawn(self._serve(agent, waiting))
            await self.lab.bus.listen(
                subjects.inbox(agent), lambda it: None if waiting.full() else waiting.put_nowait(it)
            )
        await self.lab.part(Mailboxes).set_guarded(agent, True)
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
            if self.running:
                with suppress(ProtocolError):
                    await self._judge(agent, delivery)

    async def _judge(self, agent: str, delivery: Delivery) -> None:
        message = envelope.read(delivery.data)
        genuine = envelope.verifies(message, self.lab.dialect)
        if not self.passes(rules.GUARD_RELAYS_NO_FORGERY, genuine):
            return
        wordy = offering_of(message) == "knock" and not self._is_bare_knock(message["payload"])
        if not self.passes(rules.KNOCKS_CARRY_NO_MESSAGE, not wordy):
            why = {"code": "KNOCK_CARRIES_NO_MESSAGE", "error": "a knock carries no message"}
            await self._answer(message, delivery, payload={"output": {"refused": True, **why}})
        elif not self._admits(agent, message):
            await self._drop(agent, message, delivery)
        elif message["type"] == "request":
            await self._relay(agent, message, delivery)
        else:
            await self._forward(agent, delivery.data)

    def _admits(self, agent: str, message: Json) -> bool:
        rosters = self.lab.part(Rosters)
        manifest = self.lab.part(Registry).look_up(agent) if self._is_registered(agent) else None
        roster = rosters.governing(dig(manifest, "owner"), agent)
        if self._is_over_rate(roster, agent, message["from"]):
            return False
        if offering_of(message) in self.open_to_all:
            return True
        admitted = rosters.admits(roster, message, self._is_registered)
        return self.passes(rules.ANONYMOUS_SENDERS_ARE_DROPPED, admitted)

    def _is_over_rate(self, roster: Json, agent: str, sender: str) -> bool:
        limit = self.lab.part(Rosters).limit_of(roster) or self.pair_limit
        return limit.wait_for(f"{agent} {sender}") > 0

    def _is_bare_knock(self, payload: Json) -> bool:
        given = {} if payload.get("input") is None else payload["input"]
        if not isinstance(given, dict):
            return False
        if given == {"ask": ["extensions"]}:
            return self.lab.shape != "server"  # The real server does not know `ask` yet.
        grants, via = given.get("grants", []), given.get("via", "")
        known = isinstance(grants, list) and all(it in GRANTS for it in grants)
        return given.keys() <= {"grants", "via"} and known and len(str(via)) <= 80

    def _is_registered(self, agent: str) -> bool:
        """Wherever the real limits apply, the answer is remembered for five minutes. All look-ups
        share one key's limit, and one that is refused counts as unregistered."""
        now, memory = time.monotonic(), _CACHE_SECONDS if self.lab.rate_limited else 0
        self._looked_up = {key: it for key, it in self._looked_up.items() if now - it[0] < memory}
        if agent not in self._looked_up:
            self._lookups += 1
            refused = self._lookup_limit.wait_for(self.key.public)
            found = self.lab.part(Registry).look_up(agent) is not None
            self._looked_up[agent] = now, found and not refused
        return self._looked_up[agent][1]

    async def _drop(self, agent: str, message: Json, delivery: Delivery) -> None:
        if message["type"] == "request":
            await self._acknowledge(message, delivery)

    async def _forward(self, agent: str, data: bytes, reply: str = "") -> None:
        await self.lab.bus.publish(subjects.guarded_inbox(agent), data, reply)

    async def _relay(self, agent: str, request: Json, delivery: Delivery) -> None:
        """Pass back the agent's accept and its answer, or acknowledge if it says nothing."""
        heard = False
        with suppress(WireError, TimeoutError):
            async with (
                asyncio.timeout(_RELAY_SECONDS),
                aclosing(self._ask(agent, delivery)) as said,
            ):
                async for answer, data in said:
                    heard = True
                    await self._pass_back(request, delivery, answer, data)
                    if not envelope.is_accept(answer):
                        return
        if not heard:
            await self._acknowledge(request, delivery)

    async def _pass_back(self, request: Json, asked: Delivery, answer: Json, data: bytes) -> None:
        at_inbox = self.lab.dialect.answers_at_inbox and offering_of(request) != PROBE
        if back := subjects.inbox(request["from"]) if at_inbox else asked.reply:
            await self.lab.bus.publish(back, data)

    async def _ask(
        self, agent: str, delivery: Delivery
    ) -> AsyncGenerator[tuple[Json, bytes], None]:
        """Deliver a request, and give each answer that the agent itself has signed."""
        link = self.lab.bus.link
        replies = await link.subscribe(reply := link.new_inbox())
        try:
            await self._forward(agent, delivery.data, reply)
            while True:
                data = (await replies.next("the agent's answer", _RELAY_SECONDS)).data
                with suppress(ProtocolError):
                    answer = envelope.read_verified(data, self.lab.dialect)
                    own = answer["from"] == agent
                    if self.passes(rules.GUARD_PASSES_ONLY_THE_AGENTS_ANSWERS, own):
                        yield answer, data
        finally:
            await replies.close()

    async def _acknowledge(self, request: Json, delivery: Delivery) -> None:
        """What an agent with a queue would say, so that a sender cannot tell it was dropped."""
        queued = {"queued": True, "inbox_id": envelope.new_id(), "text": "Your message was sent."}
        await self._answer(request, delivery, payload={"output": queued})

    async def _answer(self, request: Json, delivery: Delivery, **members: Json) -> None:
        answer = encode(self.sign_answer(request, **members))
        for subject in filter(None, self._reply_subjects(request, delivery)):
            await self.lab.bus.publish(subject, answer)

    def _reply_subjects(self, request: Json, delivery: Delivery) -> list[str]:
        at_inbox = self.lab.dialect.answers_at_inbox
        return [delivery.reply, subjects.inbox(request["from"])] if at_inbox else [delivery.reply]


def offering_of(message: Json) -> object:
    return requested_offering(message.get("payload")) if message["type"] == "request" else None
