"""The tasks of one event loop, which end together, and orders to it from other threads."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from meshwatch.wire.waiting import end_tasks


class Supervisor:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.crash: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._orders: deque[Callable[[], object]] = deque()

    def start_orders(self) -> None:
        """Start carrying out orders, beginning with those that were queued before the loop ran."""
        self._loop = asyncio.get_running_loop()
        self._carry_out()

    def order(self, order: Callable[[], object]) -> None:
        """Any thread may call it."""
        self._orders.append(order)
        if self._loop is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._carry_out)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    async def end(self) -> None:
        await end_tasks(self._tasks)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        # A monitor with a dead part would go on showing old results, so it ends instead.
        if not task.cancelled() and (error := task.exception()):
            self.crash = self.crash or error
            self.stopping.set()

    def _carry_out(self) -> None:
        while self._orders:
            self._orders.popleft()()
