"""Connections that a loop keeps between runs, since each new one uploads the whole credential."""

import asyncio
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from meshwatch.mesh.brokers import Place
from meshwatch.protocol.credentials import Credential
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap

_MOST_FOR_A_BROKER = 6
# Behind a load balancer a connection stays with one broker, so none is kept for long.
_LIFE_SECONDS = 900
_PING_SECONDS = 1


class SpareLinks:
    """Connections are kept only inside its `async with`."""

    def __init__(self) -> None:
        self._wanted = False
        self._idle: list[Link] = []
        self._ends: WeakKeyDictionary[Link, float] = WeakKeyDictionary()

    async def __aenter__(self) -> None:
        self._wanted = True

    async def __aexit__(self, *_: object) -> None:
        self._wanted, idle, self._idle = False, self._idle, []
        await asyncio.gather(*(link.close() for link in idle))

    def adopt(self, link: Link) -> None:
        """A new connection, which may be kept when its run is over."""
        self._ends[link] = time.monotonic() + _LIFE_SECONDS

    def retire_all(self) -> None:
        """The mesh may have changed, and a connection from before would not show it."""
        self._ends.clear()

    async def take(self, place: Place, credential: Credential) -> Link | None:
        while link := next((it for it in self._idle if place.has(it.server)), None):
            self._idle.remove(link)
            sound = False
            try:
                if self._is_reusable(link) and link.credential is credential:
                    with suppress(WireError):  # An idle connection may have been cut unnoticed.
                        await link.barrier(_PING_SECONDS)
                        sound = not link.lame_duck.is_set()
            finally:
                if not sound:
                    await link.close()
            if sound:
                return link
        return None

    async def keep_or_close(self, link: Link) -> None:
        kept = False
        try:
            if self._wanted and self._is_reusable(link) and await link.release():
                place = Place(link.server.url, link.server.id)
                alike = sum(place.has(it.server) for it in self._idle)
                kept = self._wanted and alike < _MOST_FOR_A_BROKER
        finally:
            if kept:
                self._idle.append(link.lend(NoTap(), "spare"))
            else:
                await link.close()

    def _is_reusable(self, link: Link) -> bool:
        return time.monotonic() < self._ends.get(link, 0)
