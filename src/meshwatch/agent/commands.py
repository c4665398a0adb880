"""The driver commands of docs/implementations.md, as the built-in agent obeys them."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from meshwatch.agent.builtin import Agent
from meshwatch.agent.call import Call
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.wire.errors import WireError

UPSTREAM_COMMANDS = ("register", "deregister")
EXTRA_COMMANDS = ("emit", "subscribe", "serve_stream", "read_stream", "serve_a2a", "refuse")


class Commands:
    """One method a command. It takes the command's members and gives those of its reply."""

    def __init__(self, agent: Agent, report: Callable[[Json], None]) -> None:
        self._agent = agent
        self._report = report

    async def obey(self, name: str, members: Json) -> Json:
        return await getattr(self, name)(**members) or {}

    async def register(self, name: str, skills: list[Json], **members: Any) -> Json:
        self._agent.offerings |= {skill["id"]: self._echo for skill in skills}
        await self._agent.register(name, **members)
        return {"guarded": self._agent.guarded}

    async def deregister(self) -> None:
        await self._agent.deregister()

    async def emit(self, domain: str, event_type: str, data: Any) -> None:
        await self._agent.emit(domain, event_type, data)

    async def subscribe(self, pattern: str) -> None:
        def on_event(event: Json) -> None:
            data = dig(event, "payload", "data")
            self._report({"ev": "event", "pattern": pattern, **_origin(event), "data": data})

        await self._agent.subscribe(pattern, on_event)

    async def serve_stream(self, skill: str) -> None:
        self._agent.streams[skill] = self._stream_chunks

    async def read_stream(self, to: str, skill: str, input: Any) -> None:
        self._agent.spawn(self._read(to, skill, input))

    async def serve_a2a(self, skill: str) -> None:
        self._agent.tasks[skill] = self._echo

    async def refuse(self, skill: str) -> None:
        self._agent.unaffordable.add(skill)

    async def _echo(self, call: Call) -> Json:
        self._handled(call)
        return {"ok": call.input}

    async def _stream_chunks(self, call: Call) -> AsyncIterator[Any]:
        self._handled(call)
        chunks = dig(call.input, "chunks")
        for data in list_in(chunks):
            yield data

    async def _read(self, to: str, skill: str, given: Any) -> None:
        outcome: Json = {"ev": "stream", "input": given, "chunks": []}
        try:
            async for data in self._agent.reader(self._agent.client, to, skill, given).chunks():
                outcome["chunks"].append(data)
        except WireError as error:
            outcome["error"] = str(error)
        self._report(outcome)

    def _handled(self, call: Call) -> None:
        origin = _origin(call.envelope)
        self._report({"ev": "handled", "skill": call.offering, **origin, "input": call.input})


def _origin(message: Json) -> Json:
    return {"envelope_id": message["id"], "from": message["from"]}
