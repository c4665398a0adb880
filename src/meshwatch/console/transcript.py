"""The newest lines, in order, and a count of those that there was no room for."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from meshwatch.console.lines import Ending, RawMessage, TranscriptLine
from meshwatch.model.text import brief

MAX_LINES = 1000
MAX_BYTES = 16 * 1024 * 1024
_MAX_BACKLOG_TO_DIAGNOSE = 20
_TURN_SECONDS = 0.005


@dataclass(frozen=True)
class Page:
    lines: tuple[TranscriptLine, ...]
    first: int
    """The number of the first line. Each later one has the next."""
    dropped: int


class Transcript:
    """Written on one event loop; `page` may be read from any thread.

    Checking a signature takes longer than receiving it, so arrivals wait in a backlog. Under a
    flood its oldest are dropped, and the connection is still read as fast as it fills.
    """

    def __init__(
        self, listener: Callable[[TranscriptLine], None] | None = None, backlog: int = MAX_LINES
    ) -> None:
        self.skipped = 0
        """Lines that the listener never got."""
        self._listener = listener
        self._max_backlog = backlog
        self._backlog: deque[TranscriptLine | RawMessage] = deque()
        self._backlog_bytes = 0
        self._taken = 0
        self._writer: asyncio.Task[None] | None = None
        self._lock = threading.Lock()
        self._lines: deque[TranscriptLine] = deque()
        self._line_bytes = 0
        self._first = 0

    def page(self) -> Page:
        with self._lock:
            return Page(tuple(self._lines), self._first, self._first + self.skipped)

    def say(self, text: str, *, simulated: bool = False, ending: Ending | None = None) -> None:
        kind = "outcome" if ending else "note"
        self.add(TranscriptLine(time.time(), kind, brief(text, 600), simulated, ending=ending))

    def add(self, entry: TranscriptLine | RawMessage) -> None:
        self._backlog.append(entry)
        self._backlog_bytes += _size(entry)
        self._trim_backlog()
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._catch_up())

    def cut_backlog(self) -> None:
        """Drop all but the newest lines that wait, so that an interrupt ends the output soon."""
        self._max_backlog = MAX_LINES
        self._trim_backlog()

    async def flush(self) -> None:
        """Return once all that waits now is written or dropped, whatever comes behind it."""
        goal = self._taken + len(self._backlog)
        while self._taken < goal:
            self._write_for_a_turn()
            await asyncio.sleep(0)

    def _trim_backlog(self) -> None:
        while len(self._backlog) > self._max_backlog or self._backlog_bytes > 4 * MAX_BYTES:
            self._next_waiting()
            self.skipped += 1

    async def _catch_up(self) -> None:
        while self._backlog:
            await self.flush()

    def _write_for_a_turn(self) -> None:
        turn_ends = time.monotonic() + _TURN_SECONDS
        while self._backlog and time.monotonic() < turn_ends:
            self._write_next()

    def _write_next(self) -> None:
        line = self._next_waiting()
        if isinstance(line, RawMessage):
            line = line.to_line(skip_diagnosis=len(self._backlog) > _MAX_BACKLOG_TO_DIAGNOSE)
        with self._lock:
            self._lines.append(line)
            self._line_bytes += _size(line)
            while len(self._lines) > MAX_LINES or self._line_bytes > MAX_BYTES:
                self._line_bytes -= _size(self._lines.popleft())
                self._first += 1
        if self._listener is not None:
            self._listener(line)

    def _next_waiting(self) -> TranscriptLine | RawMessage:
        entry = self._backlog.popleft()
        self._backlog_bytes -= _size(entry)
        self._taken += 1
        return entry


def _size(entry: TranscriptLine | RawMessage) -> int:
    return len(entry.body if isinstance(entry, TranscriptLine) else entry.data)
