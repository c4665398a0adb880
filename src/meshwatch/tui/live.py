"""A watcher as a source for the screens."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from meshwatch.engine import clock
from meshwatch.engine.board import Board
from meshwatch.engine.watcher import HEARTBEAT_DEADLINE, STOPPED, Order, Watcher, WatcherFailed
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.tui.source import DECISION_TONES, Happening, Source
from meshwatch.verdict.decision import Reason, Verdict

if TYPE_CHECKING:
    from meshwatch.engine.events import Event
    from meshwatch.engine.questions import Question

T = TypeVar("T")
_ORDER_SECONDS = 30
_NO_ANSWER = "the monitor does not answer"


class LiveSource(Source):
    def __init__(
        self,
        board: Board,
        watcher: Watcher,
        own_target: Callable[[], Target] | None = None,
        *,
        attached_to: str | None = None,
    ) -> None:
        """`own_target` is for the console, if this machine has the mesh's settings. It is called
        only once the watcher runs, and with it any lab."""
        super().__init__(board)
        self.own_target, self.attached_to = own_target, attached_to
        self.began = False
        """Whether the watcher got as far as running."""
        self._watcher = watcher
        self._closing = self._heard_paused = False
        self._unread: list[Event] = []
        self._listening: asyncio.Task[None] | None = None
        self._silence: asyncio.TimerHandle | None = None

    def require_orders(self) -> None:
        if not self.takes_orders:
            why = "--readonly" if self.asked_readonly else "this token may only read"
            raise InputError(f"{why}: cannot give orders to a watcher that others share")
        self._require_answers()

    async def order(self, order: Order) -> None:
        self.require_orders()
        try:
            async with asyncio.timeout(_ORDER_SECONDS):
                await self._watcher.order(order)
        except TimeoutError:
            raise InputError(f"{_NO_ANSWER}; it may yet carry this out") from None

    async def ask(self, question: Question[T], patience: float = 15) -> T:
        self._require_answers()
        try:
            async with asyncio.timeout(patience):
                return await self._watcher.ask(question)
        except TimeoutError:
            raise InputError(_NO_ANSWER) from None

    def start(self, wake: Callable[[], object]) -> None:
        """`wake` is called when there is something to `read`, or the watcher is lost or back."""
        self._listening = asyncio.create_task(self._listen(wake))
        if self.attached_to:  # It is already running, so its first heartbeat has a deadline too.
            self._expect_within(HEARTBEAT_DEADLINE[True], wake)

    def read(self) -> list[Event]:
        """Bring the board up to date, and give the events that did it."""
        news, self._unread = self._unread, []
        for event in news:
            self._apply(event)
        return news

    def close(self) -> bool:
        """As `Watcher.close`."""
        self._closing = True
        return self._watcher.close()

    def _require_answers(self) -> None:
        if self.failure is not None:
            raise InputError(STOPPED)
        if self.is_quiet(clock.now()):
            raise InputError(_NO_ANSWER)
        if not self.began:
            raise InputError("the monitor is still starting")

    async def _listen(self, wake: Callable[[], object]) -> None:
        try:
            async for batch in self._watcher.events():
                self._on_batch(batch, wake)
            failure: Exception = WatcherFailed("it was told to end by another program")
        except Exception as error:
            failure = error
        if not self._closing:
            self.failure = failure
            wake()

    def _on_batch(self, batch: Sequence[Event], wake: Callable[[], object]) -> None:
        from meshwatch.engine import events  # After the first paint.

        if (batch and not self._unread) or self.is_quiet(clock.now()):
            wake()
        for event in batch:  # The board is not up to date until the next repaint.
            if isinstance(event, events.Paused | events.Started):
                self._heard_paused = event == events.Paused(True)
        self.began = True
        self._unread += batch
        self._expect_within(HEARTBEAT_DEADLINE[self._heard_paused], wake)

    def _expect_within(self, patience: float, wake: Callable[[], object]) -> None:
        self.quiet_after = clock.now() + patience
        if self._silence:
            self._silence.cancel()
        self._silence = asyncio.get_running_loop().call_later(patience + 0.05, wake)

    def _apply(self, event: Event) -> None:
        from meshwatch.engine import events  # After the first paint.

        before, had_history = self.board.verdict, self.board.history is not None
        self.board.apply(event)
        if isinstance(event, events.Started):
            self.changed_after, self.last_marker, self.causes, self.evidence = 0, None, {}, {}
            if had_history:
                self.happenings.append(Happening(time.time(), "↻", "warn", "the watcher is back"))
        elif isinstance(event, events.CheckFinished):
            self.trends.apply(event.run)
        elif isinstance(event, events.Marked):
            self.note_marker(event.marker)
        elif isinstance(event, events.VerdictChanged):
            self._note_verdict(event.verdict, before)

    def _note_verdict(self, verdict: Verdict, before: Verdict) -> None:
        self.causes = {run.check: run for run in verdict.runs if run.status.is_red}
        if verdict.kind not in (before.kind, Reason.WAITING):
            tone = DECISION_TONES[verdict.decision]
            self.happenings.append(Happening(time.time(), verdict.decision, tone, verdict.reason))
