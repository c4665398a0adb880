"""A subscription to all of an owner's feeds hears them. A lookup gives the value of just the feed
that it names: not that of another owner's feed on the same topic, and nothing for a wildcard.
Where the mesh has the stream `MESH_FEED`, the agent's own durable consumer gets what was published
while it did not pull.

An agent's credential may make that consumer but not delete it, so it is made to expire by itself.
"""

from functools import partial

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import aside
from meshwatch.checks.support.registrants import (
    LOOKS,
)
from meshwatch.model.status import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.spec import rules
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence

_STREAM = "MESH_FEED"
_TOPIC = "meshwatch"
_IDLE_NANOSECONDS = 120 * 10**9


@check(
    "r06c",
    "Feeds stay apart and can be followed",
    sections=["6.6a", "18.6"],
    under_test=UnderTest.SERVICE,
    part="feeds",
    needs=[*needs.MESH, needs.CURRENT_WIRE, needs.part("feeds")],
    footprint=Footprint.METERED,
    every=1800,
    costs={Quota.SERVICE: LOOKS + 4},
    keys=1,
    leaves="one stored value for each owner key, replaced by later runs; a consumer for 2 minutes",
)
async def feeds(ctx: Context) -> str:
    owner = await ctx.client("owner")
    feed = subjects.feed(owner.id, _TOPIC)
    followed = await follow(ctx, owner, feed)
    heard = await owner.link.subscribe(subjects.feed(owner.id, "*"))

    async def look_up(agent: str, topic: str) -> Json:
        return await owner.call(subjects.FEED_GET, {"agent": agent, "topic": topic})

    with aside(ctx):  # Fills any cache, which the new value must then clear.
        await look_up(owner.id, _TOPIC)
    value = owner.build("emit", {"topic": _TOPIC, "kind": "state", "data": {"value": ctx.unique()}})
    await owner.publish(feed, value)
    with ctx.under(rules.FEED_REACHES_SUBSCRIBERS, "`*` as topic"):
        async with ctx.tap.waiting(what := "the feed's value", part="broker"):
            while parse_object((await heard.next(what, part="broker")).data) != value:
                pass

    with ctx.under(rules.FEED_KEEPS_LATEST_VALUE):
        await ctx.eventually(
            "the value to be stored",
            partial(look_up, owner.id, _TOPIC),
            lambda it: dig(it, "payload", "envelope", "id") == value["id"],
            looks=LOOKS,
        )
    for about, agent, topic in (
        ("another owner", ctx.node("silent").public, _TOPIC),
        ("a wildcard as topic", owner.id, "*"),
        ("a wildcard as owner", "*", _TOPIC),
    ):
        found = (await look_up(agent, topic)).get("payload")
        seen = dig(found, "envelope") or dig(found, "found") or "nothing"
        with ctx.apart():
            ctx.expect_equal(rules.FEEDS_ARE_KEPT_APART, seen, "nothing", about=about)
    if followed:
        await expect_delivered(ctx, owner, value)
    return "a feed was heard by wildcard and kept apart from others"


def consumer_of(agent: str) -> str:
    return f"mesh_feed_{agent}"


async def follow(ctx: Context, follower: Client, feed: str) -> bool:
    rule, name = rules.FEED_FOLLOWERS_MISS_NOTHING, consumer_of(follower.id)
    if not ctx.session.credential().permits("publish", f"$JS.API.CONSUMER.INFO.{_STREAM}.{name}"):
        ctx.untested(rule, f"our credential has no grant on {_STREAM}")
        return False
    with aside(ctx):  # An earlier run's consumer may still be there.
        made = await jetstream.ensure_consumer(
            follower.link,
            _STREAM,
            name,
            deliver_policy="new",
            filter_subject=feed,
            inactive_threshold=_IDLE_NANOSECONDS,
        )
    if jetstream.error_code(made) == jetstream.STREAM_NOT_FOUND:
        ctx.untested(rule, f"the mesh has no stream {_STREAM}, which is optional")
    elif "error" in made:
        with ctx.apart():
            ctx.expect_equal(rule, made["error"], "a consumer", about="making the consumer")
    elif dig(made, "config", "filter_subject") != feed:
        ctx.untested(rule, "the key already follows other feeds")
    else:
        return True
    return False


async def expect_delivered(ctx: Context, follower: Client, value: Json) -> None:
    """Values that other runs published under this key may come first."""
    link, name, what = follower.link, consumer_of(follower.id), "the follower to get the value"
    with ctx.under(rules.FEED_FOLLOWERS_MISS_NOTHING), aside(ctx):
        while delivery := await jetstream.pull(link, _STREAM, name, ctx.tap.patience):
            await jetstream.acknowledge(link, delivery)
            if parse_object(delivery.data) == value:
                return
        raise Silence(f"waited {ctx.tap.patience:g} s in vain for {what}", "feeds")
