"""The calls of the mailboxes' model, on the wire."""

import asyncio
from contextlib import suppress

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks.base.holdings import registration
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, answer_in, label_of
from meshwatch.checks.explore.roles import Roles
from meshwatch.checks.support.mailboxes import clear_mailbox, is_missing, until_mailbox
from meshwatch.explore.steps import Answer, Call
from meshwatch.model.errors import Missing
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Stale
from meshwatch.wire.jetstream import number_in
from meshwatch.wire.link import Delivery

_LEAST_BYTES = 2**20
_ALL = 1000


class MailboxDriver(Driver):
    def __init__(self, ctx: Context, roles: Roles) -> None:
        super().__init__(ctx, roles)
        self._held: set[str] = set()
        self._registered: dict[str, KeyPair] = {}
        self._uncleared = list(roles.leased)
        """Keys are reused, so a crash may have left these a mailbox."""
        self._sent: dict[str, tuple[str, Json]] = {}

    def declined(self, call: Call, answer: Answer) -> str | None:
        """The model allows an empty batch, since the newest mail may not be stored yet."""
        return "no mail" if call.op == "collect" and not answer.value else None

    async def reset(self) -> None:
        while self._uncleared:
            agent = Client(self.roles.link, self._uncleared.pop(), self.ctx.dialect)
            await clear_mailbox(self.ctx, agent)
        for key in list(self._registered.values()):
            if (await self._deregister(await self.roles.client(key))).value is not False:
                raise Stale("no mailbox after a deregistration", "a mailbox", self.ctx.tap.patience)
        self._registered, self._sent = {}, {}

    async def perform(self, call: Call) -> Answer:
        match call.op:
            case "register":
                return await self._register(await self.roles.caller(call.by), call.args)
            case "deregister":
                return await self._deregister(await self.roles.caller(call.by))
            case "send":
                return await self._send(call.by, call.args)
            case "count":
                self.roles.sender(call.by)
                return Answer(await self._count(call.args["agent"]))
        return await self._collect(self.roles.sender(call.by).id, call.args)

    async def _register(self, agent: Client, given: Json) -> Answer:
        if agent.id not in self._held:
            self._held.add(agent.id)
            self.ctx.hold(registration, agent.key)
        self._registered[agent.id] = agent.key
        node = self.roles.node(given["node"]) if "node" in given else self.ctx.node("1")
        document = manifest(agent.id, node, "x05-agent", self.ctx.dialect)
        message = await agent.register(document | {"description": given.get("description", "")})
        if answer_in(message).error:
            self.ctx.expect_registered("x05-agent", message)
        return await self._until(agent.id, exists=True)

    async def _deregister(self, agent: Client) -> Answer:
        answer = answer_in(await agent.deregister())
        self._registered.pop(agent.id, None)
        if answer.error not in (None, "AGENT_UNAVAILABLE"):
            return answer
        return await self._until(agent.id, exists=False)

    async def _until(self, agent: str, *, exists: bool) -> Answer:
        """The server makes or deletes a mailbox after it has answered."""
        with suppress(Stale):
            info = await until_mailbox(
                self.ctx, self.roles.link, agent, "the mailbox", lambda it: is_missing(it) != exists
            )
            if 0 < number_in(info, "config", "max_bytes") < _LEAST_BYTES:
                raise Missing("needs mailboxes of 1 MiB or more, and the deployment's are smaller")
            return Answer(exists)
        return Answer(not exists)

    async def _send(self, role: str, given: Json) -> Answer:
        """As events: the server keeps records of each request, and a mailbox takes any envelope."""
        padding = min(given.get("padding", 0), self.roles.link.server.max_payload * 2 // 3)
        sender = self.roles.sender(role, copies := given.get("copies", 1))
        payload, labels = {"data": given.get("data"), "padding": "x" * padding}, []
        for _ in range(copies):
            mail = sender.build("emit", payload, to=given["to"])
            labels.append(f"mail {len(self._sent) + 1}")
            self._sent[mail["id"]] = labels[-1], mail
            await sender.publish(subjects.inbox(given["to"]), mail)
            await asyncio.sleep(0)  # Or a backlog would hold up the other checks' answers.
        await sender.link.barrier()
        return Answer(labels)

    async def _count(self, agent: str) -> int | None:
        """Mail that was acknowledged may be kept or dropped, so a consumer's count comes first."""
        link, name = self.roles.link, subjects.mailbox_consumer(agent)
        asked = await jetstream.call(link, f"CONSUMER.INFO.{subjects.mailbox_stream(agent)}.{name}")
        if state := jetstream.described(asked):
            return number_in(state, "num_pending") + number_in(state, "num_ack_pending")
        info = jetstream.described(await mailbox.inspect(link, agent))
        return None if info is None else number_in(info, "state", "messages")

    async def _collect(self, agent: str, given: Json) -> Answer:
        if agent not in self._registered:
            return Answer([])
        link = self.roles.link
        stream, name = subjects.mailbox_stream(agent), subjects.mailbox_consumer(agent)
        # However often a sequence puts a message back, it must come again.
        if not jetstream.described(
            await jetstream.ensure_consumer(link, stream, name, max_deliver=-1)
        ):
            return Answer([])
        taken = await jetstream.pull_many(link, stream, name, given.get("most", _ALL))
        await self._acknowledge(taken, keep=given.get("keep", False))
        return Answer([label_of(parse_object(it.data), self._sent) for it in taken])

    async def _acknowledge(self, taken: list[Delivery], *, keep: bool) -> None:
        """They are handled in order, so only the last is waited for."""
        for it in taken[:-1]:
            await self.roles.link.publish(it.reply, b"+ACK", tapped=False)
        for it in taken[-1:]:
            await (jetstream.put_back if keep else jetstream.acknowledge)(self.roles.link, it)
