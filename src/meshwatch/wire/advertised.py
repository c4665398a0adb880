"""The name to verify at a broker that a cluster advertises by its number."""

import asyncio
import ipaddress
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from meshwatch.model.target import Target
from meshwatch.wire.channels import TcpChannel
from meshwatch.wire.failures import raise_if_ours
from meshwatch.wire.tls import Trust, usable

_MOST_NAMES = 16


async def name_to_verify(target: Target, url: str, advertiser: str) -> str:
    """Its own host if its certificate has that, else a name there that resolves to it, else the
    name that the advertiser was verified by. The real connection does the verifying."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if (number := _number(host)) is None:
        return host
    try:
        async with asyncio.timeout(target.patience):
            carried = await _names_at(target, parts.netloc)
            if number in map(_number, carried):
                return host
            for name in [] if advertiser in carried else carried[:_MOST_NAMES]:
                if number in await _resolved(name):
                    return name
    except OSError as error:
        raise_if_ours(error)
    return advertiser


async def _names_at(target: Target, address: str) -> list[str]:
    """From a handshake that sends nothing of ours but the client certificate."""
    trust, channel = (
        _trust_of_any_name(target.ca_file, target.cert_file, target.key_file),
        TcpChannel(),
    )
    try:
        await channel.open(f"tls://{address}", lambda: usable(trust), "0.0.0.0")
    finally:
        await channel.abort()
    names = channel.certificate.get("subjectAltName", ())
    return [name.strip() for kind, name in names if kind in ("DNS", "IP Address")]


@cache
def _trust_of_any_name(ca: Path | None, certificate: Path | None, key: Path | None) -> Trust:
    trust = Trust.of(Target(ca_file=ca, cert_file=certificate, key_file=key))
    trust.check_hostname = False
    return trust


async def _resolved(name: str) -> list[object]:
    with suppress(OSError, UnicodeError):
        if _number(name) is None and "*" not in name:
            found = await asyncio.get_running_loop().getaddrinfo(name, None)
            return [_number(str(address[0])) for *_, address in found]
    return []


def _number(host: str) -> object:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
