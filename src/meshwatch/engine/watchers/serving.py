"""The child's end of the socket that `child.py` describes: it serves a watcher to its parent."""

import asyncio
import json
import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from meshwatch.engine.questions import AnyQuestion, Question
from meshwatch.engine.watcher import Order, Stop, Watcher
from meshwatch.engine.watchers.codec import encode, reader
from meshwatch.model.errors import InputError, Missing, Unusable, describe_mishap
from meshwatch.model.text import redact

# Events gather for this long, so that a sweep wakes the parent a few times and not hundreds.
_BATCH_SECONDS = 0.08


async def serve(watcher: Watcher, link: socket.socket) -> None:
    """Until the watch ends, which it does when the parent hangs up. Raises what ended it."""
    incoming, outgoing = await asyncio.open_connection(sock=link.dup(), limit=2**24)
    outgoing.transport.set_write_buffer_limits(0)

    async def send(frame: object) -> None:
        """While the parent does not read, this waits, and events stay in the watcher's backlog."""
        with suppress(OSError):
            if not outgoing.is_closing():
                outgoing.write(encode(frame))
                await outgoing.drain()

    async def reply(number: int, call: Order | Question[Any], by: str) -> None:
        try:
            answer = await (
                watcher.ask(call) if isinstance(call, Question) else watcher.order(call, by)
            )
            await send({"to": number, "answer": answer})
        except Exception as error:  # A question that goes wrong is no reason to stop watching.
            said = str(error) if isinstance(error, InputError) else describe_mishap(error)
            await send({"to": number, "refused": redact(said)})

    async def serve_calls() -> None:
        read, replies = reader(Order | AnyQuestion), set[asyncio.Task[None]]()
        try:
            with suppress(OSError):
                async for line in incoming:
                    frame = json.loads(line)
                    task = asyncio.create_task(reply(frame["id"], read(frame["call"]), frame["by"]))
                    replies.add(task)
                    task.add_done_callback(replies.discard)
        finally:
            await watcher.order(Stop())

    calls = asyncio.create_task(serve_calls())
    try:
        async for batch in watcher.events():
            await send({"events": batch})
            if batch:
                await asyncio.sleep(_BATCH_SECONDS)
    finally:
        calls.cancel()
        outgoing.close()


@contextmanager
def reporting_failure(link: socket.socket) -> Iterator[None]:
    """Tell the parent of any error, and exit."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | Missing | Unusable):
            frame = {"bad_input": str(error)}
        else:
            trace = "".join(traceback.format_exception(error))
            frame = {"failed": f"{type(error).__name__}: {error}", "trace": trace}
        with suppress(OSError):  # The parent may be gone.
            link.setblocking(True)
            link.sendall(encode({name: redact(text) for name, text in frame.items()}))
        raise SystemExit(1) from None
