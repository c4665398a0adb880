"""The value that a feed had before the deploy is its value after it, as its owner signed it.

A feed's value cannot be removed, so each machine takes turns with two topics.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.store.witnesses import WitnessStore


async def plant(ctx: Context) -> Json:
    # It only signs, so a key of the pool needs no lease.
    key = (ctx.session.pool(1) or [ctx.node("owner")])[0]
    owner, topic = await ctx.client("owner", key), ctx.stable("topic")
    # The value that stands must stay until the new one has been read back.
    standing = WitnessStore(ctx.target).get(ctx.check.id)
    if standing and dig(standing.facts, "value", "payload", "topic") == topic:
        topic = ctx.stable("other-topic")
    value = owner.build(
        "emit", {"topic": topic, "kind": "state", "data": {"witness": ctx.unique()}}
    )
    await owner.publish(subjects.feed(owner.id, topic), value)
    return {"value": value}


async def verify(ctx: Context, facts: Json) -> Findings:
    reader, value = await ctx.client("reader", ctx.node("reader")), facts["value"]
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
    needs_also=[needs.CURRENT_WIRE, needs.part("feeds")],
    costs={Quota.SERVICE: 8},
    leaves="two stored values, replaced by later ones",
)
