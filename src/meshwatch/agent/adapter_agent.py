"""The built-in adapter on the wire. Each decision is a small method, for a subclass to change."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from typing import Any

from meshwatch.agent.adapter_state import State
from meshwatch.agent.builtin import Agent
from meshwatch.agent.call import Call
from meshwatch.agent.client import Client
from meshwatch.protocol import envelope
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.inbound import sender_text
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.child import tethered

CHAT = "chat"
COMMAND_SECONDS = 300
DELIVERY_SECONDS = 30


class AdapterAgent(Agent):
    """It pipes each message to `command`, or with none keeps it for a session to answer. A sender
    that is not allowed gets the same kind of answer as one that is, and nothing is done for it."""

    def __init__(
        self, client: Client, node: KeyPair | None, state: State, command: str | None = None
    ) -> None:
        super().__init__(client, node)
        self.state = state
        self.command = command
        self.offerings[CHAT] = self.queue if command is None else self.pipe
        self.streams[CHAT] = self.echo

    @property
    def mode(self) -> str:
        return "inbox" if self.command is None else "pipe"

    async def join(self, name: str) -> None:
        interaction = "interactive" if self.command is None else "service"
        await self.register(name, offerings=[CHAT], interaction=interaction)

    def admits(self, call: Call) -> bool:
        return self.state.is_allowed(call.sender)

    async def pipe(self, call: Call) -> Json:
        return {"text": await self.run_command(text_of(call)) if self.admits(call) else ""}

    async def run_command(self, text: str) -> str:
        shell = ["/bin/sh", "-c", self.command or ""]
        async with tethered(shell, stdin=PIPE, stderr=DEVNULL) as process:
            exchange = process.communicate(text.encode(errors="replace"))
            try:
                printed, _ = await asyncio.wait_for(exchange, COMMAND_SECONDS)
            except TimeoutError:
                raise ProtocolError("INTERNAL_ERROR", "the command did not end") from None
        return printed.decode(errors="replace")

    async def queue(self, call: Call) -> Json:
        inbox_id = envelope.new_id()
        if self.admits(call):
            self.file(call, inbox_id)
        return {"queued": True, "inbox_id": inbox_id}

    def file(self, call: Call, inbox_id: str) -> None:
        origin = {"from": call.sender, "request_id": call.envelope["id"], "received_at": instant()}
        self.state.file({"id": inbox_id, "text": text_of(call), "status": "pending", **origin})

    async def echo(self, call: Call) -> AsyncIterator[Any]:
        if self.admits(call):
            yield text_of(call)

    async def reply(self, inbox_id: str, text: str) -> None:
        """Answer a pending message with a request of our own, and wait until that is answered."""
        request = self.reply_to(self.state.take(inbox_id), text)
        talk = await self.client.converse()
        await talk.send(request)
        await talk.answer(request, "the sender to acknowledge the reply", DELIVERY_SECONDS)

    def reply_to(self, entry: Json, text: str) -> Json:
        said = {"text": text, "in_reply_to": entry["request_id"]}
        return self.client.build_request(entry["from"], CHAT, said)

    async def accept(self, call: Call) -> None:
        if self.command is not None:  # In inbox mode no handler is about to run (§6.4a).
            await super().accept(call)

    def destination(self, call: Call) -> str | None:
        """In every dialect, the acknowledgement of a queued message goes to the reply subject."""
        if self.command is None and call.offering == CHAT and not call.asks_for("stream"):
            return call.reply if call.reply.startswith("_INBOX.") else None
        return super().destination(call)


def text_of(call: Call) -> str:
    return sender_text(call.input)[0]
