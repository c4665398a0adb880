"""An agent that was guarded before the deploy is guarded after it: a stranger's request is still
acknowledged and not passed on, and its mailbox still takes only what admission lets through.

A guard that is forgotten shows only as silence, so the silence counts as a loss only while the
admission service answers another request, and is not busy relaying to this agent.
"""

import time

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import streams, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support.agents import guard
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.spec import rules
from meshwatch.wire.errors import Silence

# Past 12 messages an hour a sender is dropped whoever it is, which would prove nothing.
_STRANGERS = 16
_LONGEST_RELAY = 75
_RELAY_SHARE = 0.05


async def plant(ctx: Context) -> Json:
    agent = await witness.register(ctx, "guard-witness")
    ctx.hold(guard, agent.key)
    witness.payload_of(await agent.call(subjects.GUARD, {}), "asking for a guard", "admission")
    return {"agent": agent.id}


async def verify(ctx: Context, facts: Json) -> Findings:
    key = ctx.session.keyring.derive(f"stranger-{int(time.time()) % _STRANGERS}")
    stranger, agent = await ctx.client("stranger", key), facts["agent"]
    link, reply = stranger.link, stranger.link.new_inbox()
    box = streams.described(await mailbox.inspect(link, agent))
    captured = dig(box, "config", "subjects") or []
    if any(subjects.covers(str(it), subjects.inbox(agent)) for it in captured):
        return {rules.GUARD_LASTS: Loss("a filtered mailbox", "one that takes anyone's mail")}
    heard = await link.subscribe(reply, subjects.guarded_inbox(agent))
    request = stranger.build_request(agent, "witness", None)
    await stranger.publish(subjects.inbox(agent), request, reply)
    for share in (0.2, 0.6):
        try:
            delivery = await heard.next("the guard's acknowledgement", share * ctx.tap.patience)
        except Silence:
            await rule_out_delay(stranger, box)
            continue
        if delivery.status:  # The broker's word that nobody listens.
            await rule_out_delay(stranger, None)
            break
        message = parse_object(delivery.data)
        await ctx.grace(_RELAY_SHARE * ctx.tap.patience, "a relay behind the acknowledgement")
        arrived = [message, *(parse_object(it.data) for it in heard.drain())]
        if request["id"] in [dig(it, "id") for it in arrived]:
            return {rules.GUARD_LASTS: Loss("a stranger kept out", "its request passed on")}
        if dig(message, "in_reply_to") != request["id"]:
            raise Silence("the guard is busy with another sender's request", "admission")
        witness.payload_of(message or {}, "a stranger's request", "admission")
        return {rules.GUARD_LASTS: None}
    return {rules.GUARD_LASTS: Loss("a stranger's request taken by the guard", "nobody taking it")}


async def rule_out_delay(stranger: Client, box: Json | None) -> None:
    """Raises a Silence if admission is away, or may be waiting for the agent to answer another."""
    witness.payload_of(await stranger.call(subjects.UNGUARD, {}), "a control", "admission")
    if time.time() - (parse_instant(dig(box, "state", "last_ts")) or 0) < _LONGEST_RELAY:
        raise Silence("the guard is busy with another sender's request", "admission")


GUARD = witness.witness(
    "w07",
    "An admission guard survives",
    plant,
    verify,
    sections=["EXT-6"],
    part="admission",
    needs_also=[needs.part("admission")],
    every=7200,
    costs={Quota.SERVICE: 14},
    keys=1,
    leaves="one registration and its guard while it stands, and a request's marker at each run",
)
