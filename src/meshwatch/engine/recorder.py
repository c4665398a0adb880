"""The engine's way to the history: off the event loop, and never a reason to stop watching."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from meshwatch.engine.events import Event, HistoryOpened, Notice
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.history import History, history_path

T = TypeVar("T")


class Recorder:
    """If the file fails, it is left alone and a history in memory takes over."""

    history: History

    def __init__(self, target: Target, tell: Callable[[Event], None]) -> None:
        self._path = history_path(target)
        self._tell = tell
        self._thread = ThreadPoolExecutor(1, "meshwatch-history")
        self._unwritten: list[tuple[Run, Result | None]] = []
        self._writing: asyncio.Future[None] | None = None
        self._last_marker = 0

    async def open(self) -> None:
        try:
            self.history = await self._in_thread(lambda: History(self._path))
        except InputError as error:
            self._fall_back(error)
        else:
            self._tell(HistoryOpened(self.history))
        await self.new_markers()

    async def close(self) -> None:
        if self._writing is not None:
            await self._writing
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

    def add(self, run: Run, result: Result) -> None:
        self._unwritten.append((run, result))
        if self._writing is None or self._writing.done():
            self._writing = asyncio.ensure_future(self._write())

    async def mark(self, marker: Marker) -> None:
        await self.use(lambda history: history.mark(marker))

    async def new_markers(self) -> list[Marker]:
        """Those dropped since the last call, by any process."""
        markers = await self.use(lambda history: history.markers(self._last_marker))
        markers = [marker for marker in markers if marker.id > self._last_marker]
        self._last_marker = markers[-1].id if markers else self._last_marker
        return markers

    async def _write(self) -> None:
        while self._unwritten:
            batch, self._unwritten = self._unwritten, []
            await self.use(partial(History.add, entries=batch))

    def _fall_back(self, error: InputError) -> None:
        self.history, self._last_marker = History(None), 0
        self._tell(HistoryOpened(self.history))
        aside = "it is left as it is, results are kept in memory, and `meshwatch mark` is not seen"
        self._tell(Notice("history", f"{error}; {aside}"))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
