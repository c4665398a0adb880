"""Mail that waited for an offline agent before the deploy still waits after it, unchanged, in a
mailbox that still takes the agent's mail and still does not answer senders.

The mail is an event, not a request, since the server keeps a tombstone for every request and would
count this one as a failed delivery. Mail that later mail pushed out, under a limit that the mailbox
already had, is no loss.
"""

from meshwatch.agent import mailbox
from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits, streams, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.spec import rules
from meshwatch.wire import jetstream

_CONSUMER = "witness"


async def plant(ctx: Context) -> Json:
    agent = await witness.register(ctx, "mail-witness", for_mail=True)
    box = await streams.new_mailbox(ctx, agent)
    mail = agent.build("emit", {"witness": ctx.unique()}, to=agent.id)
    await agent.publish(subjects.inbox(agent.id), mail)
    bounds = limits.of_stream(box)
    return {
        "key": witness.sealed(ctx, agent),
        "mail": mail,
        "settings": {name: dig(box, "config", name) for name in ("subjects", "no_ack")},
        "bounds": bounds,
        "lasts": bounds["max_age"],
    }


async def verify(ctx: Context, details: Json) -> Findings:
    agent = await ctx.client("witness", witness.unsealed(ctx, details))
    if (box := jetstream.described(await mailbox.inspect(agent.link, agent.id))) is None:
        return {rules.MAIL_LASTS: Loss("one message waiting", "no mailbox")}
    limits.note(ctx, "a mailbox's", limits.of_stream(box))
    seen = None if streams.was_pushed_out(ctx, box, details) else await flaw_in(agent, box, details)
    return {
        rules.MAIL_LASTS: Loss("one message waiting", seen) if seen else None,
        rules.MAILBOX_SETTINGS_LAST: witness.first_loss(details["settings"], box.get("config")),
    }


async def flaw_in(agent: Client, box: Json, details: Json) -> str | None:
    link, stream = agent.link, subjects.mailbox_stream(agent.id)
    if streams.is_gone(box, details):
        return "a mailbox without it"
    made = await jetstream.ensure_consumer(link, stream, _CONSUMER, **streams.CAN_LOOK_AGAIN)
    if (consumer := jetstream.described(made)) is None:
        return "no mailbox"
    if (found := await streams.next_of(link, stream, consumer, [details["mail"]])) is None:
        return "a mailbox without it"
    details["seq"] = jetstream.sequence_of(found)
    is_whole = parse_object(found.data) == details["mail"]
    return None if is_whole else "a message that is not as it was signed"


MAIL = witness.witness(
    "w02",
    "Waiting mail survives",
    plant,
    verify,
    sections=["16.4", "18.3"],
    part="registry",
    held_by=[rules.MAIL_LASTS],
    every=witness.OFTEN,
    costs={Quota.SERVICE: 5},
    keys=1,
    leaves="one registration and its mailbox while it stands",
)
