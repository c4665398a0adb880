"""One watcher's events, kept so that any number of readers can join, fall behind and resume."""

import asyncio
import math
import os
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from meshwatch.engine import clock, events
from meshwatch.engine.board import Board
from meshwatch.engine.events import Event
from meshwatch.engine.watcher import HEARTBEAT_DEADLINE, STOPPED, Watcher
from meshwatch.engine.watchers.backlog import subject_of
from meshwatch.engine.watchers.codec import encode
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.service.certificate import ServedCertificate
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.freshness import as_it_stands

_KEPT_BYTES = 16 * 1024 * 1024


class Feed:
    """A reader holds only a position in it, so a slow one costs nothing and delays nobody."""

    def __init__(self, target: Target, certificate: ServedCertificate | None = None) -> None:
        """The expiry of `certificate` is added to the headroom that the watcher measures."""
        self.target, self._certificate = target, certificate
        self.listeners: list[Callable[[Event], None]] = []
        self.heard_at = -math.inf
        self._woke_at = -math.inf
        """When the watcher was last heard after a silence."""
        self._watcher: Watcher | None = None
        self._news = asyncio.Event()
        self._reset()

    @property
    def watcher(self) -> Watcher:
        if self._watcher is None:
            raise InputError(STOPPED)
        return self._watcher

    @property
    def is_alive(self) -> bool:
        return self._watcher is not None and clock.now() < self._quiet_after

    @property
    def position(self) -> str:
        return f"{self._epoch}-{self._count}"

    async def follow(self, watcher: Watcher) -> None:
        """Until that watcher ends. Raises what ended it."""
        try:
            async for batch in watcher.events():
                if self._watcher is None:
                    self._watcher = watcher
                    self._reset()
                self._publish([*batch, *self._own_headroom(batch)])
        finally:
            self._watcher, self._has_ended = None, True
            self._wake()

    def publish_notice(self, notice: events.Notice) -> None:
        """A notice from the service itself. It does not count as the watcher's heartbeat."""
        self._publish([notice], heartbeat=False)

    def verdict(self) -> Verdict:
        board, now = self.board, clock.now()
        stopped, quiet = self._has_ended or board.stopping, now > self._quiet_after
        # After a suspension the verdict is out of date until the watcher has swept again.
        has_swept = board.sweep is None or board.sweep.at > self._woke_at
        stuck = board.is_stuck(now) or not has_swept
        return as_it_stands(board.verdict, stopped=stopped, quiet=quiet, stuck=stuck)

    async def wait(self, seconds: float) -> bool:
        """For the next batch, which may be only a heartbeat."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._news.wait(), seconds)
        return False

    def since(self, position: str) -> bytes:
        """The later events as a JSON array. A position that is unknown or too old gets a
        snapshot instead: a `Started`, and the latest event on each subject."""
        epoch, _, count = position.partition("-")
        behind = self._count - int(count) if count.isdecimal() and len(count) < 16 else -1
        if epoch != self._epoch or not 0 <= behind <= len(self._batches):
            return encode(self._snapshot()).rstrip()
        return b"[%s]" % b",".join(self._batches[-back] for back in range(behind, 0, -1))

    def _reset(self) -> None:
        self.board = Board.empty(self.target.name)
        self._epoch, self._count, self._bytes = os.urandom(6).hex(), 0, 0
        self._batches: deque[bytes] = deque()
        self._latest: dict[Hashable, Event] = {}
        self._quiet_after, self._has_ended = math.inf, False

    def _own_headroom(self, batch: Sequence[Event]) -> list[Event]:
        """Each `HeadroomMeasured` replaces the whole list, so ours repeats the watcher's latest."""
        measured = (it for it in reversed(batch) if isinstance(it, events.HeadroomMeasured))
        latest = next((it.headroom for it in measured), self.board.headroom)
        if self._certificate is None or (own := self._certificate.headroom()) in latest:
            return []
        return [events.HeadroomMeasured((*(it for it in latest if it.key != own.key), own))]

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _publish(self, batch: Sequence[Event], *, heartbeat: bool = True) -> None:
        for event in batch:
            self.board.apply(event)
            self._latest.pop(subject := subject_of(event), None)
            self._latest[subject] = event
        if heartbeat:
            self.heard_at = clock.now()
            if self.heard_at > self._quiet_after:
                self._woke_at = self.heard_at
            self._quiet_after = self.heard_at + HEARTBEAT_DEADLINE[self.board.paused]
        if batch:
            self._batches.append(encode(batch)[1:-2])
            self._count, self._bytes = self._count + 1, self._bytes + len(self._batches[-1])
            while self._bytes > _KEPT_BYTES:
                self._bytes -= len(self._batches.popleft())
        self._wake()
        for event in batch:
            for listener in self.listeners:
                listener(event)

    def _snapshot(self) -> list[Event]:
        snapshot: list[Event] = []
        for event in self._latest.values():
            match event:
                case events.Recalled(id) if self.board.rows[id].finished is not None:
                    continue
                case events.CheckFinished(result) if result.counts:
                    earlier = tuple(self.board.rows[result.id].recent)[:-1]
                    snapshot.append(events.Recalled(result.id, earlier, None))
                case events.IncidentsChanged(incidents):
                    event = events.IncidentsChanged(incidents, ())  # Not announced as new again.
            snapshot.append(event)
        return snapshot
