"""Reading and writing the history in a thread. A failure of its file never ends the watch."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from meshwatch.engine.events import Event, HistoryOpened
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Fact, StoredFact
from meshwatch.model.result import Result
from meshwatch.model.summary import LoopState
from meshwatch.store.history import History

T = TypeVar("T")


class Recorder:
    """If the file fails, it is left alone and a history in memory takes over."""

    history: History

    def __init__(
        self,
        path: Path | None,
        publish: Callable[[Event], None],
        on_facts: Callable[[list[StoredFact[Fact]]], None],
        on_failure: Callable[[InputError], None],
    ) -> None:
        """`on_facts` gets every fact on record once, in order, whichever process stored it."""
        self._path, self._publish = path, publish
        self._on_facts, self._on_failure = on_facts, on_failure
        self._thread = ThreadPoolExecutor(1, "meshwatch-history")
        self._unwritten: list[tuple[StoredFact[Fact], Result | None] | LoopState] = []
        self._syncing: asyncio.Future[None] | None = None
        self._open = self._wanted = False
        self._last_fact = 0

    async def open(self) -> None:
        """Read what is on record. Nothing is written before the first `sync`."""
        try:
            self.history = await self._in_thread(lambda: History(self._path))
        except InputError as error:
            self._fall_back(error)
        else:
            self._publish(HistoryOpened(str(self._path)))
        await self._read()
        self._open = True

    async def close(self) -> None:
        try:
            if self._open:
                await self.sync()
        finally:
            self._open = False
            await self._in_thread(self.history.close)
            self._thread.shutdown()

    async def use(self, work: Callable[[History], T]) -> T:
        history = self.history
        try:
            return await self._in_thread(lambda: work(history))
        except InputError as error:
            if history is self.history:
                self._fall_back(error)
                history.close()
            return await self._in_thread(lambda: work(self.history))

    def append(self, entry: StoredFact[Fact], evidence: Result | None = None) -> None:
        self._unwritten.append((entry, evidence))
        if self._open:
            self._start_sync()

    def append_state(self, loop: LoopState | None) -> None:
        if loop and self._open:
            self._unwritten.append(loop)
            self._start_sync()

    async def sync(self) -> None:
        """Return once all that was appended is stored, and all that is stored is handed on."""
        await asyncio.shield(self._start_sync())

    def _start_sync(self) -> "asyncio.Future[None]":
        self._wanted = True
        # A failed writer task is kept, so that the next `sync` raises its error.
        if self._syncing is None or (self._syncing.done() and not self._syncing.exception()):
            self._syncing = asyncio.ensure_future(self._sync())
        return self._syncing

    async def _sync(self) -> None:
        while self._wanted:
            batch, self._unwritten, self._wanted = self._unwritten, [], False
            if batch:
                await self.use(partial(History.append, facts=batch))
            history = self.history
            await self._read()
            if self.history is not history:  # The file failed before these facts were read back.
                self._unwritten[:0], self._wanted = batch, True

    async def _read(self) -> None:
        def news(history: History) -> list[StoredFact[Fact]]:
            history.require_file()
            return history.facts(self._last_fact)

        if entries := await self.use(news):
            self._last_fact = entries[-1].number
            self._on_facts(entries)

    def _fall_back(self, error: InputError) -> None:
        self.history = History(None, self._last_fact)
        self._publish(HistoryOpened(None))
        self._on_failure(error)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
