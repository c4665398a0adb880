"""A standing connection to each broker, which notices outages, restarts and lame-duck mode."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from meshwatch.engine import clock
from meshwatch.engine.events import BrokersSeen, Notice
from meshwatch.engine.run.stalls import Stalls
from meshwatch.engine.watch.cluster import ClusterChanges
from meshwatch.engine.watch.rolling import RollingRestart
from meshwatch.mesh.brokers import Member, Place
from meshwatch.mesh.dialer import NotOffered
from meshwatch.mesh.discovery import discover_nodes
from meshwatch.mesh.session import Session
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


class BrokerWatch:
    def __init__(
        self,
        session: Session,
        on_change: Callable[[BrokersSeen], None],
        on_marker: Callable[[Marker], None],
        rest: Callable[..., Awaitable[None]],
        stalls: Stalls,
        settle: float,
    ) -> None:
        self._session, self._rest, self._stalls = session, rest, stalls
        self._on_change, self._on_marker = on_change, on_marker
        self.rolling = RollingRestart(session.membership, settle)
        self._cluster = ClusterChanges(session.membership, self._mark)
        self._cluster_changed = asyncio.Event()
        self._answered: set[str] = set()
        self._servers: dict[str, Server] = {}
        self._down: dict[str, str] = {}
        self._changed = -math.inf
        self._published: object = None
        session.membership.on_new = self._started

    def disturbed_since(self, began: float) -> bool:
        return bool(self._down) or self._changed > began - AFTERSHOCK_SECONDS

    def changed_since(self, moment: float) -> bool:
        """Whether a broker has gone or come back since."""
        return self._changed > moment

    def are_down(self, urls: Iterable[str]) -> bool:
        """Whether these brokers are known to be gone. That a discovered one has never answered
        may only mean that its address is not for us."""
        named = self._session.target.urls
        return all(url in self._down and (url in named or url in self._servers) for url in urls)

    async def watch_all(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        on_new_brokers: Callable[[], None] | None,
        on_discovery: Callable[[Notice], None],
    ) -> None:
        """With `on_new_brokers`, also follow the brokers that the cluster advertises."""
        watches: dict[str, asyncio.Task[None]] = {}
        told: Notice | None = None
        while True:
            for url in watches.keys() - self._session.urls:
                await end_tasks([watches.pop(url)])
                for known in (self._servers, self._down, self.rolling.draining_until):
                    known.pop(url, None)
                self._publish_if_changed()
            for url in self._session.urls:
                watches[url] = watches.get(url) or spawn(self._watch(url))
            self._publish_if_changed()
            if on_new_brokers is None:
                return
            await self._cluster_changed.wait()
            self._cluster_changed.clear()
            if told != (notice := Notice("discovery", *await discover_nodes(self._session))):
                on_discovery(told := notice)
            if watches.keys() != set(self._session.urls):
                on_new_brokers()

    async def _watch(self, url: str) -> None:
        """Keep a connection open to each broker that `url` leads to."""
        holds: dict[asyncio.Task[None], Link] = {}
        ended, pause = asyncio.Event(), _FIRST_RETRY
        try:
            while True:
                ended.clear()
                try:
                    await self._connect_all(url, holds, ended)
                    pause = _FIRST_RETRY
                except Refused:
                    await self._session.dialer.scout(url)
                    self._answered.add(url)
                    self._reached(url, None)
                    pause = _REFUSED_SECONDS
                except WireError as error:
                    self._failed(url, error)
                    pause = min(
                        2 * pause, _LONGEST_RETRY / (4 if self.rolling.is_draining() else 1)
                    )
                except OSError:  # This machine's trouble, which says nothing of the broker.
                    pause = _LONGEST_RETRY
                if holds:
                    await self._rest(_PING_SECONDS, ended)
                for task in [it for it in holds if it.done()]:
                    del holds[task]
                    task.result()
                if not holds or ended.is_set() or pause > _FIRST_RETRY:
                    await asyncio.sleep(pause)
        finally:
            await end_tasks(holds)
            await asyncio.gather(*(link.close() for link in holds.values()))

    async def _connect_all(
        self, url: str, holds: dict[asyncio.Task[None], Link], ended: asyncio.Event
    ) -> None:
        session, membership = self._session, self._session.membership

        async def connect(broker: str | None) -> None:
            link = Link(NoTap(session.target.patience), "standing", probing=True)
            await session.open(link, Place(url, broker), self._credential())
            self._note_advertised(link.server, is_update=False)
            membership.hold(link.server)
            link.on_advertised = lambda: self._advertised(link.server)
            holds[task := asyncio.create_task(self._hold(link))] = link
            task.add_done_callback(lambda _: ended.set())
            self._reached(url, link.server)

        if not holds:
            await connect(None)
        await session.dialer.scout(url)
        for member in membership.offered_at(url):
            if url not in member.held:
                with suppress(NotOffered):
                    await connect(member.server.id)
        if link := next((it for it in holds.values() if not it.closed.is_set()), None):
            await self._cluster.count_if_due(link)
        self._answered.add(url)  # Only now, so that the cluster's size is known by then.
        self._publish_if_changed()

    async def _hold(self, link: Link) -> None:
        """Return when the connection closes, or the broker freezes."""
        membership, announced, frozen = self._session.membership, False, None

        try:
            while not (link.closed.is_set() or frozen):
                signs = [link.closed] if announced else [link.closed, link.lame_duck]
                await self._rest(_PING_SECONDS, *signs)
                if link.lame_duck.is_set() and not announced:
                    announced = True
                    self._began_draining(link.server)
                self._publish_if_changed()
                try:
                    await link.barrier()
                except Unreachable as error:
                    frozen = None if link.closed.is_set() else error
                if announced or link.closed.is_set():
                    self._changed = clock.now()
        finally:
            link.on_advertised = lambda: None
            membership.release(link.server)
            await link.close()
        if frozen:
            self._failed(link.server.url, frozen, link.server)

    def _failed(self, url: str, error: WireError, frozen: Server | None = None) -> None:
        patience = self._session.target.patience
        if self._stalls.starved(clock.now() - patience, patience):
            return  # This process stalled, so the timeout is not the broker's.
        if any(url in member.held for member in self._session.membership.members):
            # The address still works, so only a marker keeps earlier passes from counting.
            if frozen:
                self._mark(f"{self.rolling.key_of(frozen)} has stopped answering", None)
            return
        if url not in self._down:
            self._changed = self.rolling.went_at[url] = clock.now()
        self._down[url] = str(error)
        self._session.down.add(url)
        self._publish_if_changed()

    def _reached(self, url: str, server: Server | None) -> None:
        if self._down.pop(url, None):
            self._changed = clock.now()
        self._session.down.discard(url)
        if server is not None:
            self._servers[url] = server
            self._session.reached(server)
        self._publish_if_changed()

    def _began_draining(self, server: Server) -> None:
        key = self.rolling.key_of(server)
        if key == server.url:
            self._session.down.add(server.url)
        self.rolling.began_draining(server)
        self._mark(f"{self._name(key)} entered lame-duck mode", f"lame duck {server.id}")

    def _started(self, member: Member, before: Server | None) -> None:
        """Handle a new broker id. It is a restart if the member was known `before`."""
        server, key = member.server, self.rolling.key_of(member.server)
        self.rolling.started(member, restarted=before is not None)
        if before is not None:
            change = f"went from {before.version} to {server.version}"
            what = "restarted" if before.version == server.version else change
            self._mark(f"{self._name(key)} {what}", f"start {server.id}")
        self._publish_if_changed()

    def _advertised(self, server: Server) -> None:
        self._session.membership.hold(server)
        self._note_advertised(server, is_update=True)
        self._publish_if_changed()

    def _note_advertised(self, server: Server, *, is_update: bool) -> None:
        self._cluster_changed.set()
        if self._cluster.note_advertised(server, is_update=is_update):
            self.rolling.cluster_grew()

    def _mark(self, text: str, key: str | None) -> None:
        self._changed = clock.now()
        self._on_marker(Marker(time.time(), text, automatic=True, key=key))

    def _publish_if_changed(self) -> None:
        urls, membership = self._session.urls, self._session.membership
        servers = tuple(server for url in urls for server in self._servers_at(url))
        self._cluster.note_departures(cluster := membership.cluster(), self._down.keys())
        down = tuple(self._name(url) for url in urls if url in self._down)
        outage = self._down[urls[0]] if down and len(down) == len(urls) else None
        states = {} if outage else self.rolling.states(urls, self._down)
        roll = ", ".join(f"{self._name(key)} {state}" for key, state in states.items()) or None
        unheard = tuple(
            self._name(url) for url in urls if url not in {*self._down, *self._answered}
        )
        if (servers, down, roll, unheard, cluster) != self._published:
            self._published = servers, down, roll, unheard, cluster
            self._on_change(BrokersSeen(servers, down, outage, clock.now(), roll, unheard, cluster))

    def _servers_at(self, url: str) -> list[Server]:
        membership = self._session.membership
        if url in membership.balancers and url not in self._down:
            behind = [it for it in membership.members if url in it.held]
            behind.sort(key=lambda it: it.name)
            return [replace(it.held[url], name=it.name) for it in behind]
        return [replace(self._servers[url], name=self._name(url))] if url in self._servers else []

    def _name(self, url: str) -> str:
        if not self.rolling.is_address(url):
            return url
        balancers = self._session.membership.balancers
        servers = {at: it for at, it in self._servers.items() if at not in balancers}
        return broker_names([*dict.fromkeys([*self._session.urls, url])], servers)[url]

    def _credential(self) -> Credential | None:
        try:
            return self._session.credential()
        except (Missing, Unusable):
            return None
