"""Child processes that cannot outlive us."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO

MAX_LINE_BYTES = 4 * 1024 * 1024


@asynccontextmanager
async def tethered(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    stdin: int = DEVNULL,
    stdout: int | IO[bytes] = PIPE,
    stderr: int | IO[bytes] = PIPE,
) -> AsyncIterator[Process]:
    """Run `command` until the block ends, then kill it with all that it started.

    It shares a process group with a shell that waits on a pipe from us. If we are killed, the
    pipe closes and the shell kills the group. Raises OSError if the command cannot start.
    """
    tether = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", "read _; kill -9 0"),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        process_group=0,
    )
    started = [tether]
    try:
        child = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=tether.pid,
            limit=MAX_LINE_BYTES,
        )
        started.append(child)
        yield child
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(tether.pid, signal.SIGKILL)
        for process in started:
            await _reap(process)


async def _reap(process: Process) -> None:
    transport = process._transport  # type: ignore[attr-defined]
    # Unread output would keep the pipes open, and wait() with them.
    for descriptor in range(3):
        if pipe := transport.get_pipe_transport(descriptor):
            pipe.close()
    await process.wait()
    transport.close()
