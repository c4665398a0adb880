"""Connections to the target for one piece of work, all closed when it ends."""

import asyncio
from contextlib import AsyncExitStack
from typing import Self

from meshwatch.agent.client import Client
from meshwatch.checks.base.session import Session
from meshwatch.model.errors import Missing, Unusable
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
        self.dialect: Dialect = session.facts.dialect
        self.http = Http(self.tap, session.tls)
        self.links: list[Link] = []
        self.resources = AsyncExitStack()
        """Local things to stop when the work ends: agents, processes, mock servers, folders."""
        self._url = url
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
        """The broker in use. All connections go to one, so that markers keep their order."""
        return self._url or self._candidates()[0]

    @property
    def api(self) -> str:
        if self.target.api is None:
            raise Missing("needs the mesh's HTTP address: set STOREFRONT_BASE")
        return self.target.api

    async def connect(
        self, label: str, *, url: str | None = None, probing: bool = False, fresh: bool = False
    ) -> Link:
        """A connection with our credential. A broker that refuses it makes it unusable.

        fresh: the login itself is under test, so an earlier run's connection will not do
        """
        credential, spares = self.session.credential(), self.session.spare_links
        if not fresh and (link := await spares.take(url or self.url, credential)):
            link.probing = probing
            return self._using(link.lend(self.tap, label), settles=url is None)
        try:
            link = await self.connect_as(label, credential, url=url, probing=probing)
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
        candidates = [chosen] if (chosen := url or self._url) else self._candidates()
        while True:
            address = candidates.pop(0)
            link = Link(self.tap, label, inbox_prefix=inbox_prefix, probing=probing)
            try:
                await link.open(address, login, self.session.tls)
            except Unreachable:
                self.session.down.add(address)
                if candidates:
                    continue  # The per-node checks report the broker that is down.
                raise
            return self._using(link, settles=url is None)

    async def janitor(self, key: KeyPair) -> Client:
        """A client for cleaning up, on a connection that no check has had the chance to break."""
        async with self._janitor_turn:
            self._janitor = self._janitor or await self.connect("clean-up")
        return Client(self._janitor, key, self.dialect)

    def _using(self, link: Link, *, settles: bool) -> Link:
        address = link.server.url
        self.links.append(link)
        self.session.down.discard(address)
        if address in self.session.urls:
            self.session.servers[address] = link.server
        if settles:
            self._url = address
        return link

    def _candidates(self) -> list[str]:
        if not self.session.urls:
            raise Missing("needs a broker: set MESH_WS_URL")
        return sorted(self.session.urls, key=lambda url: url in self.session.down)
