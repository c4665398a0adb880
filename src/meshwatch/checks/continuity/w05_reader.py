"""A durable reader that had taken one of two messages before the deploy is given the second after
it: not the first again, and not nothing.

The reader is a consumer on `MESH_EVENTS`. A narrow credential has no grant there, so under one it
is an agent's consumer on its own mailbox, and the reader of events stays untested. A consumer that
idled past its limit, or a message that later ones pushed out, is no loss if the limit stood before.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits, streams, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support.consumers import EVENTS, EVENTS_GRANTS, event_consumer
from meshwatch.model.errors import Missing
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, parse_object
from meshwatch.spec import rules
from meshwatch.wire import jetstream
from meshwatch.wire.jetstream import number_in
from meshwatch.wire.link import Delivery


async def plant(ctx: Context) -> Json:
    if reads_events(ctx):
        reader, stream, name = await ctx.client("reader", ctx.node()), EVENTS, ctx.unique()
        subject = subjects.event(ctx.stable("domain"), name)
        ctx.hold(event_consumer, reader.key, name=name)
        holder = await jetstream.call(reader.link, f"STREAM.INFO.{stream}")
        config = {"filter_subject": subject}
    else:
        needs.part("mailboxes").verify(ctx.session)
        reader, config = await witness.register(ctx, "reader-witness", for_mail=True), {}
        stream, name = subjects.mailbox_stream(reader.id), subjects.mailbox_consumer(reader.id)
        subject, holder = subjects.inbox(reader.id), await streams.new_mailbox(ctx, reader)
    link = reader.link

    async def consumer() -> Json:
        settings = config | streams.CAN_LOOK_AGAIN
        made = await jetstream.ensure_consumer(link, stream, name, **settings)
        if (found := jetstream.described(made)) is None:
            raise Missing(f"the mesh has no stream {stream}")
        return found

    async def take_the_first() -> Delivery | None:
        return await streams.next_of(link, stream, await consumer(), [read], take=True)

    bounds, idle = limits.of_stream(holder), limits.of_consumer(await consumer())
    read, unread = (reader.build("emit", {"witness": it}) for it in ("read", "unread"))
    # One after the other, since a stream may keep only one message for each subject.
    await reader.publish(subject, read)
    await ctx.eventually("the first message", take_the_first, bool)
    await reader.publish(subject, unread)
    lasts = min(filter(None, (bounds["max_age"], idle["inactive_threshold"])), default=None)
    messages = {"read": read, "unread": unread}
    return {"stream": stream, "name": name, **messages, "bounds": bounds, "lasts": lasts}


async def verify(ctx: Context, details: Json) -> Findings:
    rule = (
        rules.READER_PLACE_LASTS if details["stream"] == EVENTS else rules.MAIL_READER_PLACE_LASTS
    )
    return {rule: await loss_of_place(ctx, details)}


async def loss_of_place(ctx: Context, details: Json) -> Loss | None:
    link, stream, name = await ctx.connect("reader"), details["stream"], details["name"]
    holder, consumer = [
        jetstream.described(await jetstream.call(link, verb))
        for verb in (f"STREAM.INFO.{stream}", f"CONSUMER.INFO.{stream}.{name}")
    ]
    if holder is None or consumer is None:
        return Loss("the reader's consumer", "no such consumer")
    limits.note(ctx, "a durable reader's", limits.of_consumer(consumer))
    if "seq" in details and streams.was_pushed_out(ctx, holder, details):
        if number_in(consumer, "delivered", "consumer_seq") > 1:
            return None
        return Loss("a reader that has read", "a new one", not jetstream.is_blank(consumer))
    if streams.is_gone(holder, details):
        return Loss("its unread message", "nothing")
    ours = [details["read"], details["unread"]]
    if (found := await streams.next_of(link, stream, consumer, ours)) is None:
        return Loss("its unread message", "nothing")
    if (message := parse_object(found.data)) == details["unread"]:
        details["seq"] = jetstream.sequence_of(found)
        return None
    seen = (
        "the message that it had already read" if message == details["read"] else "another message"
    )
    return Loss("its unread message", seen)


def summary(ctx: Context, details: Json, usual: str) -> str:
    if details["stream"] == EVENTS:
        ctx.untested(rules.MAIL_READER_PLACE_LASTS, f"the reader is on {EVENTS}")
        return usual
    ctx.untested(rules.READER_PLACE_LASTS, f"our credential has no grant on {EVENTS}")
    return f"{usual}, on a mailbox; {EVENTS} was not tested, as our credential has no grant there"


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
    summary=summary,
    every=witness.NOW_AND_THEN,
    costs={Quota.SERVICE: 5},
    keys=1,
    leaves="one consumer while it stands",
)
