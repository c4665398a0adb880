"""Event loops for the screen and the engine, of which the screen has the right of way.

Python runs one thread at a time, and two busy ones slow each other far more than by half. So the
engine stands still between two of its callbacks while the screen is at work, but only briefly in
each turn of its loop, so that a slow repaint never becomes a check's timeout.
"""

import asyncio
import selectors
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

_MOST_WAIT_SECONDS = 0.015

_screen_rests = threading.Event()
_screen_rests.set()

_Ready = list[tuple[selectors.SelectorKey, int]]


class _ScreenSelector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> _Ready:
        if timeout != 0:
            _screen_rests.set()
        try:
            return super().select(timeout)
        finally:
            _screen_rests.clear()


class _EngineSelector(selectors.DefaultSelector):
    patience = 0.0
    """Seconds for which the engine may still wait in this turn."""

    def select(self, timeout: float | None = None) -> _Ready:
        ready = super().select(timeout)
        self.patience = _MOST_WAIT_SECONDS
        self.give_way()
        return ready

    def give_way(self) -> None:
        if not _screen_rests.is_set() and self.patience > 0:
            began = time.monotonic()
            _screen_rests.wait(self.patience)
            self.patience -= time.monotonic() - began


class _EngineLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._courtesy = _EngineSelector()
        super().__init__(self._courtesy)

    def call_soon(self, callback: Callable[..., object], *args: Any, **context: Any) -> Any:  # type: ignore[override]
        return super().call_soon(self._after_the_screen, callback, args, **context)

    def _after_the_screen(self, callback: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._courtesy.give_way()
        callback(*args)


def run_screen(work: Coroutine[Any, Any, None]) -> None:
    try:
        _run(work, lambda: asyncio.SelectorEventLoop(_ScreenSelector()))
    finally:
        _screen_rests.set()


def run_engine(work: Coroutine[Any, Any, None]) -> None:
    _run(work, _EngineLoop)


def _run(
    work: Coroutine[Any, Any, None], make_loop: Callable[[], asyncio.AbstractEventLoop]
) -> None:
    with asyncio.Runner(loop_factory=make_loop) as runner:
        runner.run(work)
