"""Looking at what a JetStream stream holds for a witness, without taking it."""

from collections.abc import Collection

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Link

# What a reader that was killed had in its hands comes back after a second, however often.
CAN_LOOK_AGAIN = {"ack_wait": 10**9, "max_deliver": -1}
_MOST_STRANGE_MESSAGES = 50


def described(answer: Json) -> Json | None:
    """JetStream's description of a stream or a consumer, or None if there is no such thing."""
    if jetstream.error_code(answer) in jetstream.NOT_FOUND:
        return None
    if "error" in answer:
        raise Silence(f"JetStream answered {brief(answer['error'])}", "broker")
    return answer


def kept_for(stream: Json) -> float | None:
    age = dig(stream, "config", "max_age")
    return age / 10**9 if isinstance(age, int) else None


async def new_mailbox(ctx: Context, agent: Client) -> Json:
    return await ctx.eventually(
        "its mailbox", lambda: mailbox.inspect(agent.link, agent.id), lambda it: "config" in it
    )


async def next_of(
    link: Link, stream: str, consumer: str, ours: Collection[Json], *, take: bool = False
) -> Json | None:
    """The message that the consumer would deliver next, of those with one of our ids. Anyone may
    write to an inbox, so others are passed over unread."""
    ids = [message["id"] for message in ours]
    for _ in range(_MOST_STRANGE_MESSAGES):
        state = described(await jetstream.call(link, f"CONSUMER.INFO.{stream}.{consumer}"))
        if not (dig(state, "num_pending") or dig(state, "num_ack_pending")):
            return None
        if (delivery := await jetstream.pull(link, stream, consumer, link.tap.patience)) is None:
            break
        message = parse_object(delivery.data)
        is_ours = dig(message, "id") in ids
        if take or not is_ours:
            await jetstream.acknowledge(link, delivery)
        else:
            await link.request(delivery.reply, b"-NAK", part="broker")
        if is_ours:
            return message
    raise Silence(f"{stream} counts a waiting message, and does not hand it over", "broker")
