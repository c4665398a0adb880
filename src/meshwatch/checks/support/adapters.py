"""The adapter under test, driven through the command line of docs/implementations.md#an-adapter."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from meshwatch.agent import outside
from meshwatch.agent.adapter import Adapter
from meshwatch.agent.adapter_agent import CHAT
from meshwatch.agent.builtin import NotRegistered
from meshwatch.agent.client import Client
from meshwatch.checks.base.holdings import registration
from meshwatch.checks.context import Context
from meshwatch.checks.needs import Need
from meshwatch.checks.support.adapter_folder import state_folder, write_private
from meshwatch.checks.support.agents import OVERTAKING_SECONDS, mesh_variables
from meshwatch.checks.support.blocks import blamed_on
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import BUILT_IN
from meshwatch.model.status import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import jsontext
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.store.files import read_bytes
from meshwatch.wire.errors import BadAnswer, Flooded, NoResponders, WireError
from meshwatch.wire.waiting import end_tasks

PART = "adapter"
# Upstream allows this long for the start, and a `reply` waits this long for its acknowledgement.
SLOW_SECONDS = 30
DEADLINE = 120
# Upstream's adapter also asks the registry about each sender.
COSTS = {Quota.SERVICE: 8}
LEAVES = "a presence entry for an outside adapter's own node key"
# What upstream's adapter prints when a mesh's rules keep it from answering anyone.
_NOT_ALLOWED_TO_SEND = re.compile("cannot send anything until|sends nothing until")
_COULD_NOT_ASK = re.compile("nothing is sent until|could not be asked whether")

ADAPTER = Need(
    "an adapter that runs, if one is named",
    lambda session: outside.named_command(session.target, session.target.adapter_cmd, PART),
)


class AdapterUnderTest:
    """The built-in one, in process. `OutsideAdapter` runs a program instead."""

    build = BUILT_IN

    def __init__(self, ctx: Context, key: KeyPair, folder: Path) -> None:
        self.id = key.public
        self.folder = folder
        self._ctx = ctx
        self._key = key
        self._log = ""
        self._listening: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    async def start(self, *mode: str) -> None:
        """Start the listener, and return once it says so."""
        ctx = self._ctx
        arguments = ["start", *mode, "--name", f"{ctx.check.id}-adapter"]
        entry = ctx.hold(registration, self._key)
        self._record("out", "start", shlex.join(arguments))
        self._listener = self.spawn(self._listen(arguments))
        try:
            async with ctx.tap.waiting("the adapter to say `listening`", SLOW_SECONDS, PART):
                either = [self._listener, self._listening]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not self._listening.done():
                await self._listener
        except (NotRegistered, NoResponders) as refusal:
            entry.settle()  # Nothing was created.
            if isinstance(refusal, NotRegistered):
                ctx.expect_registered("the adapter", refusal.answer)
            raise
        finally:
            self._record("in", "start", self._log)
        self._judge_banner()

    def spawn(self, work: Awaitable[object]) -> asyncio.Future[object]:
        """Run `work` until it ends or the check does."""
        task = asyncio.ensure_future(work)

        async def stop() -> None:
            await end_tasks([task])
            await asyncio.gather(task, return_exceptions=True)

        self._ctx.resources.push_async_callback(stop)
        return task

    def expect_mode(self, mode: str) -> None:
        reported = sorted(set(re.findall(r"mode\s+(pipe|inbox)", self._log)))
        with self._ctx.apart():
            self._ctx.expect_equal(
                rules.ADAPTER_REPORTS_ITS_MODE, reported, [mode], what="modes reported"
            )

    def expect_its_own(self, what: str, message: Json) -> None:
        self._ctx.expect_equal(
            rules.AGENT_SIGNS_ENVELOPES, message["from"], self.id, what="`from`", about=what
        )

    def chat(self, sender: Client, text: str) -> Json:
        return sender.build_request(self.id, CHAT, {"text": text})

    async def set_stance(self, stance: str, sender: Client) -> None:
        await self.command("contacts", stance, sender.id, "meshwatch")

    async def command(self, *arguments: str) -> str:
        """What it prints. As upstream, a command is judged by its effect, not its exit code."""
        finished = await self._run(arguments)
        if finished.code:
            said = brief(finished.output[-200:])
            self._ctx.remark(f"`{arguments[0]}` exited with status {finished.code}: {said}")
        return finished.stdout

    async def inbox(self) -> list[Json]:
        printed = await self.command("inbox", "--json")
        if (entries := entries_in(printed)) is None:
            raise BadAnswer(f"`inbox --json` printed no JSON list: {brief(printed)}", PART)
        return entries

    async def stored(self) -> list[Json]:
        """Whatever it has filed, by its command if that works in this mode, and by its file."""
        file = self.folder / "inbox.json"
        listed = entries_in((await self._run(["inbox", "--json"])).stdout)
        kept = entries_in(read_bytes(file).decode(errors="replace")) if file.is_file() else None
        return [*(listed or ()), *(kept or ())]

    async def stays_out(self, message: Json, traces: Callable[[], Awaitable[object]]) -> bool:
        """Assert, now and at the second look, that a blocked sender's `message` left no traces."""

        async def look() -> object:
            self.raise_if_stopped()
            return await traces() or "nothing"

        rule = rules.ADAPTER_RUNS_NOTHING_BLOCKED
        return await self._ctx.stays(
            rule, look, "nothing", what="what it ran or queued", cites=[message]
        )

    async def let_stragglers_in(self) -> None:
        """For a check that takes no second look: an outside adapter may handle a sentinel before
        the message that it follows."""
        if self.build != BUILT_IN:
            await self._ctx.grace(OVERTAKING_SECONDS, "what the sentinel may have overtaken")

    def raise_if_stopped(self) -> None:
        """Raise if the adapter has ended, since the lack of an answer would then prove nothing."""
        if self._listener.done() and not self._listener.cancelled():
            self._listener.result()

    async def _listen(self, arguments: Sequence[str]) -> None:
        """Never returns: it is cancelled, or raises why it ended."""
        await self._built_in(PART, lambda line: self._on_output(f"{line}\n")).run(arguments)

    async def _run(self, arguments: Sequence[str]) -> outside.Finished:
        self._record("out", arguments[0], shlex.join(arguments))
        lines: list[str] = []
        try:
            await self._built_in(f"{PART} {arguments[0]}", lines.append).run(arguments)
            finished = outside.Finished(0, "\n".join(lines), "")
        except InputError as error:
            finished = outside.Finished(2, "\n".join(lines), str(error))
        self._record("in", arguments[0], finished.output)
        return finished

    def _built_in(self, label: str, say: Callable[[str], None]) -> Adapter:
        ctx = self._ctx
        return Adapter(self.folder, say, lambda key: ctx.client(label, key), ctx.node())

    def _on_output(self, text: str) -> None:
        self._log += text
        if len(self._log) > outside.MAX_OUTPUT_BYTES:
            raise Flooded(f"the adapter printed more than {outside.MAX_OUTPUT_BYTES} bytes", PART)
        if not self._listening.done() and re.search("^listening", self._log, re.M):
            self._listening.set_result(None)

    def _judge_banner(self) -> None:
        if self.id not in self._log:
            raise Unusable(f"`{self.build}` does not print the key in its identity.json", PART)
        if _NOT_ALLOWED_TO_SEND.search(self._log):
            raise Missing(
                "this adapter answers only as a named or enrolled agent: run `meshwatch enroll`, "
                "or set MESH_CONFORMANCE_AGENTS_FILE to a pool of such keys"
            )
        if _COULD_NOT_ASK.search(self._log):
            why = "could not ask whether its key may send; see REGISTRAR and STOREFRONT_BASE"
            raise Unusable(f"`{self.build}` {why}", PART)

    def _record(self, direction: Literal["out", "in"], verb: str, text: str) -> None:
        said = text.replace(str(self.folder), "<state>").encode()
        self._ctx.tap.record(direction, "process", PART, verb, said)


