"""A durable reader that had taken one of two messages before the deploy is given the second after
it: not the first again, and not nothing.

The reader is a consumer on `MESH_EVENTS`. A narrow credential has no grant there, so under one it
is an agent's consumer on its own mailbox.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import streams, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support.consumers import EVENTS, EVENTS_GRANTS, event_consumer
from meshwatch.model.errors import Missing
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.spec import rules
from meshwatch.wire import jetstream


async def plant(ctx: Context) -> Json:
    if reads_events(ctx):
        reader, stream, name = await ctx.client("reader", ctx.node()), EVENTS, ctx.unique()
        subject = subjects.event(ctx.stable("domain"), name)
        ctx.hold(event_consumer, reader.key, name=name)
        lasts = streams.kept_for(await jetstream.call(reader.link, f"STREAM.INFO.{stream}"))
        config = {"filter_subject": subject}
    else:
        needs.part("mailboxes").verify(ctx.session)
        reader, config = await witness.register(ctx, "reader-witness", for_mail=True), {}
        stream, name = subjects.mailbox_stream(reader.id), subjects.mailbox_consumer(reader.id)
        subject = subjects.inbox(reader.id)
        lasts = streams.kept_for(await streams.new_mailbox(ctx, reader))
    link = reader.link
    made = await jetstream.ensure_consumer(link, stream, name, **config, **streams.CAN_LOOK_AGAIN)
    if streams.described(made) is None:
        raise Missing(f"the mesh has no stream {stream}")
    read, unread = (reader.build("emit", {"witness": it}) for it in ("read", "unread"))
    for message in (read, unread):
        await reader.publish(subject, message)
    await ctx.eventually(
        "the first message", lambda: streams.next_of(link, stream, name, [read], take=True), bool
    )
    return {"stream": stream, "name": name, "read": read, "unread": unread, "lasts": lasts}


async def verify(ctx: Context, facts: Json) -> Findings:
    link, stream, name = await ctx.connect("reader"), facts["stream"], facts["name"]
    if streams.described(await jetstream.call(link, f"CONSUMER.INFO.{stream}.{name}")) is None:
        return {rules.READER_PLACE_LASTS: Loss("the reader's consumer", "no such consumer")}
    found = await streams.next_of(link, stream, name, [facts["read"], facts["unread"]])
    if found == facts["unread"]:
        return {rules.READER_PLACE_LASTS: None}
    seen = "the message that it had already read" if found == facts["read"] else "another message"
    return {rules.READER_PLACE_LASTS: Loss("its unread message", seen if found else "nothing")}


def reads_events(ctx: Context) -> bool:
    credential = ctx.session.credential()
    wanted = (*EVENTS_GRANTS, f"$JS.API.STREAM.INFO.{EVENTS}")
    return all(credential.permits("publish", subject) for subject in wanted)


READER = witness.witness(
    "w05",
    "A durable reader's place survives",
    plant,
    verify,
    sections=["18.6", "6.7"],
    part="events",
    costs={Quota.SERVICE: 5},
    keys=1,
    leaves="one consumer while it stands",
)
