"""The brokers that the named ones advertise, for `--discover-nodes`."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from meshwatch.checks.access import Access
from meshwatch.checks.session import Session
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.mesh import Server
from meshwatch.model.target import is_loopback, read_setting
from meshwatch.wire.errors import WireError

MOST_NODES = 32


async def discover_nodes(session: Session) -> None:
    """Bring `session.urls` up to date.

    An advertised broker that cannot be used is added too, so that it shows as red. One that has
    gone stays, and stays red, until a new one has taken its place.
    """
    async with Access(session) as access:
        known = await _introductions(access, session.urls)
        offered = set(_advertised(session, filter(None, known.values())))
        newcomers = await _introductions(access, sorted(offered - known.keys()))
    gone = [
        url
        for url, server in known.items()
        if server is None and url not in offered and url not in session.target.urls
    ]
    ids = {server.id for server in known.values() if server}
    for url, server in newcomers.items():
        # A broker advertises itself too, often under another spelling.
        if (server and server.id in ids) or len(session.urls) >= MOST_NODES:
            continue
        if server is not None:
            ids.add(server.id)
            session.servers[url] = server
            if gone:
                session.urls.remove(gone.pop())
        session.urls.append(url)


async def _introductions(access: Access, urls: Iterable[str]) -> dict[str, Server | None]:
    async def introduce(url: str) -> tuple[str, Server | None]:
        try:
            return url, (await access.connect("discovery", url=url)).server
        except (WireError, Missing, Unusable):
            return url, None

    return dict(await asyncio.gather(*map(introduce, urls)))


def _advertised(session: Session, servers: Iterable[Server]) -> Iterator[str]:
    for server in servers:
        for address in server.advertised[:MOST_NODES]:
            with suppress(InputError):
                text = f"{urlsplit(server.url).scheme}://{address}"
                url = read_setting("urls", text, "an advertised address")[0]
                # The lab's settings hold only on loopback.
                if is_loopback(url) or not session.target.is_lab:
                    yield url