class OutsideAdapter(AdapterUnderTest):
    def __init__(self, ctx: Context, key: KeyPair, folder: Path, command: Sequence[str]) -> None:
        super().__init__(ctx, key, folder)
        self.build = outside.describe(command)
        self._command = command
        # A copy, since upstream's adapter rewrites the file when it renews.
        credential = ctx.session.credential().reveal_file().encode()
        self._variables = mesh_variables(ctx) | {
            "MESH_ADAPTER_STATE": str(folder),
            "MESH_CREDS_FILE": str(write_private(folder / "mesh.creds", credential)),
            "STREAM_BRAIN": "",
            # Each of these would otherwise default to a public host.
            "MESH_GUEST_URL": f"{ctx.target.api or outside.NOWHERE}/v1/guest",
            **dict.fromkeys(("MESH_CONSOLE", "MESH_RELEASES_URL", "CATALOG_URL"), outside.NOWHERE),
        }

    async def _listen(self, arguments: Sequence[str]) -> None:
        async with outside.started([*self._command, *arguments], self._variables, PART) as process:
            await asyncio.gather(self._read(process.stdout), self._read(process.stderr))
            code = await process.wait()
        # Scrubbed before the cut, which could leave an unrecognisable part of a secret.
        words = brief(" ".join(self._ctx.tap.scrub(self._log).split())[-300:])
        fate = f"exited with status {code}" + (f"; its last words: {words}" if words else "")
        if self._listening.done():
            raise BadAnswer(f"the adapter {fate}", PART)
        raise Unusable(f"`{self.build}` did not start: it {fate}", PART)

    async def _run(self, arguments: Sequence[str]) -> outside.Finished:
        command, tap = [*self._command, *arguments], self._ctx.tap
        seconds = SLOW_SECONDS + tap.patience
        return await outside.run_to_end(command, self._variables, tap, PART, seconds)

    async def _read(self, stream: asyncio.StreamReader | None) -> None:
        while stream and (data := await stream.read(65536)):
            self._on_output(data.decode(errors="replace"))


@asynccontextmanager
async def adapter_under_test(ctx: Context) -> AsyncIterator[AdapterUnderTest]:
    """One of the check's identities as an adapter that is not yet started. Connect first, so that
    it shares the check's broker and is not blamed for a dead one."""
    key = ctx.identity()
    ctx.tap.name_key(key.public, "adapter")
    command = outside.named_command(ctx.target, ctx.target.adapter_cmd, PART)
    folder = await ctx.resources.enter_async_context(state_folder(ctx, key))
    if command:
        adapter: AdapterUnderTest = OutsideAdapter(ctx, key, folder, command)
    else:
        adapter = AdapterUnderTest(ctx, key, folder)
    ctx.answered_by(UnderTest.ADAPTER, adapter.build)
    try:
        yield adapter
    except WireError as error:
        if error.part == "agent":
            error.part = PART
            with blamed_on(error.rule):
                adapter.raise_if_stopped()
        raise
    adapter.raise_if_stopped()


def entries_in(printed: str) -> list[Json] | None:
    """The list in a command's output, whatever banner is around it."""
    try:
        entries = jsontext.parse(printed[printed.find("[") : printed.rfind("]") + 1])
    except jsontext.BadJson:
        return None
    return [it for it in entries if isinstance(it, dict)] if isinstance(entries, list) else None


def mentioning(text: str, entries: Sequence[Json]) -> list[Json]:
    return [entry for entry in entries if text in str(entry.get("text"))]
