"""A watcher in a child process, so that neither a sweep nor a repaint ever waits for the other.

The two exchange lines of JSON over a socket pair:

    to the child     first what to watch, then {"id": 1, "call": an order or a question, "by": who}
    from the child   {"lab": its settings}, once, if it has started a lab
                     {"events": [...]}
                     {"to": 1, "answer": ...} or {"to": 1, "refused": why}
                     {"bad_input": why} or {"failed": why, "trace": ...}, last

The child cleans up and ends when the socket closes, so it goes however its parent goes. Its
standard input closes at the same moment, which it can notice even if its event loop hangs.
"""

from __future__ import annotations

import asyncio
import gc
import itertools
import json
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from meshwatch.engine.watcher import CLEANUP_SECONDS, STOPPED, Order, WatcherFailed
from meshwatch.model.errors import InputError

if TYPE_CHECKING:
    from meshwatch.engine.events import Event
    from meshwatch.engine.questions import Question

T = TypeVar("T")
OVERDUE = 4
"""The exit code of a child that gave up on its clean-up."""
_LONGEST_LINE = 2**30  # A whole bundle is one answer.


class ChildWatcher:
    def __init__(
        self, module: str, launch: Callable[[], object], descriptors: Sequence[int] = ()
    ) -> None:
        """The child runs `module`, with the socket's descriptor as its argument. `launch` says what
        to watch, and is called in a thread. The child inherits `descriptors`."""
        self.lab_settings: dict[str, str] = {}
        """Of the lab that the child has started, from `Started` on."""
        self._module, self._launch, self._descriptors = module, launch, descriptors
        self._process: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None
        self._outgoing: asyncio.StreamWriter | None = None
        self._numbers = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._closed = False
        self._lock = threading.Lock()

    async def events(self) -> AsyncIterator[Sequence[Event]]:
        if (link := self._spawn()) is None:
            return
        launch, read = await asyncio.to_thread(self._prepare)
        incoming, self._outgoing = await asyncio.open_connection(sock=link, limit=_LONGEST_LINE)
        self._outgoing.write(launch)
        try:
            with suppress(ConnectionError):
                while (line := await incoming.readline()).endswith(b"\n"):
                    match json.loads(line):
                        case {"events": batch}:
                            yield read(batch)
                        case frame:
                            self._on_frame(frame)
        finally:
            self._outgoing.close()
            self._outgoing = None
            for number in list(self._awaited):
                self._on_frame({"to": number, "refused": STOPPED})
        if not self._closed:
            await asyncio.to_thread(self._raise_if_killed)

    async def ask(self, question: Question[T]) -> T:
        from meshwatch.engine.watchers.codec import answer_reader

        return cast(T, answer_reader(question)(await self._call(question)))

    async def order(self, order: Order, by: str = "") -> None:
        await self._call(order, by)

    def close(self) -> bool:
        with self._lock:
            self._closed = True
            if not (self._process and self._process.stdin and self._link):
                return True
            with suppress(OSError), self._link:
                self._link.shutdown(socket.SHUT_RDWR)
            self._process.stdin.close()
        try:
            return self._process.wait(CLEANUP_SECONDS) != OVERDUE
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its lab goes with it.
            self._process.wait()
            return False

    def _spawn(self) -> socket.socket | None:
        """The event loop gets a duplicate of the socket, since `close` may outlive the loop."""
        with self._lock:
            if self._closed:
                return None
            self._link, theirs = socket.socketpair()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", self._module, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *self._descriptors],
                    start_new_session=True,  # It has no terminal to write on or get signals from.
                )
            return self._link.dup()

    def _prepare(self) -> tuple[bytes, Callable[[object], Sequence[Event]]]:
        """Slow, so it waits until the child has been started."""
        from meshwatch.engine.events import Event
        from meshwatch.engine.watchers.codec import encode, reader

        prepared = encode(self._launch()), reader(tuple[Event, ...])
        gc.freeze()  # Or each full collection would walk those modules, and keys would wait.
        return prepared

    async def _call(self, call: object, by: str = "") -> object:
        from meshwatch.engine.watchers.codec import encode

        if self._outgoing is None:
            raise InputError(STOPPED)
        number = next(self._numbers)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        self._outgoing.write(encode({"id": number, "call": call, "by": by}))
        try:
            return await self._awaited[number]
        finally:
            del self._awaited[number]

    def _on_frame(self, frame: dict[str, Any]) -> None:
        match frame:
            case {"lab": settings}:
                self.lab_settings = settings
            case {"to": number} if (reply := self._awaited.get(number)) and not reply.done():
                if "refused" in frame:
                    reply.set_exception(InputError(frame["refused"]))
                else:
                    reply.set_result(frame["answer"])
            case {"bad_input": why}:
                raise InputError(why)
            case {"failed": why, "trace": trace}:
                failure = WatcherFailed(why)
                failure.add_note(trace)
                raise failure

    def _raise_if_killed(self) -> None:
        assert self._process is not None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if code := self._process.returncode:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            raise WatcherFailed(f"its process {how}")
