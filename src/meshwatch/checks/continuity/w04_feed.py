"""The value that a feed had before the deploy is its value after it, as its owner signed it.

A feed's value cannot be removed, so each machine takes turns with two topics. The server
answers a failed read of its store as if there were no value, so a missing one is a loss only once a
fresh value on a third topic reads back.
"""

from contextlib import suppress

from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.store.witnesses import WitnessStore
from meshwatch.wire.errors import Silence


async def plant(ctx: Context) -> Json:
    # The value that stands must stay until the new one has been read back.
    standing, topic = WitnessStore(ctx.target).get(ctx.check.id), ctx.stable("topic")
    if standing and dig(standing.details, "value", "payload", "topic") == topic:
        topic = ctx.stable("other-topic")
    return await publish(ctx, topic)


async def publish(ctx: Context, topic: str) -> Json:
    # It only signs, so a key of the pool needs no lease.
    owner = await ctx.client("owner", (ctx.session.pool(1) or [ctx.node("owner")])[0])
    value = owner.build(
        "emit", {"topic": topic, "kind": "state", "data": {"witness": ctx.unique()}}
    )
    await owner.publish(subjects.feed(owner.id, topic), value)
    return {"value": value}


async def store_works(ctx: Context, _: Json) -> bool:
    fresh = await publish(ctx, ctx.stable("control-topic"))
    with suppress(Silence):
        await witness.until_it_reads_back(ctx, verify, fresh)
        return True
    return False


async def verify(ctx: Context, details: Json) -> Findings:
    reader, value = await ctx.client("reader", ctx.node("reader")), details["value"]
    feed = {"agent": value["from"], "topic": value["payload"]["topic"]}
    found = witness.payload_of(await reader.call(subjects.FEED_GET, feed), "the lookup", "feeds")
    if found.get("found") is True and found.get("envelope") == value:
        return {rules.FEED_VALUE_LASTS: None}
    seen = dig(found, "envelope", "payload", "data") or "no value"
    if seen == value["payload"]["data"]:
        seen = "that value, but not as its owner signed it"
    return {rules.FEED_VALUE_LASTS: Loss(value["payload"]["data"], seen)}


FEED = witness.witness(
    "w04",
    "A feed's value survives",
    plant,
    verify,
    sections=["6.6a", "18.3"],
    part="feeds",
    held_by=[rules.FEED_VALUE_LASTS],
    control=store_works,
    every=witness.OFTEN,
    costs={Quota.SERVICE: 16},
    leaves="up to three stored values, replaced by later ones",
)
