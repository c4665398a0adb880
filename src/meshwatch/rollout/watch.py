"""The monitor that runs throughout a rollout: waiting on it, and passing on its verdicts."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from meshwatch.engine import events
from meshwatch.engine.board import Board
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.monitor import Monitor
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.facts import Phase
from meshwatch.model.target import Target
from meshwatch.verdict.decision import Decision, Verdict


class Ended(Exception):
    """The rollout was interrupted, or its monitor has stopped."""


class RolloutWatch:
    running: asyncio.Task[None]

    def __init__(
        self,
        target: Target,
        checks: Sequence[CheckInfo],
        options: LoopOptions,
        listener: Callable[[events.Event], None],
    ) -> None:
        self.board, self.listener = Board(target, checks, options), listener
        self.monitor = Monitor(target, self.board.rows, options, self._on_event)
        self.interrupted = False
        self.decided: Verdict | None = None
        """Once it is set, only a worse verdict replaces it."""
        self._news = asyncio.Event()

    def start(self) -> None:
        self.running = asyncio.create_task(self.monitor.run())
        self.running.add_done_callback(lambda _: self._news.set())

    def interrupt(self) -> None:
        self.interrupted = True
        self._news.set()

    def raise_if_ended(self) -> None:
        if self.interrupted or self.running.done():
            raise Ended

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """Test `condition` after each event. False once the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    self.raise_if_ended()
                    if condition():
                        return True
                    self._news.clear()
                    await self._news.wait()
        return False

    def _on_event(self, event: events.Event) -> None:
        self.board.apply(event)
        self._news.set()
        if isinstance(event, events.VerdictChanged):
            rollout, later = self.monitor.record.fold.rollout, event.verdict
            if decided := self.decided:
                if later.decision is decided.decision or not decided.gives_way_to(later):
                    return
                self.decided = later
            elif rollout is None or rollout.phase is Phase.BEFORE:
                return
            elif rollout.phase is Phase.FIT and later.decision is Decision.PROCEED:
                return  # A PROCEED before the deploy only means that the mesh is fit.
        self.listener(event)
