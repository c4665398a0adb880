"""Connections to the target for one piece of work, all closed when it ends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from meshwatch.agent.client import Client
from meshwatch.mesh.brokers import Place
from meshwatch.mesh.dialer import NotOffered
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import Server
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Refused, Unreachable
from meshwatch.wire.http import Http
from meshwatch.wire.link import Link
from meshwatch.wire.tap import Tap


class Access:
    def __init__(self, session: Session, tap: Tap | None = None, url: str | None = None) -> None:
        self.session = session
        self.target = session.target
        self.tap = tap or Tap(session.target.patience)
        self.dialect: Dialect = session.survey.dialect
        self.http = Http(self.tap, session.tls)
        self.links: list[Link] = []
        self.resources = AsyncExitStack()
        """Local things to stop when the work ends: agents, processes, mock servers, folders."""
        self.broker: Server | None = None
        """The one that its connections go to, once the first has been greeted."""
        self.turned_away = False
        """Whether it had to give up, since its address stopped leading to its broker."""
        self._url = url
        self._wanted: str | None = None
        self._stays = False
        self._first_login = asyncio.Lock()
        self._janitor: Link | None = None
        self._janitor_turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.session.clock.read_answers(self.tap.messages, self.tap.elapsed_ms)
        await self.resources.aclose()
        put_away = self.session.spare_links.keep_or_close
        await asyncio.gather(self.http.close(), *map(put_away, self.links))

    @property
    def url(self) -> str:
        """The broker in use. All connections go to one, so that sentinels keep their order."""
        return self._url or self._candidates()[0]

    @property
    def api(self) -> str:
        if self.target.api is None:
            raise Missing("needs the mesh's HTTP address: set STOREFRONT_BASE")
        return self.target.api

    def stay_on(self, broker: str | None) -> None:
        """Connect to this broker, or else to the first that answers, and never to another."""
        self._wanted, self._stays = broker, True

    def other_brokers(self) -> list[Place]:
        """Where the rest of the mesh's brokers are, once this work has connected to its own."""
        places = self.session.membership.places()
        return [it for it in places if not (self.broker and it.has(self.broker))]

    async def connect(
        self,
        label: str,
        *,
        url: str | Place | None = None,
        probing: bool = False,
        fresh: bool = False,
    ) -> Link:
        """A connection with our credential. A broker that refuses it makes it unusable.

        fresh: the login itself is under test, so an earlier run's connection will not do
        """
        credential, spares = self.session.credential(), self.session.spare_links
        async with self._turn(url):
            place = _place(url) if url else Place(self.url, self._wanted)
            if not fresh and (link := await spares.take(place, credential)):
                link.probing = probing
                return self._using(link.lend(self.tap, label), settles=url is None)
            try:
                link = await self._log_in(label, credential, url, "_INBOX", probing)
            except Refused as refusal:
                raise Unusable(f"our credential was not admitted: {refusal}") from None
        spares.adopt(link)
        return link

    async def connect_as(
        self,
        label: str,
        login: Credential | KeyPair | None,
        *,
        url: str | None = None,
        inbox_prefix: str = "_INBOX",
        probing: bool = False,
    ) -> Link:
        """A connection with another credential, a bare key or nothing. May raise Refused."""
        async with self._turn(url):
            return await self._log_in(label, login, url, inbox_prefix, probing)

    async def janitor(self, key: KeyPair) -> Client:
        """A client for cleaning up, on a connection that no check has had the chance to break."""
        async with self._janitor_turn:
            self._janitor = self._janitor or await self.connect("clean-up")
        return Client(self._janitor, key, self.dialect)

    @asynccontextmanager
    async def _turn(self, elsewhere: str | Place | None) -> AsyncIterator[None]:
        """The first connection chooses the broker, so any that are made beside it wait."""
        if elsewhere is None:
            async with self._first_login:
                if self.broker is None:
                    yield
                    return
        yield

    async def _log_in(
        self,
        label: str,
        login: Credential | KeyPair | None,
        elsewhere: str | Place | None,
        inbox_prefix: str,
        probing: bool,
    ) -> Link:
        if elsewhere is not None:
            places = [_place(elsewhere)]
        elif self._url is not None:
            places = [Place(self._url, self._wanted)]
        else:
            places = list(map(Place, self._candidates()))
        while True:
            place = places.pop(0)
            link = Link(self.tap, label, inbox_prefix=inbox_prefix, probing=probing)
            try:
                await self.session.open(link, place, login)
            except NotOffered:
                if elsewhere is None and not self._stays:
                    places.append(Place(place.url))
                    continue
                self.turned_away |= elsewhere is None
                raise
            except Unreachable:
                self.session.down.add(place.url)
                if places:
                    continue  # The per-node checks report the broker that is down.
                raise
            finally:
                if (
                    elsewhere is None
                    and self._stays
                    and self.session.membership.member(link.server.id)
                ):
                    # The broker sent its INFO, even if the login then failed.
                    self._settle(link.server)
            return self._using(link, settles=elsewhere is None)

    def _using(self, link: Link, *, settles: bool) -> Link:
        self.links.append(link)
        self.session.reached(link.server)
        if settles:
            self._settle(link.server)
        return link

    def _settle(self, server: Server) -> None:
        self.broker, self._url, self._wanted = server, server.url, server.id

    def _candidates(self) -> list[str]:
        if not self.session.urls:
            raise Missing("needs a broker: set MESH_WS_URL")
        return sorted(self.session.urls, key=lambda url: url in self.session.down)


def _place(where: str | Place) -> Place:
    return where if isinstance(where, Place) else Place(where)
