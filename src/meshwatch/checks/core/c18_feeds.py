"""What a feed's owner publishes reaches a subscriber once and in order. `mesh.feed.get` then gives
the owner's latest envelope, untouched, and nothing for a topic that never published. Neither a
stranger's envelope on the feed's subject nor an altered one becomes its value. JetStream does not
acknowledge a lookup, as it does when a stream is bound to `mesh.feed.>`.

Upstream publishes one value and tries no forgery, and sees the acknowledgement only when that
beats the real answer. It stores a value under a new topic at each run; this check replaces two.
Their owner is a key kept for the target or, under a narrow credential, one from the pool.
"""

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.model.result import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import NoResponders
from meshwatch.wire.link import NO_RESPONDERS, Delivery

_TOPIC = "meshwatch"
_MARKER_TOPIC = "meshwatch-marker"
_LOOKS = 4


@check(
    "c18",
    "A feed keeps its owner's value",
    sections=["6.6a", "18.3"],
    under_test=UnderTest.SERVICE,
    part="feeds",
    needs=[*needs.MESH, needs.CURRENT_WIRE, needs.part("feeds")],
    footprint=Footprint.METERED,
    every=180,
    costs={Quota.SERVICE: 2 * _LOOKS + 2},
    keys=1,
    leaves="two stored values for each owner key, replaced by later runs",
)
async def feeds(ctx: Context) -> str:
    key = ctx.node("owner")
    if not ctx.session.credential().permits("publish", subjects.feed(key.public, _TOPIC)):
        key = ctx.identity()
    owner, reader = await ctx.client("owner", key), await ctx.client("reader", KeyPair.generate())
    feed = subjects.feed(owner.id, _TOPIC)
    deliveries = await reader.link.subscribe(feed)
    replies = await reader.link.subscribe(reply := reader.link.new_inbox())

    async def look_up(topic: str) -> Json:
        answer = await reader.call(subjects.FEED_GET, {"agent": owner.id, "topic": topic})
        return {"error": answer["error"]} if "error" in answer else answer.get("payload") or {}

    async def expect_value(requirement: str, latest: Json, forged: dict[str, Json]) -> None:
        topic, ids = latest["payload"]["topic"], [it["id"] for it in (latest, *forged.values())]
        found = await ctx.eventually(
            f"the value of {topic} to be stored",
            lambda: look_up(topic),
            lambda it: dig(it, "envelope", "id") in ids,
            looks=_LOOKS,
        )
        value = dig(found, "envelope")
        culprit = next((name for name, it in forged.items() if it == value), None)
        ctx.expect(
            requirement,
            dig(found, "found") is True and value == latest,
            expected=latest["payload"],
            seen=culprit or describe(found, latest),
            forbidden=culprit is not None,
        )

    # Asked by hand first, to hear every reply and not only the fastest.
    never = ctx.unique()
    question = reader.build("request", {"agent": owner.id, "topic": never})
    await reader.publish(subjects.FEED_GET, question, reply)
    if (first := await replies.next("an answer to a lookup", part="feeds")).status == NO_RESPONDERS:
        raise NoResponders(f"nothing answers on {subjects.FEED_GET}", "feeds")
    expect_unacknowledged(ctx, [first])
    found = await look_up(never)
    ctx.expect_equal("a topic that never published has no value", dig(found, "found"), False)

    older, latest = (state(owner, _TOPIC, ctx.unique()) for _ in range(2))
    forged = {
        "a stranger's envelope": state(reader, _TOPIC, "forged"),
        "an altered envelope": state(owner, _TOPIC, "true") | {"payload": older["payload"]},
    }
    for message in (older, latest, *forged.values()):
        await owner.publish(feed, message)
    marker = state(owner, _MARKER_TOPIC, ctx.unique())
    await owner.publish(subjects.feed(owner.id, _MARKER_TOPIC), marker)
    await expect_value("a lookup gives the envelope that the owner published", marker, {})
    await expect_value("the owner's latest value stands, whatever follows it", latest, forged)

    heard = [parse_object(delivery.data) for delivery in deliveries.drain()]
    seen = ["older" if it == older else "latest" for it in heard if it in (older, latest)]
    ctx.expect_equal("a subscriber hears each value once, in order", seen, ["older", "latest"])
    expect_unacknowledged(ctx, replies.drain(), "no acknowledgement comes behind the answer")
    return "the owner's values were delivered and the latest stored; forgeries were not"


def state(sender: Client, topic: str, value: str) -> Json:
    return sender.build("emit", {"topic": topic, "kind": "state", "data": {"value": value}})


def describe(found: Json, latest: Json) -> object:
    payload = dig(found, "envelope", "payload")
    if payload == latest["payload"] and found["envelope"] != latest:
        return "that value, but not in the envelope that its owner signed"
    return payload if payload and dig(found, "found") is True else found


def expect_unacknowledged(
    ctx: Context, replies: list[Delivery], requirement: str = "no stream captures a lookup"
) -> None:
    streams = [name for it in replies if (name := dig(parse_object(it.data), "stream"))]
    seen = f"an acknowledgement from {streams[0]}" if streams else "no acknowledgement"
    ctx.expect_equal(requirement, seen, "no acknowledgement")
