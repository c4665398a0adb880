"""Mail that waited for an offline agent before the deploy still waits after it, unchanged, in a
mailbox that still takes the agent's mail and still does not answer senders.

The mail is an event and not a request, since the server keeps a marker for every request and would
count this one as a failed delivery.
"""

from meshwatch.agent import mailbox
from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import streams, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.wire import jetstream

_CONSUMER = "witness"


async def plant(ctx: Context) -> Json:
    agent = await witness.register(ctx, "mail-witness", for_mail=True)
    box = await streams.new_mailbox(ctx, agent)
    mail = agent.build("emit", {"witness": ctx.unique()}, to=agent.id)
    await agent.publish(subjects.inbox(agent.id), mail)
    return {
        "key": witness.sealed(ctx, agent),
        "mail": mail,
        "settings": {name: dig(box, "config", name) for name in ("subjects", "no_ack")},
        "lasts": streams.kept_for(box),
    }


async def verify(ctx: Context, facts: Json) -> Findings:
    agent = await ctx.client("witness", witness.unsealed(ctx, facts))
    link, stream = agent.link, subjects.mailbox_stream(agent.id)
    if (box := streams.described(await mailbox.inspect(link, agent.id))) is None:
        return {rules.MAIL_LASTS: Loss("one message waiting", "no mailbox")}
    found = None
    if dig(box, "state", "messages"):
        made = await jetstream.ensure_consumer(link, stream, _CONSUMER, **streams.CAN_LOOK_AGAIN)
        streams.described(made)
        found = await streams.next_of(link, stream, _CONSUMER, [facts["mail"]])
    seen = "a mailbox without it" if found is None else "a message that is not as it was signed"
    return {
        rules.MAIL_LASTS: None if found == facts["mail"] else Loss("one message waiting", seen),
        rules.MAILBOX_SETTINGS_LAST: witness.first_loss(facts["settings"], box.get("config")),
    }


MAIL = witness.witness(
    "w02",
    "Waiting mail survives",
    plant,
    verify,
    sections=["16.4", "18.3"],
    part="registry",
    needs_also=[needs.part("mailboxes")],
    costs={Quota.SERVICE: 5},
    keys=1,
    leaves="one registration and its mailbox while it stands",
)
