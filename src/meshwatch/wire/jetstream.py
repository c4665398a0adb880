"""The few JetStream calls that the protocol needs, spelled as a narrow credential allows them."""

from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.link import Delivery, Link

STREAM_NOT_FOUND = 10059
CONSUMER_NOT_FOUND = 10014


async def call(link: Link, verb: str, body: Json | None = None) -> Json:
    """Ask `$JS.API.<verb>`. A refusal comes back as the answer's `error`."""
    data = b"" if body is None else encode(body)
    delivery = await link.request(f"$JS.API.{verb}", data, part="broker")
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
        f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}",
        encode({"batch": 1, **patience}),
        within=wait + link.tap.patience,
        part="broker",
    )
    return None if delivery.status else delivery


async def acknowledge(link: Link, delivery: Delivery) -> None:
    await link.request(delivery.reply, b"+ACK", part="broker")
