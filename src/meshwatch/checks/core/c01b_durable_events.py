"""The stream `MESH_EVENTS` takes a durable subscriber's consumer, named and configured as section
18.6 says, and delivers a live event to it. Two events emitted while the subscriber is away are both
delivered on its return, in order and untouched, and the one that it acknowledged is not.

Upstream goes through its SDK and also pins the SDK's name for the consumer. This check speaks to
JetStream itself, so it tests the mesh's stream and no SDK. It makes one consumer, not two. An
ordinary narrow credential has no grant on the stream, so the check skips there.
"""

import hashlib

from meshwatch.checks import needs
from meshwatch.checks.access import Access
from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.holdings import holding
from meshwatch.model.result import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire import jetstream
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.link import Link

_STREAM = "MESH_EVENTS"
_GRANTS = [
    *(
        f"$JS.API.CONSUMER.{verb}.{_STREAM}.*"
        for verb in ("INFO", "DURABLE.CREATE", "MSG.NEXT", "DELETE")
    ),
    f"$JS.ACK.{_STREAM}.>",
]
_ALREADY_GONE = (jetstream.STREAM_NOT_FOUND, jetstream.CONSUMER_NOT_FOUND)


@holding("event-consumer", lapses_after=365 * 86400)
async def event_consumer(access: Access, key: KeyPair, facts: Json) -> None:
    link = (await access.janitor(key)).link
    answer = await jetstream.call(link, f"CONSUMER.DELETE.{_STREAM}.{facts.get('name')}")
    if "error" in answer and jetstream.error_code(answer) not in _ALREADY_GONE:
        raise BadAnswer(f"deleting the consumer was refused: {brief(answer['error'])}", "events")


@check(
    "c01b",
    "Events wait for a durable reader",
    sections=["18.6", "18.3", "6.7"],
    under_test=UnderTest.SERVICE,
    part="events",
    needs=[*needs.MESH, needs.grants(publish=_GRANTS)],
    footprint=Footprint.METERED,
    every=60,
)
async def durable_events(ctx: Context) -> str:
    key, domain = KeyPair.generate(), ctx.unique()
    emitter, present = await ctx.client("emitter", KeyPair.generate()), await ctx.connect("reader")
    name = consumer_name(key.public, f"{domain}.built")
    ctx.hold(event_consumer, key, name=name)
    config = {"deliver_policy": "new", "filter_subject": subjects.event(domain, "built")}
    made = await jetstream.ensure_consumer(present, _STREAM, name, **config)
    seen = dig(made, "error", "description") or made.get("error") or made.get("name")
    ctx.expect_equal(f"{_STREAM} takes the subscriber's consumer", seen, name)

    live = await emitter.emit(domain, "built", {"n": 1})
    await expect_next(ctx, present, name, live, "control: a live event is delivered")
    await present.close()

    missed = [await emitter.emit(domain, "built", {"n": n}) for n in (2, 3)]
    await emitter.link.barrier()
    returned = await ctx.connect("reader, back")
    for event, which in zip(missed, ("first", "second"), strict=True):
        await expect_next(ctx, returned, name, event, f"the {which} missed event is delivered")
    return "a live event was delivered, and two that were missed came on return"


def consumer_name(agent: str, pattern: str) -> str:
    return f"mesh_event_{agent}_{hashlib.sha256(pattern.encode()).hexdigest()[:16]}"


async def expect_next(ctx: Context, link: Link, name: str, event: Json, requirement: str) -> None:
    delivery = await jetstream.pull(link, _STREAM, name, ctx.tap.patience)
    got = parse_object(delivery.data) if delivery else None
    seen = dig(got, "payload", "data") or "no event"
    ctx.expect(requirement, got == event, expected=event["payload"]["data"], seen=seen)
    if delivery:
        await jetstream.acknowledge(link, delivery)
