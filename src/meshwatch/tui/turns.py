"""Event loops for the screen and the engine, of which the screen has the right of way.

Python runs one thread at a time, and two busy ones slow each other far more than by half. So the
engine stands still between two of its turns while the screen is at work, but only briefly, so that
a slow repaint never becomes a check's timeout.
"""

import asyncio
import selectors
import threading
from collections.abc import Coroutine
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
    def select(self, timeout: float | None = None) -> _Ready:
        ready = super().select(timeout)
        _screen_rests.wait(_MOST_WAIT_SECONDS)
        return ready


def run_screen(work: Coroutine[Any, Any, None]) -> None:
    try:
        _run(work, _ScreenSelector())
    finally:
        _screen_rests.set()


def run_engine(work: Coroutine[Any, Any, None]) -> None:
    _run(work, _EngineSelector())


def _run(work: Coroutine[Any, Any, None], selector: selectors.BaseSelector) -> None:
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        runner.run(work)
