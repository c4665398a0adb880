"""A standing connection to each broker, which notices outages, restarts and lame-duck mode."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any

from meshwatch.checks.base.session import Session
from meshwatch.engine import clock
from meshwatch.engine.discovery import discover_nodes
from meshwatch.engine.events import BrokersSeen, Notice
from meshwatch.engine.stalls import Stalls
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import Server, broker_names
from meshwatch.model.timeline import Marker
from meshwatch.protocol.credentials import Credential
from meshwatch.verdict.fold import AFTERSHOCK_SECONDS
from meshwatch.wire.errors import Refused, Unreachable, WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks

_PING_SECONDS = 2.0
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 2.0
# Without a usable credential each look is a refusal in the broker's log, so looks are rare.
_REFUSED_SECONDS = 60.0
# How long nats-server takes by default to shed its clients in lame-duck mode.
_DRAIN_SECONDS = 120.0
# For how long after a marker, or after another's return, a broker's going reads as part of a roll.
_ROLL_SECONDS = 900.0


class BrokerWatch:
    def __init__(
        self,
        session: Session,
        on_change: Callable[[BrokersSeen], None],
        on_marker: Callable[[Marker], None],
        rest: Callable[..., Awaitable[None]],
        stalls: Stalls | None = None,
        settle: float = 60.0,
    ) -> None:
        self._stalls = stalls or Stalls()
        self._settle = settle
        self._marked = -math.inf
        self._answered: set[str] = set()
        self._went: dict[str, float] = {}
        self._came: dict[str, float] = {}
        self._session = session
        self._on_change = on_change
        self._on_marker = on_marker
        self._cluster_changed = asyncio.Event()
        self._rest = rest
        self._draining: dict[str, float] = {}
        self._servers: dict[str, Server] = {}
        self._down: dict[str, str] = {}
        self._changed = -math.inf
        self._told: object = None

    def disturbed_since(self, began: float) -> bool:
        return bool(self._down) or self._changed > began - AFTERSHOCK_SECONDS

    def changed_since(self, moment: float) -> bool:
        """Whether a broker has gone or come back since."""
        return self._changed > moment

    def is_draining(self) -> bool:
        return any(clock.now() < until for until in self._draining.values())

    def expect_roll(self, marked: float) -> None:
        self._marked = marked
        self._came = {url: at for url, at in self._came.items() if at > marked}

    def are_down(self, urls: Iterable[str]) -> bool:
        """Whether these brokers are known to be gone. That a discovered one has never answered
        may only mean that its address is not for us."""
        named = self._session.target.urls
        return all(url in self._down and (url in named or url in self._servers) for url in urls)

    async def watch_all(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        on_new_brokers: Callable[[], None] | None,
        on_discovery: Callable[[Notice], None] = lambda notice: None,
    ) -> None:
        """With `on_new_brokers`, also follow the brokers that the cluster advertises."""
        watches: dict[str, asyncio.Task[None]] = {}
        told: Notice | None = None
        while True:
            for url in watches.keys() - self._session.urls:
                await end_tasks([watches.pop(url)])
                for known in (self._servers, self._down, self._draining):
                    known.pop(url, None)
                self._tell()
            for url in self._session.urls:
                watches[url] = watches.get(url) or spawn(self._watch(url))
            self._tell()
            if on_new_brokers is None:
                return
            await self._cluster_changed.wait()
            self._cluster_changed.clear()
            if told != (notice := await discover_nodes(self._session)):
                on_discovery(told := notice)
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
                patience = self._session.target.patience
                if self._stalls.starved(clock.now() - patience, patience):
                    await asyncio.sleep(_FIRST_RETRY)
                    continue  # It was we who did not listen.
                if url not in self._down:
                    self._changed = self._went[url] = clock.now()
                self._down[url] = str(error)
                self._session.down.add(url)
                self._tell()
                pause = min(2 * pause, _LONGEST_RETRY / (4 if self.is_draining() else 1))
            except (
                OSError
            ):  # This machine has run out of something, which says nothing of the broker.
                pause = _LONGEST_RETRY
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
                self._mark(
                    f"{self._name(server.url)} entered lame-duck mode", f"lame duck {server.id}"
                )
            self._tell()
            try:
                await link.barrier()
            except Unreachable:
                if not link.closed.is_set():
                    raise
            if announced or link.closed.is_set():
                self._changed = clock.now()

    def _reached(self, url: str, server: Server | None) -> None:
        if self._down.pop(url, None):
            self._changed = clock.now()
        self._session.down.discard(url)
        self._answered.add(url)
        if server is not None:
            before = self._servers.get(url)
            self._servers[url] = self._session.servers[url] = server
            if before and before.id != server.id:
                self._draining.pop(url, None)
                self._came[url] = clock.now()
                change = f"went from {before.version} to {server.version}"
                what = "restarted" if before.version == server.version else change
                self._mark(f"{self._name(url)} {what}", f"start {server.id}")
        self._tell()

    def _mark(self, text: str, key: str) -> None:
        self._changed = clock.now()
        self._on_marker(Marker(time.time(), text, automatic=True, key=key))

    def _tell(self) -> None:
        urls = self._session.urls
        servers = tuple(
            replace(self._servers[url], name=self._name(url))
            for url in urls
            if url in self._servers
        )
        down = tuple(self._name(url) for url in urls if url in self._down)
        outage = self._down[urls[0]] if down and len(down) == len(urls) else None
        roll = None if outage else self._roll()
        unheard = tuple(
            self._name(url) for url in urls if url not in {*self._down, *self._answered}
        )
        if (servers, down, roll, unheard) != self._told:
            self._told = servers, down, roll, unheard
            self._on_change(BrokersSeen(servers, down, outage, clock.now(), roll, unheard))

    def _roll(self) -> str | None:
        """A broker that went unannounced and unexpected, or that stays away, is no roll."""
        now, states = clock.now(), {}
        expected = max([self._marked, *self._came.values()]) > now - _ROLL_SECONDS
        for url in self._session.urls:
            draining = now < self._draining.get(url, 0)
            if url in self._down:
                if not (draining or (expected and now < self._went[url] + self._settle)):
                    return None
                states[url] = "draining" if draining else "away"
            elif draining:
                states[url] = "draining"
            elif self._came.get(url, -math.inf) > now - _ROLL_SECONDS:
                states[url] = "back"
        if set(states.values()) <= {"back"}:
            return None
        return ", ".join(f"{self._name(url)} {state}" for url, state in states.items())

    def _name(self, url: str) -> str:
        return broker_names([*dict.fromkeys([*self._session.urls, url])], self._servers)[url]

    def _credential(self) -> Credential | None:
        try:
            return self._session.credential()
        except (Missing, Unusable):
            return None
