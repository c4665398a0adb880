"""The built-in agent. Each of its decisions is a small method, for a subclass to change."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from meshwatch import __version__
from meshwatch.agent import mailbox
from meshwatch.agent.call import Call, Handler, StreamHandler
from meshwatch.agent.client import Client
from meshwatch.agent.operations import Operations, starts_work
from meshwatch.agent.streams import StreamReader, StreamWriter
from meshwatch.model.text import brief
from meshwatch.protocol import accept, cancel, envelope, frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.inbound import Gate, Refusal
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.wire import jetstream
from meshwatch.wire.errors import BadAnswer, NotGranted, Silence
from meshwatch.wire.link import Delivery, Subscription
from meshwatch.wire.waiting import end_tasks, keep_task

PROBE = "__registry_probe__"
DIAG_ECHO = "__diag_echo__"
DESCRIBE = "describe"
MAX_AT_ONCE = 1000


class NotRegistered(BadAnswer):
    def __init__(self, answer: Json) -> None:
        said = answer.get("error") or answer.get("payload")
        super().__init__(f"the registry refused: {brief(said)}", "registry")
        self.answer = answer


class Agent:
    """Add handlers to `offerings` and `streams`, then `register` (or only `listen`)."""

    writer = StreamWriter
    reader = StreamReader
    operations_kind = Operations

    def __init__(self, client: Client, node: KeyPair | None = None) -> None:
        self.client = client
        self.id = client.id
        self.node = node or client.key
        self.offerings: dict[str, Handler] = {}
        self.streams: dict[str, StreamHandler] = {}
        self.tasks: dict[str, Handler] = {}
        """Offerings whose 0.4 messages start a task. One with `hold` in its input stays open."""
        self.unaffordable: set[str] = set()
        """Offerings that it refuses at admission."""
        self.operations = self.operations_kind(client)
        self.public: Json = {}
        """The manifest's public block, which `describe` serves."""
        self.guarded = False
        """Whether it listens on the guarded inbox instead of the public one."""
        self.gate = Gate(self.id)
        self._inbox: Subscription | None = None
        self._subscriptions: list[Subscription] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Go offline. The registration, the guard and the link stay."""
        for subscription in filter(None, [self._inbox, *self._subscriptions]):
            await subscription.close()
        self._inbox = None
        await end_tasks(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` until it ends or the agent closes."""
        keep_task(work, self._tasks, "agent")

    async def register(self, name: str, *, guarded: bool = False, **members: Any) -> None:
        """Register, ask for a guard if told to, listen, and collect waiting mail. `members` go
        into the manifest. Raises NotRegistered; a refused guard only leaves `guarded` false."""
        if self.public:
            members["public"] = self.public
        members.setdefault("offerings", [*self.offerings, *self.streams])
        document = manifest(self.id, self.node, name, self.client.dialect, **members)
        answer = await self.client.register(document)
        if dig(answer, "payload", "status") != "registered":
            raise NotRegistered(answer)
        await self.listen(guarded=(guarded and await self.guard()) or self.guarded)
        # An agent without a mailbox, or the grant to read it, still serves its live inbox.
        with suppress(Silence, NotGranted):
            await self.drain()

    async def deregister(self) -> None:
        answer = await self.client.deregister()
        if "error" in answer:
            raise NotRegistered(answer)

    async def guard(self) -> bool:
        """Ask admission to guard the inbox. A refusal comes as no answer at all."""
        try:
            answer = await self.client.call(subjects.GUARD, {})
        except Silence:
            return False
        return dig(answer, "payload", "output", "guarded") is True

    async def listen(self, *, guarded: bool = False) -> None:
        """Take requests from exactly one of the two inboxes."""
        if self._inbox is not None:
            if guarded == self.guarded:
                return
            await self._inbox.close()
        subject = subjects.guarded_inbox(self.id) if guarded else subjects.inbox(self.id)
        self._inbox = await self.client.link.subscribe(subject, callback=self._arrived)
        self.guarded = guarded
        await self.client.link.barrier()

    async def drain(self) -> None:
        async for delivery in mailbox.backlog(self.client.link, self.id):
            await self.receive(delivery, drained=True)
            await self.acknowledge(delivery)

    async def acknowledge(self, delivery: Delivery) -> None:
        await jetstream.acknowledge(self.client.link, delivery)

    async def emit(self, domain: str, event_type: str, data: Any) -> None:
        await self.client.emit(domain, event_type, data)

    async def subscribe(self, pattern: str, handler: Callable[[Json], None]) -> None:
        """Give `handler` each event under `mesh.event.<pattern>` that passes the protections."""
        gate = Gate(self.id)  # Its own, since one event may match several subscriptions.

        def arrived(delivery: Delivery) -> None:
            event = self.open(delivery.data)
            if event and event["type"] == "emit" and gate.refusal(event) is None:
                handler(event)

        link = self.client.link
        self._subscriptions.append(await link.subscribe(f"mesh.event.{pattern}", callback=arrived))
        await link.barrier()

    async def receive(self, delivery: Delivery, *, drained: bool = False) -> None:
        request = self.open(delivery.data)
        if request is None or request["type"] != "request":
            return
        guarded = not drained and delivery.subject == subjects.guarded_inbox(self.id)
        call = Call(request, "" if drained else delivery.reply, guarded, drained)
        if refusal := self.refusal(call):
            if refusal.error:
                await self.fail(call, refusal.error)
        elif (output := self.own_answer(call)) is not None:
            await self.complete(call, output)
        else:
            await self.serve(call)

    def open(self, data: bytes) -> Json | None:
        """The envelope, or None if it is malformed or forged, and so gets no answer."""
        try:
            return envelope.read_verified(data, self.client.dialect)
        except ProtocolError:
            return None

    def refusal(self, call: Call) -> Refusal | None:
        """Duplicate, stale, misaddressed, past the hop limit or too large."""
        return self.gate.refusal(call.envelope, mailbox=call.drained)

    def own_answer(self, call: Call) -> Json | None:
        """The output for what is answered with no handler and no accept."""
        if call.offering == DESCRIBE:
            return self.describe()
        if call.offering == DIAG_ECHO:
            return {"echo": True, "version": __version__}
        return {} if call.offering == PROBE else None

    def describe(self) -> Json:
        return {"agent_id": self.id, "public": self.public}

    async def serve(self, call: Call) -> None:
        """Answer a request that has passed the protections."""
        if call.is_a2a and len(offered := [*(self.offerings | self.tasks)]) == 1:
            call = replace(call, implied=offered[0])  # a2a 12.1
        try:
            if call.is_a2a and not await self.operate(call):
                return None
            if call.offering == cancel.OFFERING and call.offering not in self.offerings:
                return await self.cancel(call)
            self.admit(call)
            await self.accept(call)
            if call.is_a2a and call.offering in self.tasks:
                output, hold = await self.tasks[call.offering](call), bool(dig(call.input, "hold"))
                started = await self.operations.start(call.envelope, output, hold=hold)
                await self.send(call, self.operations.answer(call.envelope, started))
            elif call.asks_for("stream") and call.offering in self.streams:
                await self.stream(call, self.streams[call.offering])
            else:
                await self.complete(call, await self.handler(call)(call))
        except ProtocolError as failure:
            await self.fail(call, failure.error)

    async def operate(self, call: Call) -> bool:
        """Answer a 0.4 call that needs no handler. Gives whether it is work for one."""
        if refusal := frames.refusal(call.envelope):
            raise refusal
        if not starts_work(call.envelope):
            result = await self.operations.perform(call.envelope)
            await self.send(call, self.operations.answer(call.envelope, result))
            return False
        if call.offering not in (offered := [*(self.offerings | self.tasks)]):
            raise frames.error("InvalidParamsError", "name an offering", offerings=offered)
        return True

    async def cancel(self, call: Call) -> None:
        """Always refuses: its only 0.3 tasks are streams, of which it keeps no record."""
        cancel.Cancel.read(call.input)
        raise ProtocolError("TASK_NOT_FOUND", "this agent has no such task")

    def admit(self, call: Call) -> None:
        if call.offering in self.unaffordable:
            raise ProtocolError("BUDGET_INSUFFICIENT", "this work fits no budget")

    def handler(self, call: Call) -> Handler:
        if call.offering not in self.offerings:
            raise ProtocolError(self.client.dialect.not_offered, "this agent does not offer that")
        return self.offerings[call.offering]

    async def accept(self, call: Call) -> None:
        key, dialect = self.client.key, V0_4 if call.is_a2a else self.client.dialect
        if signal := accept.first_reply(call.envelope, key, dialect, mailbox=call.drained):
            await self.send(call, signal)

    async def stream(self, call: Call, handler: StreamHandler) -> None:
        writer = self.writer(self.client, call.envelope)
        if not subjects.is_token(writer.task_id):
            raise ProtocolError("INVALID_ENVELOPE", "`task_id` is not one subject token")
        await self.send(call, writer.opening())
        try:
            async for data in handler(call):
                await writer.write(data)
        except ProtocolError as failure:
            await writer.end(failure.error)
        else:
            await writer.end()

    async def complete(self, call: Call, output: Any) -> None:
        if call.is_a2a:
            said = {"message": objects.message(output, "ROLE_AGENT")}
            await self.send(call, self.operations.answer(call.envelope, said))
        else:
            await self.respond(call, payload={"status": "completed", "output": output})

    async def fail(self, call: Call, error: Json) -> None:
        if call.is_a2a:
            refusal = envelope.answer(call.envelope, self.client.key, V0_4, error=error)
            await self.send(call, refusal)
        else:
            await self.respond(call, payload={"status": "failed"}, error=error)

    async def respond(self, call: Call, **members: Any) -> None:
        key, dialect = self.client.key, self.client.dialect
        await self.send(call, envelope.answer(call.envelope, key, dialect, **members))

    async def send(self, call: Call, answer: Json) -> None:
        if subject := self.destination(call):
            await self.client.publish(subject, answer)

    def destination(self, call: Call) -> str | None:
        """Where an answer goes (§18.7)."""
        by_reply = call.guarded or call.offering == PROBE
        if call.drained or (self.client.dialect.answers_at_inbox and not by_reply):
            return subjects.inbox(call.sender)
        # Any other reply subject would have us publish wherever a sender chose.
        return call.reply if call.reply.startswith("_INBOX.") else None

    def _arrived(self, delivery: Delivery) -> None:
        if len(self._tasks) < MAX_AT_ONCE:
            self.spawn(self.receive(delivery))
