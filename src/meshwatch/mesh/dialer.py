"""Reaching one broker through a load balancer, by connecting again until that one greets us.

A connection to another broker is never logged in to, so it costs no credential and no refusal. It
is kept for a moment: someone else may want that broker, and a balancer that counts connections
then chooses another.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from meshwatch.mesh.brokers import Membership, Place
from meshwatch.wire.channels import Channel
from meshwatch.wire.errors import Unreachable
from meshwatch.wire.link import introduce

_TRIES_A_BROKER, _MOST_TRIES = 6, 48
# So many greetings in a row from one broker mean that the address keeps us there.
_STICKY_AFTER = 8
_MOST_FAILURES = 4  # In a row, for each sign that another broker could answer.
_KEPT_SECONDS = 1.0  # A broker waits 2 s for a login, and then logs an error.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


class NotOffered(Unreachable):
    """The address leads to other brokers than the one that was wanted."""


@dataclass
class _Scouting:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    due: float = 0
    pause: float = _FIRST_PAUSE
    changes: int = 0


class Dialer:
    def __init__(
        self, membership: Membership, greet: Callable[[str], Awaitable[Channel]], patience: float
    ) -> None:
        self._membership = membership
        self._greet = greet
        self._seconds = 2 * patience
        self._kept: dict[Channel, tuple[Place, float]] = {}
        self._searches = 0
        self._scouting: dict[str, _Scouting] = defaultdict(_Scouting)

    async def dial(self, place: Place) -> Channel:
        """A connection that the broker has greeted. Raises NotOffered if only others answer."""
        url, wanted = place
        failures, answered = list[Unreachable](), False
        async with self._searching():
            tries, deadline = self._tries(), time.monotonic() + self._seconds
            while (channel := self._pop_spare(place)) is None:
                if answered and not any(
                    it.server.id == wanted for it in self._membership.offered_at(url)
                ):
                    break
                if not tries or time.monotonic() > deadline:
                    break
                tries -= 1
                try:
                    answered = await self._connect(url) is not None and wanted is not None
                    failures.clear()
                except Unreachable as failure:
                    failures.append(failure)
                    if not self._may_retry(url, len(failures)):
                        raise
            if channel is not None:
                return channel
        if failures and not answered:
            raise failures[-1]
        self._membership.withdraw(place)
        raise NotOffered(f"{url} no longer leads to the broker that was wanted", "broker")

    async def scout(self, url: str) -> None:
        """Find the brokers behind an address, if some may be missing. While none turns up and the
        cluster stays as it is, it looks ever more rarely."""
        membership, state = self._membership, self._scouting[url]
        async with state.turn:
            if state.changes != membership.changes:
                state.due, state.pause = 0, _FIRST_PAUSE
            if time.monotonic() < state.due or not membership.may_offer_more(url):
                return
            state.changes = membership.changes
            async with self._searching():
                with suppress(Unreachable, OSError):  # Whoever connects next reports that.
                    await self._look_behind(url)
            state.due = time.monotonic() + state.pause
            state.pause = min(2 * state.pause, _LONGEST_PAUSE)

    async def _look_behind(self, url: str) -> None:
        greetings, failures, deadline = list[str](), 0, time.monotonic() + self._seconds
        while len(greetings) + failures < self._tries() and time.monotonic() < deadline:
            try:
                greetings.append(await self._connect(url))
            except Unreachable:
                if not self._may_retry(url, failures := failures + 1):
                    raise
            sticky = len(greetings) >= _STICKY_AFTER and len(set(greetings)) == 1
            if sticky or not self._membership.may_offer_more(url):
                return

    async def _connect(self, url: str) -> str:
        """Connect, and keep the connection. Gives the id of the broker that greeted us."""
        await self._close_kept(time.monotonic() - _KEPT_SECONDS)
        channel = await self._greet(url)
        server = introduce(url, channel.greeting)
        self._kept[channel] = Place(url, server.id), time.monotonic()
        self._membership.greeted(server)
        return server.id

    def _pop_spare(self, wanted: Place) -> Channel | None:
        for channel, (place, at) in reversed(self._kept.items()):
            if wanted in (place, Place(place.url)) and time.monotonic() - at < _KEPT_SECONDS:
                del self._kept[channel]
                return channel
        return None

    def _tries(self) -> int:
        return min(_TRIES_A_BROKER * max(self._membership.cluster().size, 3), _MOST_TRIES)

    def _may_retry(self, url: str, failures: int) -> bool:
        """A balancer goes on sending some connections to a dead broker until it notices."""
        alive = any(url in it.held for it in self._membership.members)
        signs = (url in self._membership.balancers) + (
            alive and self._membership.may_be_balancer(url)
        )
        return failures < signs * _MOST_FAILURES

    @asynccontextmanager
    async def _searching(self) -> AsyncIterator[None]:
        self._searches += 1
        try:
            yield
        finally:
            self._searches -= 1
            if not self._searches:
                await self._close_kept(time.monotonic())

    async def _close_kept(self, before: float) -> None:
        old = [channel for channel, (_, at) in self._kept.items() if at <= before]
        for channel in old:
            del self._kept[channel]
        if old:
            await asyncio.gather(*(channel.abort() for channel in old))
