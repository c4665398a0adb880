"""Looking at what a JetStream stream holds for a witness, without taking it."""

from collections.abc import Awaitable, Collection

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits
from meshwatch.checks.continuity.witness import Lapsed, Unplantable
from meshwatch.checks.support.mailboxes import is_missing
from meshwatch.model.limits import room_under
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence
from meshwatch.wire.jetstream import number_in
from meshwatch.wire.link import Delivery, Link

# What a reader that was killed had in its hands comes back after a second, however often.
CAN_LOOK_AGAIN = {"ack_wait": 10**9, "max_deliver": -1}
_MOST_STRANGE_MESSAGES = 50
_USUAL_MESSAGE_BYTES = 1024


async def new_mailbox(ctx: Context, agent: Client) -> Json:
    def look() -> Awaitable[Json]:
        return mailbox.inspect(agent.link, agent.id)

    try:
        return await ctx.eventually("its mailbox", look, lambda it: "config" in it)
    except Silence:
        if not is_missing(await look()):
            raise
    raise Unplantable(
        "a new agent got no mailbox, so the mesh may have run out of them",
        "raise the broker's `max_file_store` and the server's INBOX_BUFFER_MAX_MAILBOXES, or on a "
        "mesh without mailboxes set MESHWATCH_LACKS=mailboxes",
    )


async def next_of(
    link: Link, stream: str, consumer: Json, ours: Collection[Json], *, take: bool = False
) -> Delivery | None:
    """The message that the consumer would deliver next, of those with one of our ids. Anyone may
    write to an inbox, so others are passed over unread. `consumer` is its fresh description."""
    ids, name = [message["id"] for message in ours], str(consumer.get("name"))
    waiting = number_in(consumer, "num_pending") + number_in(consumer, "num_ack_pending")
    for passed in range(_MOST_STRANGE_MESSAGES):
        # A count of none may be that of a member which has yet to start it, so ask all the same.
        wait = link.tap.patience if passed < waiting else 0
        if (delivery := await jetstream.pull(link, stream, name, wait)) is None:
            if wait:
                break
            return None
        is_ours = dig(parse_object(delivery.data), "id") in ids
        await (jetstream.acknowledge if take or not is_ours else jetstream.put_back)(link, delivery)
        if is_ours:
            return delivery
    raise Silence(f"{stream} counts a waiting message, and does not hand it over", "broker")


def was_pushed_out(ctx: Context, stream: Json, details: Json) -> bool:
    """Whether the witness, message number `seq`, has made way for later ones under the `bounds`
    that its stream had when it was planted.

    True if the stream is exactly as full as those allow, which shows that nothing else went.
    Raises Lapsed if they may explain its absence and nothing more can be shown."""
    now, seq = limits.of_stream(stream), number_in({"seq": 1} | details, "seq")
    then = details.get("bounds", now)
    first, last, held, size = (
        number_in(stream, "state", it) for it in ("first_seq", "last_seq", "messages", "bytes")
    )
    # A stream that fills up after a loss does not excuse it.
    if first <= seq or (later := last - seq) <= 0 or details.get("was_lost"):
        return False

    def standing(name: str) -> float:
        """A limit that has been tightened since explains nothing."""
        old, new = (room_under(name, it[name]) for it in (then, now))
        return old if new >= old else float("inf")

    # A stream that keeps messages only until they are read may have been full, and be empty now.
    drains = then["retention"] != "limits"
    each = size / held if held else _USUAL_MESSAGE_BYTES
    largest = ctx.links[0].server.max_payload
    could_have = {"max_msgs_per_subject": not drains and held >= standing("max_msgs_per_subject")}
    if then["discard"] == "old":
        if min(held, later) >= max(standing("max_msgs"), now["max_msgs"]):
            return True
        could_have["max_msgs"] = (later if drains else held) >= standing("max_msgs")
        taken = (later + 1) * each if drains else held and size + largest
        could_have["max_bytes"] = taken > standing("max_bytes")
    if limit := next((name for name, could in could_have.items() if could), None):
        raise Lapsed(
            f"later messages pushed it out under the {limit} of {dig(stream, 'config', 'name')}"
        )
    return False


def is_gone(stream: Json, details: Json) -> bool:
    """Whether the stream's own numbers say that it no longer has message number `seq`."""
    first, held = (number_in(stream, "state", it) for it in ("first_seq", "messages"))
    return not held or first > details.get("seq", first)
