"""An agent that was guarded before the deploy is guarded after it: a stranger is still kept out,
and its mailbox still takes only what admission lets through.

A stranger's event is followed by one of the agent's own, and only that may be passed on. Events
leave no tombstone on the server. If neither comes, a stranger's request must still be acknowledged.

A guard that is forgotten shows only as silence. Admission answers before it has restored its
guards, so the silence is a loss only once the HTTP API answers too, which opens after that.
"""

import time
from contextlib import suppress

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support.agents import guard
from meshwatch.checks.support.mailboxes import newest
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.spec import rules
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Delivery, Subscription

# Each new stranger costs admission a look-up. Past 12 messages an hour one is dropped whoever it
# is, which would prove nothing. So each serves for a few minutes of an hour.
_STRANGERS, _STRANGER_SECONDS = 16, 240
_LONGEST_RELAY = 75
_RELAY_SHARE, _EVENT_SHARE = 0.05, 0.2


async def plant(ctx: Context) -> Json:
    agent = await witness.register(ctx, "guard-witness")
    ctx.hold(guard, agent.key)
    witness.payload_of(await agent.call(subjects.GUARD, {}), "asking for a guard", "admission")
    return {"agent": agent.id, "key": witness.sealed(ctx, agent)}


async def verify(ctx: Context, details: Json) -> Findings:
    turn = int(time.time() / _STRANGER_SECONDS) % _STRANGERS
    stranger = await ctx.client("stranger", ctx.session.keyring.derive(f"stranger-{turn}"))
    link, agent = stranger.link, details["agent"]
    box = jetstream.described(await mailbox.inspect(link, agent))
    captured = dig(box, "config", "subjects") or []
    if any(subjects.covers(str(it), subjects.inbox(agent)) for it in captured):
        return {rules.GUARD_LASTS: Loss("a filtered mailbox", "one that takes anyone's mail")}
    reply = link.new_inbox()
    heard = await link.subscribe(reply, subjects.guarded_inbox(agent))
    try:
        if "key" in details and (passed := await send_events(ctx, stranger, heard, details)):
            details["last_mail"] = newest(box or {}) + len(passed)
            let_in = Loss("a stranger kept out", "its event passed on")
            return {rules.GUARD_LASTS: let_in if stranger.id in passed else None}
        is_others = newest(box or {}) > details.get("last_mail", 0)
        arrived = parse_instant(dig(box, "state", "last_ts")) if is_others else None
        return {rules.GUARD_LASTS: await send_request(ctx, stranger, agent, heard, reply, arrived)}
    finally:
        await heard.close()


async def send_events(
    ctx: Context, stranger: Client, heard: Subscription, details: Json
) -> list[str]:
    """Whose events the guard passed on. The agent's own is the sentinel for the stranger's."""
    agent = Client(stranger.link, witness.unsealed(ctx, details), ctx.dialect)
    events = [it.build("emit", {"witness": "guard"}, to=agent.id) for it in (stranger, agent)]
    for event in events:
        await stranger.publish(subjects.inbox(agent.id), event)
    passed: list[str] = []
    with suppress(Silence):
        while agent.id not in passed:
            delivery = await heard.next("the agent's own event", _EVENT_SHARE * ctx.tap.patience)
            id = dig(parse_object(delivery.data), "id")
            passed += [it["from"] for it in events if it["id"] == id]
    return passed


async def send_request(
    ctx: Context, stranger: Client, agent: str, heard: Subscription, reply: str, busy: float | None
) -> Loss | None:
    """`busy` is when the guard last passed on another's message, which it may be waiting on."""
    request = stranger.build_request(agent, "witness", None)
    await stranger.publish(subjects.inbox(agent), request, reply)
    for share in (0.2, 0.6):
        try:
            delivery = await answer_in(heard, share * ctx.tap.patience)
        except Silence:
            await rule_out_delay(stranger, busy)
            continue
        if delivery.status:  # The broker's word that nobody listens.
            await rule_out_delay(stranger, None)
            break
        message = parse_object(delivery.data)
        await ctx.grace(_RELAY_SHARE * ctx.tap.patience, "a relay behind the acknowledgement")
        arrived = [message, *(parse_object(it.data) for it in heard.drain())]
        if request["id"] in [dig(it, "id") for it in arrived]:
            return Loss("a stranger kept out", "its request passed on")
        if dig(message, "in_reply_to") != request["id"]:
            raise Silence("the guard is busy with another sender's request", "admission")
        witness.payload_of(message or {}, "a stranger's request", "admission")
        return None
    return Loss("a stranger's request taken by the guard", "nobody taking it")


async def answer_in(heard: Subscription, seconds: float) -> Delivery:
    """An event of ours that comes late is passed over."""
    while True:
        delivery = await heard.next("the guard's acknowledgement", seconds)
        if dig(parse_object(delivery.data), "payload", "witness") != "guard":
            return delivery


async def rule_out_delay(stranger: Client, busy: float | None) -> None:
    """Raises a Silence if admission is away, or may be waiting for the agent to answer another."""
    witness.payload_of(await stranger.call(subjects.UNGUARD, {}), "a control", "admission")
    if time.time() - (busy or 0) < _LONGEST_RELAY:
        raise Silence("the guard is busy with another sender's request", "admission")


GUARD = witness.witness(
    "w07",
    "An admission guard survives",
    plant,
    verify,
    sections=["EXT-6"],
    part="admission",
    held_by=[rules.GUARD_LASTS],
    control=witness.door_answers,
    every=witness.SELDOM,
    costs={Quota.SERVICE: 14, Quota.LOOKUPS: 3, Quota.HTTP: 2},
    keys=1,
    leaves="one registration and its guard while it stands",
)
