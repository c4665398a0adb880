"""The brokers that the named ones advertise, for `--discover-nodes`."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from meshwatch.mesh.brokers import Place
from meshwatch.mesh.news import News
from meshwatch.mesh.session import Session
from meshwatch.model.addresses import BROKER_SCHEMES, is_loopback, is_quotable, read_address, reveal
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.mesh import Server, broker_names
from meshwatch.model.text import counted
from meshwatch.wire.advertised import name_to_verify
from meshwatch.wire.connection import Handshake
from meshwatch.wire.errors import Refused, Unreachable, WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.tls import Trust

MOST_NODES = 32


@dataclass(frozen=True)
class Visit:
    """What one attempt to log in at an address showed."""

    url: str
    server: Server
    handshake: Handshake
    failure: WireError | None

    @property
    def reached(self) -> bool:
        """True even if it refused our login."""
        return not isinstance(self.failure, Unreachable)


async def visit(session: Session, url: str) -> Visit:
    """With our credential, if we have one that can be used."""
    credential, failure = None, None
    with suppress(Missing, Unusable):
        credential = session.credential()
    link = Link(NoTap(session.target.patience), "visit")
    try:
        await session.open(link, Place(url), credential)
    except (Refused, Unreachable) as error:
        failure = error
    finally:
        await link.close()
    return Visit(url, link.server, link.handshake, failure)


async def discover_nodes(session: Session) -> News:
    """Bring `session.urls` up to date, and say what was found.

    An advertised broker that cannot be used is added too, so that it shows as red. One that has
    gone stays, and stays red, until a new one has taken its place.
    """
    known = await asyncio.gather(*(visit(session, url) for url in session.urls))
    offers = {
        address.lower(): advertiser
        for advertiser in reversed(known)
        for address in (advertiser.server.advertised if advertiser.reached else ())
    }
    unknown = sorted(offers.keys() - {urlsplit(url).netloc for url in session.urls})
    tried = await asyncio.gather(
        *(_follow(session, address, offers[address]) for address in unknown[: 4 * MOST_NODES])
    )
    newcomers = [it for it in tried if it is not None]
    gone = [
        it.url
        for it in known
        if not it.reached
        and urlsplit(it.url).netloc not in offers
        and it.url not in session.target.urls
    ]
    # A broker advertises itself too, often under several spellings.
    covered = {it.server.id for it in known if _is_direct(session, it, newcomers)}
    session.membership.aliases.clear()
    left_out, added = len(unknown) - len(newcomers), []
    for it in newcomers:
        if it.reached and it.server.id in covered:
            session.membership.aliases.add(urlsplit(it.url).netloc)
            continue
        if it.reached and gone:
            session.urls.remove(gone.pop())
        if len(session.urls) >= MOST_NODES:
            left_out += 1
            continue
        covered.add(it.server.id if it.reached else "")
        session.urls.append(it.url)
        added.append(it)
    visits = [it for it in (*known, *added) if it.url in session.urls]
    for it in visits:
        if it.reached:
            session.reached(it.server)
    for it in added:
        if it.reached:
            session.membership.greeted(it.server)
    return _findings(session, visits, left_out, advertised=bool(offers))


async def _follow(session: Session, address: str, advertiser: Visit) -> Visit | None:
    """Reach `address` as we reach its advertiser: by the same path, and never with less TLS."""
    secure, parts = advertiser.handshake.tls is not None, urlsplit(reveal(advertiser.url))
    schemes = ("wss", "ws") if parts.scheme.startswith("ws") else ("tls", "nats")
    try:
        with_tls, without = (
            read_address(parts._replace(scheme=it, netloc=address).geturl(), BROKER_SCHEMES)
            for it in schemes
        )
    except ValueError:
        return None
    # The lab's settings hold only on loopback.
    if not is_quotable(address) or (session.target.is_lab and not is_loopback(without)):
        return None
    # Behind a proxy that ends TLS, the brokers have none. On this machine that exposes nothing.
    behind_proxy = not advertiser.handshake.broker_has_tls and is_loopback(without)
    if not secure or behind_proxy:
        plain = await visit(session, without)
        if plain.reached or not (secure or advertiser.handshake.broker_has_tls):
            return plain
    if not isinstance(session.tls, Trust):
        session.tls = Trust.of(session.target)
    trust, usual = session.tls, advertiser.handshake.certificate_name or parts.hostname or ""
    trust.names[with_tls] = await name_to_verify(session.target, with_tls, usual)
    return await visit(session, with_tls)


def _is_direct(session: Session, known: Visit, newcomers: Iterable[Visit]) -> bool:
    """False for what may be a load balancer, which answers as another broker the next time."""
    if not known.reached or known.handshake.peer is None:
        return False
    if (
        known.url not in session.target.urls
        or urlsplit(known.url).netloc in known.server.advertised
    ):
        return True
    host, port = known.handshake.peer
    own = [it.handshake.peer for it in newcomers if it.reached and it.server.id == known.server.id]
    local = is_loopback(known.url)
    return any(it and it[1] == port and (local or it[0] == host) for it in own)


def _findings(session: Session, visits: list[Visit], left_out: int, *, advertised: bool) -> News:
    names = broker_names(session.urls, session.servers)
    found = [it for it in visits if it.url not in session.target.urls]
    listed = ", ".join(f"{names[it.url]} at {it.url}" for it in found if it.reached)
    problems = [str(it.failure) for it in found if not it.reached]
    if left_out:
        problems.append(f"it left out {left_out} more, unusable or over the limit of {MOST_NODES}")
    if not any(it.reached for it in visits):
        problems.append("no broker could be asked")
    elif not advertised and (cluster := next((it.server.cluster for it in visits), None)):
        problems.append(
            f"the cluster {cluster} advertises none, so name each broker with --url, or any "
            "other goes unchecked"
        )
    more = counted(sum(it.reached for it in found), "more broker")
    news = f"discovery found {more}: {listed}" if listed else "discovery found no other broker"
    return News("; ".join([news, *problems]), warning=bool(problems))
