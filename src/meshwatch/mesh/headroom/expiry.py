"""The time left for certificates and credentials."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from meshwatch.mesh.brokers import Place
from meshwatch.mesh.renewal import life_of, renews_itself
from meshwatch.mesh.session import Session
from meshwatch.model.errors import InputError, Unusable
from meshwatch.model.headroom import Headroom, Resource
from meshwatch.model.text import span
from meshwatch.store import secrets
from meshwatch.store.files import read_bytes
from meshwatch.wire.certificates import Validity, chain_at, validities
from meshwatch.wire.connection import greet
from meshwatch.wire.errors import WireError
from meshwatch.wire.failures import explain
from meshwatch.wire.tls import usable

_DAY = 86400
_LEAST_NOTICE, _MOST_NOTICE = 3 * _DAY, 14 * _DAY
# Nobody replaces a certificate by hand every day, so a machine renews one that lasts no longer.
_RENEWED_BY_MACHINE = 1.1 * _DAY
_CREDENTIAL_NOTICE = 7 * _DAY


def credentials(session: Session) -> Iterator[Headroom]:
    """Low in the last fifth of its life. One that `enroll` stored is renewed in the last third."""
    target = session.target
    for name in ("creds", "peer_a_creds", "peer_b_creds"):
        if (path := getattr(target, name)) is None:
            continue
        ours = name == "creds" and renews_itself(session)
        whose = "our credential" if ours else f"the credential in {path}"
        try:
            credential = secrets.read_credential(path, allow_expired=True)
        except Unusable:  # The checks say what is wrong with it.
            yield Headroom(Resource.CREDENTIAL, name, None, f"{whose} cannot be read")
            continue
        if (end := credential.expires_at) is None:
            yield Headroom(Resource.CREDENTIAL, name, False, f"{whose} never expires")
            continue
        low = end - time.time() <= min(life_of(credential) / 5, _CREDENTIAL_NOTICE)
        detail, remedy = f"{whose} {_expires(end)}", "put a new one in its place"
        if ours:
            detail += ", and is not renewed yet" if low else ", and renews itself"
            remedy = "run `meshwatch enroll --replace`"
        yield Headroom(Resource.CREDENTIAL, name, low, detail, remedy, end)


async def certificates(session: Session) -> list[Headroom]:
    """It makes handshakes, and neither logs in nor sends a request."""
    target = session.target
    places = [
        *session.membership.places(),
        *map(Place, filter(None, (target.peer_a, target.peer_b))),
    ]
    sites = filter(None, (target.api, target.admin_url, target.registrar))
    origins = dict.fromkeys(_origin(it) for it in sites if it.startswith("https:"))
    found = await asyncio.gather(
        *(_of_broker(session, it) for it in places if not it.url.startswith("ws:")),
        *(_of_site(session, it) for it in origins),
    )
    found.append(_of_file(target.cert_file) if target.cert_file else None)
    return list({it.key: it for it in found if it}.values())


async def _of_broker(session: Session, place: Place) -> Headroom | None:
    subject = _origin(place.url)
    if member := place.broker and session.membership.member(place.broker):
        subject += f" ({member.name})"
    try:
        if place.broker:
            channel = await session.dialer.dial(place)
        else:
            channel = await greet(place.url, session.tls, session.target.patience)
    except (WireError, OSError) as error:
        # Nothing says that such an address has a certificate at all.
        return None if place.url.startswith("nats:") else _unseen(subject, error)
    await channel.abort()
    try:
        return _of_chain(subject, channel.chain()) if channel.tls_version else None
    except ValueError as error:
        return _unseen(subject, error)


async def _of_site(session: Session, origin: str) -> Headroom:
    try:
        async with asyncio.timeout(session.target.patience):
            return _of_chain(origin, await chain_at(origin, usable(session.tls)))
    except (OSError, ValueError) as error:
        return _unseen(origin, error)


def _of_file(path: Path) -> Headroom:
    with suppress(InputError, OSError):
        return of_pem("cert_file", read_bytes(path), "our client certificate")
    return Headroom(Resource.CERTIFICATE, "cert_file", None, f"{path} cannot be read")


def of_pem(subject: str, pem: bytes, name: str) -> Headroom:
    with suppress(ValueError):
        return _of_chain(subject, validities(pem.decode("ascii", "ignore")), name)
    return Headroom(Resource.CERTIFICATE, subject, None, f"{name} cannot be read")


def _of_chain(subject: str, chain: list[Validity], name: str = "") -> Headroom:
    """A chain ends with the first of its certificates, and is low if any of them is."""
    name, now = name or f"the certificate of {subject}", time.time()
    low = [it for it in chain if it.ends - now <= _notice(it)]
    first = min(low or chain, key=lambda it: it.ends)
    name = name if first is chain[0] else f"an issuer in the chain of {name}"
    detail, end = f"{name} {_expires(first.ends)}", min(it.ends for it in chain)
    return Headroom(Resource.CERTIFICATE, subject, bool(low), detail, "renew it", end)


def _notice(validity: Validity) -> float:
    """The usual tools renew with a third of the life left, so a quarter means that they failed."""
    life = validity.ends - validity.begins
    least = 0 if life <= _RENEWED_BY_MACHINE else _LEAST_NOTICE
    return min(max(life / 4, least), _MOST_NOTICE)


def _unseen(subject: str, error: Exception) -> Headroom:
    detail = f"the certificate of {subject} cannot be seen ({explain(error)})"
    return Headroom(Resource.CERTIFICATE, subject, None, detail)


def _expires(end: float) -> str:
    left = end - time.time()
    return f"expires in {span(left)}" if left > 0 else f"expired {span(-left)} ago"


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
