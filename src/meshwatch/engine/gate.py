"""A monitor that stops at its first final verdict."""

import asyncio
from collections.abc import Callable, Sequence

from meshwatch.engine import events
from meshwatch.engine.events import Decision
from meshwatch.engine.monitor import Monitor
from meshwatch.engine.options import LoopOptions
from meshwatch.model.target import Target


class Gate:
    def __init__(
        self,
        target: Target,
        ids: Sequence[str],
        options: LoopOptions,
        listener: Callable[[events.Event], None],
    ) -> None:
        self._monitor = Monitor(target, ids, options, self._hear)
        self._listener = listener
        self._closed = False
        self.board = self._monitor.board
        self.verdict = self.board.verdict

    async def decide(self, timeout: float) -> events.Verdict:
        timer = asyncio.get_running_loop().call_later(timeout, self.close)
        try:
            await self._monitor.run()
        finally:
            timer.cancel()
        return self.verdict

    def close(self) -> None:
        self._closed = True
        self._monitor.stop()

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.VerdictChanged):
            # A run that ends while the gate closes can still take a go-ahead back, never give one.
            worse = (
                self.verdict.decision is Decision.PROCEED
                or event.verdict.decision is Decision.ROLL_BACK
            )
            if self._closed and not worse:
                return
            self.verdict = event.verdict
        self._listener(event)
        if self.verdict.decision is not Decision.HOLD or self.verdict.final:
            self.close()
