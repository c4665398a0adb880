"""An outside agent: a child process that speaks the line protocol of docs/implementations.md."""

import asyncio
import itertools
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress

from meshwatch.agent import outside
from meshwatch.agent.commands import UPSTREAM_COMMANDS
from meshwatch.agent.drivers import Driver
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, encode, list_in, parse_object
from meshwatch.wire.errors import Flooded, Silence, Throttled, WireError
from meshwatch.wire.tap import Tap

MAX_LINES = 5000
START_SECONDS = 15
# Registering takes several exchanges, and a refused guard is only known by its timeout.
WAITS_PER_COMMAND = 3
_EXIT_SECONDS = 3
_TAIL_CHARACTERS = 300


class ChildDriver(Driver):
    """Hanging, flooding and dying each end in an error that says so."""

    _process: Process

    def __init__(self, command: Sequence[str], name: str, tap: Tap) -> None:
        super().__init__()
        self.build = name
        self._command = command
        self._tap = tap
        self._ids = itertools.count(1)
        self._bytes = 0
        self._lines = 0
        self._tail = ""
        self._closing = False

    async def start(self, variables: Mapping[str, str], agent_id: str) -> None:
        """Raises Unusable unless it gets ready, as the agent that it was told to be."""
        running = outside.started(self._command, variables, "agent", stdin=PIPE)
        self._process = await self.resources.enter_async_context(running)
        self._tap.record("out", "process", "agent", self.build)
        watching = asyncio.create_task(self._watch())
        self.resources.callback(watching.cancel)
        try:
            ready = await self._wait_for("the agent's `ready` line", START_SECONDS, ev="ready")
        except WireError as error:
            raise Unusable(f"`{self.build}` did not start: {error}", "agent") from None
        if isinstance(label := ready.get("sdk"), str) and label.strip():
            self.build = f"{brief(label, 80)} ({self.build})"
        if ready.get("agent_id") != agent_id:
            raise Unusable("the agent does not use the key in MESH_AGENT_SEED", "agent")
        extra = ready.get("commands")
        self.commands = [*UPSTREAM_COMMANDS, *list_in(extra)]

    async def command(self, name: str, members: Json) -> Json:
        number = self._send(name, members)
        what, seconds = f"the agent's reply to `{name}`", WAITS_PER_COMMAND * self._tap.patience
        reply = await self._wait_for(what, seconds, ev="reply", id=number)
        if reply.get("ok") is True:
            return reply
        reason = brief(reply.get("error") or "it gave no reason")
        if reply.get("unsupported") is True:
            raise Unusable(f"{self.build} cannot `{name}`: {reason}", "agent")
        if "RATE_LIMITED" in reason:
            raise Throttled(f"the agent's `{name}` drew RATE_LIMITED")
        if "agent_unnamed" in reason:
            raise Missing("the mesh registers only named agents: set MESH_CONFORMANCE_AGENTS_FILE")
        raise WireError(f"the agent could not `{name}`: {reason}", "agent")

    async def close(self) -> None:
        self._closing = True
        self._send("close", {})
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        await self.resources.aclose()

    def _send(self, name: str, members: Json) -> int:
        assert self._process.stdin is not None
        number = next(self._ids)
        line = encode({"id": number, "cmd": name, **members})
        self._tap.record("out", "process", "agent", name, line)
        if not self._process.stdin.is_closing():
            self._process.stdin.write(line + b"\n")
        return number

    async def _wait_for(self, what: str, seconds: float, **members: object) -> Json:
        def found() -> Json:
            wanted = members.items()
            return next((it for it in self.reports if all(it.get(k) == v for k, v in wanted)), {})

        try:
            async with self._tap.waiting(what, seconds, "agent"):
                await self.until(found)
        except Silence as silence:
            # A hung program has broken no rule of the protocol, so there is no verdict.
            raise WireError(f"{silence}{self._output_tail()}", "agent") from None
        return found()

    async def _watch(self) -> None:
        assert self._process.stdout is not None and self._process.stderr is not None
        readers = [
            asyncio.create_task(self._read(self._process.stdout, reports=True)),
            asyncio.create_task(self._read(self._process.stderr, reports=False)),
        ]
        try:
            await readers[0]
            await asyncio.wait(readers[1:], timeout=0.2)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 0.2)
        finally:
            for reader in readers:
                reader.cancel()
        code = self._process.returncode
        fate = "closed its output" if code is None else f"exited with status {code}"
        if not self._closing:
            self.give_up(WireError(f"the agent {fate}{self._output_tail()}", "agent"))

    async def _read(self, stream: asyncio.StreamReader, *, reports: bool) -> None:
        limits = f"{MAX_LINES} lines or {outside.MAX_OUTPUT_BYTES} bytes"
        with suppress(ValueError):  # One line that overruns the stream's buffer.
            while self._bytes <= outside.MAX_OUTPUT_BYTES and self._lines <= MAX_LINES:
                if not (line := await stream.readline()):
                    return
                self._bytes += len(line)
                self._lines += 1
                self._on_line(line.strip().removeprefix(b"\xef\xbb\xbf"), reports)
        self.give_up(Flooded(f"the agent printed more than {limits}", "agent"))

    def _on_line(self, line: bytes, reports: bool) -> None:
        event = parse_object(line) if reports else None
        if event is not None and isinstance(event.get("ev"), str):
            self._tap.record("in", "process", "agent", event["ev"], line)
            self.report(event)
        elif line:
            # Scrubbed before the cut, which could leave an unrecognisable part of a secret.
            words = self._tap.scrub(line.decode(errors="replace"))
            self._tail = f"{self._tail} {words}"[-_TAIL_CHARACTERS:]

    def _output_tail(self) -> str:
        return f"; its last words: {brief(self._tail.strip())}" if self._tail else ""
