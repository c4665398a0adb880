"""Waits that asyncio lacks."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def first_of(*signs: asyncio.Event, within: float | None = None) -> None:
    """Return when any is set, or after `within` seconds."""
    if not signs and within is not None:
        await asyncio.sleep(within)
        return
    waits = [asyncio.ensure_future(sign.wait()) for sign in signs]
    try:
        await asyncio.wait(waits, timeout=within, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


async def end_tasks(tasks: Iterable["asyncio.Future[Any]"], again_after: float = 1) -> None:
    """Cancel until they end: on Python 3.11, nats-py can swallow a cancellation."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=again_after)
