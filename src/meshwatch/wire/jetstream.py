"""The few JetStream calls that the protocol needs, spelled as a narrow credential allows them."""

import re
import time
from contextlib import suppress

from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer, NotGranted, Silence
from meshwatch.wire.link import Delivery, Link

STREAM_NOT_FOUND = 10059
CONSUMER_NOT_FOUND = 10014
NOT_FOUND = (STREAM_NOT_FOUND, CONSUMER_NOT_FOUND)
_PROBE_SECONDS = 2
_ASK_AGAIN_SECONDS = 60

_domains: dict[str, tuple[str | None, float]] = {}
"""By broker id: where the mesh's streams are, and until when we take that as known."""


async def api(link: Link) -> str:
    """The subject that the mesh's JetStream answers under. Through a leaf, it names a domain."""
    server = link.server
    if server.jetstream and server.jetstream_domain is None:
        return "$JS.API"
    domain, until = _domains.get(server.id, (None, 0))
    if time.monotonic() >= until:
        domain = await _find_domain(link)
        _domains[server.id] = domain, time.monotonic() + (86400 if domain else _ASK_AGAIN_SECONDS)
    return "$JS.API" if domain in (None, server.jetstream_domain) else f"$JS.{domain}.API"


async def _find_domain(link: Link) -> str | None:
    """The stream that keeps events names its domain as it acknowledges one."""

    async def ask(subject: str, data: bytes) -> object:
        with suppress(Silence, NotGranted):
            answer = await link.request(subject, data, within=_PROBE_SECONDS, tapped=False)
            return dig(parse_object(answer.data), "domain")
        return None

    payload = {"domain": "conformance", "event_type": "domain_probe", "data": {}}
    event = envelope.build("emit", KeyPair.generate(), V0_3, payload=payload)
    home = await ask(subjects.event("conformance", "domain_probe"), encode(event))
    if not isinstance(home, str) or not re.fullmatch(r"[\w-]{1,64}", home):
        return None
    # A broker with no JetStream of its own may be in the cluster that has it.
    within_reach = not link.server.jetstream and await ask("$JS.API.INFO", b"") == home
    return None if within_reach else home


async def call(link: Link, verb: str, body: Json | None = None) -> Json:
    """Ask `$JS.API.<verb>`. A refusal comes back as the answer's `error`."""
    data = b"" if body is None else encode(body)
    delivery = await link.request(f"{await api(link)}.{verb}", data, part="broker")
    answer = parse_object(delivery.data)
    if answer is None:
        raise BadAnswer(f"JetStream's answer to {verb} is not a JSON object", "broker")
    return answer


def error_code(answer: Json) -> object:
    return dig(answer, "error", "err_code")


async def ensure_consumer(link: Link, stream: str, name: str, **config: object) -> Json:
    """The durable pull consumer of §18.6, created unless it exists."""
    existing = await call(link, f"CONSUMER.INFO.{stream}.{name}")
    if error_code(existing) != CONSUMER_NOT_FOUND:
        return existing
    standard = {
        "durable_name": name,
        "deliver_policy": "all",
        "ack_policy": "explicit",
        "ack_wait": 30 * 10**9,
        "max_deliver": 5,
    }
    request = {"stream_name": stream, "config": standard | config}
    return await call(link, f"CONSUMER.DURABLE.CREATE.{stream}.{name}", request)


async def pull(link: Link, stream: str, name: str, wait: float = 0) -> Delivery | None:
    """The consumer's next message, or None if none comes within `wait` seconds."""
    patience = {"expires": int(wait * 10**9)} if wait else {"no_wait": True}
    delivery = await link.request(
        f"{await api(link)}.CONSUMER.MSG.NEXT.{stream}.{name}",
        encode({"batch": 1, **patience}),
        within=wait + link.tap.patience,
        part="broker",
    )
    return None if delivery.status else delivery


async def acknowledge(link: Link, delivery: Delivery) -> None:
    await link.request(delivery.reply, b"+ACK", part="broker")
