"""Running one target's watcher, and restarting it, until the service stops."""

import asyncio
from collections.abc import Callable

from meshwatch.engine import clock
from meshwatch.engine.watcher import Watcher, WatcherFailed
from meshwatch.model.errors import InputError
from meshwatch.model.text import printable, span
from meshwatch.service.feed import Feed
from meshwatch.wire.waiting import first_of

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
CHECK_SECONDS, _CHECKS_UNTIL_HUNG = 10.0, 12


async def keep_watching(
    feed: Feed,
    start: Callable[[], Watcher],
    stopping: asyncio.Event,
    on_failure: Callable[[str], None] | None,
) -> None:
    """With `on_failure`, a watcher that fails or hangs is restarted. Otherwise this raises."""
    pause = _FIRST_PAUSE
    while not stopping.is_set():
        began, why = clock.now(), "it was told to end"
        try:
            await _watch(feed, start(), stopping)
        except (WatcherFailed, InputError) as error:
            if on_failure is None:
                raise
            why = str(error)
        if on_failure is None or stopping.is_set():
            return
        pause = _FIRST_PAUSE if clock.now() > began + _LONGEST_PAUSE else pause
        name = feed.target.name
        on_failure(printable(f"{name} is not being watched: {why}; trying again in {span(pause)}"))
        await first_of(stopping, within=pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def _watch(feed: Feed, watcher: Watcher, stopping: asyncio.Event) -> None:
    ended = asyncio.Event()
    following = asyncio.create_task(feed.follow(watcher))
    following.add_done_callback(lambda _: ended.set())
    silent = 0  # A count and no time, so that suspending this process cannot look like a hang.
    while not (stopping.is_set() or ended.is_set()) and silent < _CHECKS_UNTIL_HUNG:
        await first_of(stopping, ended, within=CHECK_SECONDS)
        silent = 0 if feed.is_alive else silent + 1
    await asyncio.to_thread(watcher.close)
    await following
    if silent >= _CHECKS_UNTIL_HUNG:
        raise WatcherFailed("it had stopped answering")
