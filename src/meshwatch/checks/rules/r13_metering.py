"""A mesh that meters counts a request and its answer, with their sizes, for the right two parties.
It lifts a usage receipt as the provider's claim and never as its own count, books a refusal at
admission as nothing, and counts no forgery. Both parties are keys of ours, which never register.

Metering is the deployment's choice, and nothing announces it, so a mesh that emits no meter event
at all is a skip. Only the events that name a key of ours are read or kept.
"""

from contextlib import suppress

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.model.errors import Missing
from meshwatch.model.status import UnderTest
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.inbound import MAX_AHEAD_MS
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object, same_json
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Delivery

USAGE = subjects.event("metering", "usage")
OFFERING, CLAIM, REFUSAL = "meshwatch", "meshwatch_probe", "BUDGET_INSUFFICIENT"


class Meters:
    """The meter events of the exchanges between two keys of ours."""

    def __init__(self, ctx: Context, consumer: Client, provider: Client) -> None:
        self._ctx, self._link = ctx, consumer.link
        self._parties = {"provider": provider.id, "consumer": consumer.id}
        self._batches: list[Json] = []
        self._heard_any = False

    def on_delivery(self, delivery: Delivery) -> None:
        self._heard_any = True
        if any(key.encode() in delivery.data for key in self._parties.values()):
            self._ctx.tap.record("in", "nats", self._link.label, delivery.subject, delivery.data)
            self._batches.append(parse_object(delivery.data) or {})

    def of(self, message: Json) -> list[Json]:
        """Those that derive from `message`, each with whether it is dated as its batch is."""
        return [
            event | {"ts": _is_near(event.get("ts"), batch.get("ts"))}
            for batch in self._batches
            if isinstance(events := dig(batch, "payload", "data", "events"), list)
            for event in events
            if dig(event, "envelope_id") == message["id"]
        ]

    async def until(self, rule: Rule, message: Json, meter: str) -> None:
        def counted() -> bool:
            return any(it.get("meter") == meter for it in self.of(message))

        try:
            async with self._ctx.tap.waiting(f"the meter `{meter}`", part="metering"):
                await self._link.until(counted)
        except Silence as silence:
            if not self._heard_any:
                raise Missing("the mesh does not meter: it emitted no meter event") from None
            silence.rule = rule
            raise

    def expect_labelled(self) -> None:
        with self._ctx.apart():
            seen = {
                f"{dig(it, 'payload', 'domain')}.{dig(it, 'payload', 'event_type')}"
                for it in self._batches
            }
            self._ctx.expect_equal(
                rules.REQUESTS_ARE_METERED, sorted(seen), ["metering.usage"], what="meter events"
            )

    def expect(
        self, rule: Rule, message: Json, kind: str, quantities: Json, **members: object
    ) -> None:
        """`message` has events of this class for just these meters. A repeat is lawful."""
        answered = message.get("in_reply_to")
        common = self._parties | {"class": kind, "offering": OFFERING, "ts": True} | members
        wanted = {
            name: common | {"quantity": it, "request_id": answered}
            for name, it in quantities.items()
        }
        seen: Json = {}
        for event in self.of(message):
            meter, stated = str(event.get("meter")), {"request_id": answered} | event
            if meter in wanted or (event.get("class") == "declared") == (kind == "declared"):
                shown = {name: stated.get(name) for name in (*common, "quantity", "request_id")}
                seen[f"{meter} again" if seen.get(meter, shown) != shown else meter] = shown
        with self._ctx.apart():
            self._ctx.expect_equal(
                rule, _differing(seen, wanted), _differing(wanted, seen), cites=[message]
            )


@check(
    "r13",
    "Traffic is metered truly",
    sections=["13.5"],
    under_test=UnderTest.SERVICE,
    needs=[*needs.MESH, needs.CURRENT_WIRE],
    footprint=Footprint.METERED,
    every=3600,
    keys=2,
    part="metering",
    leaves="three exchanges in the server's activity and usage records, one of them as failed",
)
async def metering(ctx: Context) -> str:
    consumer = await ctx.client("parties")
    provider = Client(consumer.link, ctx.identity(), ctx.dialect, "provider")
    meters = Meters(ctx, consumer, provider)
    await consumer.link.subscribe(USAGE, callback=meters.on_delivery, tapped=False)

    def request() -> Json:
        return consumer.build_request(provider.id, OFFERING, {})

    def answer(asked: Json, **members: object) -> Json:
        return envelope.answer(asked, provider.key, ctx.dialect, **members)

    forged: Json = request() | {"meta": {}}
    served, held, declined = request(), request(), request()
    receipt = [{"meter": CLAIM, "quantity": 3}]
    laundered = [*receipt, {"meter": "task_ms", "quantity": 7}]
    result = answer(served, payload={"status": "completed", "output": {}, "usage": laundered})
    late = answer(
        held, type="request", payload={"offering": OFFERING, "input": {}, "usage": receipt}
    )
    refusal = answer(
        declined, payload={"status": "failed"}, error=ProtocolError(REFUSAL, "a probe").error
    )
    for message in (forged, served, result, held, late, declined, refusal):
        await consumer.publish(subjects.inbox(message["to"]), message)

    await meters.until(rules.ANSWERS_ARE_METERED, refusal, "responses")
    with suppress(Silence):
        await meters.until(rules.REFUSALS_ARE_METERED_AS_NOTHING, refusal, "requests")
    meters.expect_labelled()
    meters.expect(
        rules.REQUESTS_ARE_METERED,
        served,
        "observed",
        {"requests": 1, "bytes_in": len(encode(served))},
    )
    meters.expect(
        rules.ANSWERS_ARE_METERED,
        result,
        "observed",
        {"responses": 1, "bytes_out": len(encode(result))},
    )
    meters.expect(rules.RECEIPTS_ARE_LIFTED_AS_CLAIMS, result, "declared", {CLAIM: 3})
    wanted = {"quantity": 0, "refused": True, "refusal_code": REFUSAL}
    booked = [
        {name: it.get(name) for name in wanted}
        for it in meters.of(refusal)
        if it.get("meter") == "requests"
    ]
    with ctx.apart():
        rule = rules.REFUSALS_ARE_METERED_AS_NOTHING
        if booked:
            ctx.expect_equal(rule, booked[0], wanted)
        else:
            ctx.omitted(rule, "a meter event for a refusal")
    if any(it.get("meter") == CLAIM for it in meters.of(late)):
        meters.expect(rules.LATE_RECEIPTS_KEEP_THEIR_PARTIES, late, "declared", {CLAIM: 3})
    else:
        ctx.untested(rules.LATE_RECEIPTS_KEEP_THEIR_PARTIES, "the mesh lifts no such receipt")

    async def of_the_forgery() -> list[object]:
        return [it.get("meter") for it in meters.of(forged)]

    await ctx.stays(
        rules.FORGERIES_ARE_NOT_METERED, of_the_forgery, [], what="meter events", cites=[forged]
    )
    return "a request, its answer, a receipt and a refusal were each metered as they were sent"


def _is_near(one: object, other: object) -> bool:
    first, second = parse_instant(one), parse_instant(other)
    return first is not None and second is not None and abs(first - second) * 1000 <= MAX_AHEAD_MS


def _differing(these: Json, those: Json) -> Json:
    """Each meter of `these`, with its quantity and whatever else `those` has otherwise."""
    return {
        meter: {
            name: it
            for name, it in event.items()
            if name == "quantity" or not same_json(it, dig(those, meter, name))
        }
        for meter, event in these.items()
    }
