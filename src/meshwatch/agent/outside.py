"""Running somebody else's agent, adapter or resolver, with its output tapped and bounded."""

import asyncio
import os
import shlex
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from meshwatch.model.addresses import reveal
from meshwatch.model.errors import Unusable, is_exhaustion
from meshwatch.model.target import SETTINGS, Target
from meshwatch.wire.child import tethered
from meshwatch.wire.errors import Flooded
from meshwatch.wire.tap import Tap

MAX_OUTPUT_BYTES = 1024 * 1024
# An address that refuses at once, for a program that would otherwise fall back on a public host.
NOWHERE = "http://127.0.0.1:1"


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}".strip()


def named_command(target: Target, own: Sequence[str] | None, part: str) -> Sequence[str] | None:
    """The adapter's or resolver's own setting, else `RESOLVER_MJS`, else None for the built-in."""
    if own or target.adapter_script is None:
        return own
    if not target.adapter_script.is_file():
        raise Unusable(f"RESOLVER_MJS names {target.adapter_script}, which is not a file", part)
    return ["node", str(target.adapter_script)]


def describe(command: Sequence[str]) -> str:
    """A command as the name of a build, without its folders."""
    return shlex.join(Path(word).name if word.startswith("/") else word for word in command)


@asynccontextmanager
async def started(
    command: Sequence[str], variables: Mapping[str, str], part: str, *, stdin: int = DEVNULL
) -> AsyncIterator[Process]:
    """Run until the block ends. It inherits no variable that could name another mesh."""
    ours = {setting.variable for setting in SETTINGS.values() if not setting.portable}
    env = {name: value for name, value in os.environ.items() if name not in ours}
    given = {name: reveal(value) for name, value in variables.items()}
    async with AsyncExitStack() as stack:
        try:
            launch = tethered(command, env=env | {"PAN_REGISTRAR": NOWHERE, **given}, stdin=stdin)
            process = await stack.enter_async_context(launch)
        except OSError as error:
            if is_exhaustion(error):
                raise
            raise Unusable(f"cannot run {command[0]}: {error.strerror}", part) from None
        yield process


async def run_to_end(
    command: Sequence[str], variables: Mapping[str, str], tap: Tap, part: str, within: float
) -> Finished:
    name = describe(command)
    tap.record("out", "process", part, name)
    async with (
        started(command, variables, part) as process,
        tap.waiting(f"`{name}` to end", within, part),
    ):
        stdout, stderr = await asyncio.gather(
            _read(process.stdout, part), _read(process.stderr, part)
        )
        finished = Finished(await process.wait(), stdout, stderr)
    tap.record("in", "process", part, name, finished.output.encode(), status=finished.code)
    return finished


async def _read(stream: asyncio.StreamReader | None, part: str) -> str:
    assert stream is not None
    try:
        await stream.readexactly(MAX_OUTPUT_BYTES + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial.decode(errors="replace")
    raise Flooded(f"the {part} printed more than {MAX_OUTPUT_BYTES} bytes", part)
