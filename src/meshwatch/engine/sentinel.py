"""A standing connection to each broker, which notices outages, restarts and lame-duck mode."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any
from urllib.parse import urlsplit

from meshwatch.checks.session import Session
from meshwatch.engine import clock
from meshwatch.engine.discovery import discover_nodes
from meshwatch.engine.events import BrokersSeen
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import Server
from meshwatch.model.timeline import Marker
from meshwatch.protocol.credentials import Credential
from meshwatch.wire.errors import Refused, Unreachable, WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks

_PING_SECONDS = 2.0
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 2.0
# Without a usable credential each look is a refusal in the broker's log, so looks are rare.
_REFUSED_SECONDS = 10.0
# How long a restarted broker's streams and services may still be finding their feet.
_AFTERSHOCK_SECONDS = 10.0
# How long nats-server takes by default to shed its clients in lame-duck mode.
_DRAIN_SECONDS = 120.0


class Sentinel:
    def __init__(
        self,
        session: Session,
        on_change: Callable[[BrokersSeen], None],
        on_marker: Callable[[Marker], None],
        rest: Callable[..., Awaitable[None]],
    ) -> None:
        self._session = session
        self._on_change = on_change
        self._on_marker = on_marker
        self._cluster_changed = asyncio.Event()
        self._rest = rest
        self._draining: dict[str, float] = {}
        self._servers: dict[str, Server] = {}
        self._down: dict[str, str] = {}
        self._shaken = -math.inf
        self._told: object = None

    def disturbed_since(self, began: float) -> bool:
        return bool(self._down) or self._shaken > began - _AFTERSHOCK_SECONDS

    def shaken_since(self, moment: float) -> bool:
        """Whether a broker has gone or come back since."""
        return self._shaken > moment

    def is_draining(self) -> bool:
        return any(clock.now() < until for until in self._draining.values())

    async def watch_all(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        on_new_brokers: Callable[[], None] | None,
    ) -> None:
        """With `on_new_brokers`, also follow the brokers that the cluster advertises."""
        watches: dict[str, asyncio.Task[None]] = {}
        while True:
            for url in watches.keys() - self._session.urls:
                await end_tasks([watches.pop(url)])
                for known in (self._servers, self._down, self._draining):
                    known.pop(url, None)
                self._tell()
            for url in self._session.urls:
                watches[url] = watches.get(url) or spawn(self._watch(url))
            if on_new_brokers is None:
                return
            await self._cluster_changed.wait()
            self._cluster_changed.clear()
            await discover_nodes(self._session)
            if watches.keys() != set(self._session.urls):
                on_new_brokers()

    async def _watch(self, url: str) -> None:
        pause = _FIRST_RETRY
        while True:
            link = Link(NoTap(self._session.target.patience), "sentinel")
            try:
                await link.open(url, self._credential(), self._session.tls)
                self._reached(url, link.server)
                pause = _FIRST_RETRY
                await self._hold(link)
            except Refused:
                self._reached(url, None)
                pause = _REFUSED_SECONDS
            except WireError as error:
                if url not in self._down:
                    self._shaken = clock.now()
                self._down[url] = str(error)
                self._session.down.add(url)
                self._tell()
                pause = min(2 * pause, _LONGEST_RETRY)
            finally:
                await link.close()
            await asyncio.sleep(pause)

    async def _hold(self, link: Link) -> None:
        """Return when the connection closes. Raises Unreachable if the broker freezes."""
        server = link.server
        announced, advertised = False, None
        while not link.closed.is_set():
            if advertised != (advertised := link.advertised):
                self._cluster_changed.set()
            signs = [link.closed] if announced else [link.closed, link.lame_duck]
            await self._rest(_PING_SECONDS, *signs)
            if link.lame_duck.is_set() and not announced:
                announced = True
                self._session.down.add(server.url)
                self._draining[server.url] = clock.now() + _DRAIN_SECONDS
                self._mark(f"{server.name} entered lame-duck mode", f"lame duck {server.id}")
            try:
                await link.barrier()
            except Unreachable:
                if not link.closed.is_set():
                    raise
            if announced or link.closed.is_set():
                self._shaken = clock.now()

    def _reached(self, url: str, server: Server | None) -> None:
        if self._down.pop(url, None):
            self._shaken = clock.now()
        self._session.down.discard(url)
        if server is not None:
            before = self._servers.get(url)
            self._servers[url] = self._session.servers[url] = server
            if before and before.id != server.id:
                self._draining.pop(url, None)
                change = f"went from {before.version} to {server.version}"
                what = "restarted" if before.version == server.version else change
                self._mark(f"{server.name} {what}", f"start {server.id}")
        self._tell()

    def _mark(self, text: str, key: str) -> None:
        self._shaken = clock.now()
        self._on_marker(Marker(time.time(), text, automatic=True, key=key))

    def _tell(self) -> None:
        urls = self._session.urls
        servers = tuple(self._servers[url] for url in urls if url in self._servers)
        down = tuple(self._name(url) for url in urls if url in self._down)
        if (servers, down) != self._told:
            self._told = servers, down
            outage = self._down[urls[0]] if len(down) == len(urls) else None
            self._on_change(BrokersSeen(servers, down, outage, clock.now()))

    def _name(self, url: str) -> str:
        return self._servers[url].name if url in self._servers else urlsplit(url).netloc

    def _credential(self) -> Credential | None:
        try:
            return self._session.credential()
        except (Missing, Unusable):
            return None
