"""Faults of the feed service."""

from meshwatch.lab.faults import each, fault, fault_for, one_in_twenty, state
from meshwatch.lab.services.feeds import Feeds
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.protocol.signing import unsigned
from meshwatch.protocol.subjects import FEED_GET
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

fault_for(
    rules.FEED_VALUE_IS_OWNERS_ALONE,
    "feeds-any-writer",
    "Any key can set the value of another's feed.",
).skips()
fault_for(
    rules.FEED_VALUE_IS_VERIFIED,
    "feeds-skip-signature",
    "A value is stored without verifying its signature.",
).skips()
fault_for(
    rules.FEED_VALUE_IS_VERIFIED,
    "feeds-store-forgeries-late",
    "A value whose signature does not verify is stored all the same, half a second later.",
    late=True,
).skips()
fault_for(
    rules.FEED_VALUE_IS_OWNERS_ALONE,
    "feeds-store-strangers-late",
    "Another key's value is stored for a feed, half a second later.",
    late=True,
).skips()

fault_for(
    rules.UNPUBLISHED_FEED_HAS_NO_VALUE,
    "feeds-invent-value",
    "A feed that never published is reported found.",
).answers(FEED_GET, lambda it, _: it | {"found": True})
fault_for(
    rules.FEED_VALUE_IS_THE_ENVELOPE,
    "feeds-strip-signature",
    "A stored value is served without its owner's signature.",
).answers(
    FEED_GET, lambda it, _: it | {"envelope": unsigned(it["envelope"])} if it["envelope"] else it
)
fault(
    "drift-feeds-omit-null",
    "A lookup that finds nothing leaves out `envelope` rather than giving null.",
    drifts=["c18"],
).answers(FEED_GET, lambda it, _: it if it["envelope"] else without(it, "envelope"))

fault_for(
    rules.UNPUBLISHED_FEED_HAS_NO_VALUE, "feeds-down", "The feed service is not running."
).sets(Feeds, running=False)
fault_for(
    rules.FEED_LOOKUP_IS_NOT_CAPTURED,
    "feeds-stream-captures-lookup",
    "A stream is bound to mesh.feed.>, so JetStream acknowledges each lookup.",
).sets(Feeds, stream_subject="mesh.feed.>")
fault_for(
    rules.FEED_FOLLOWERS_MISS_NOTHING,
    "feeds-stream-deaf",
    "MESH_FEED is bound to subjects that no feed has.",
).sets(Feeds, stream_subject=f"{Feeds.stream_subject}.history")


@fault_for(rules.FEED_KEEPS_LATEST_VALUE, "feeds-writer-stopped")
class WriterStopped(Feeds):
    """Lookups work, but no value is stored."""

    async def _store(self, delivery: Delivery, value: Json) -> None:
        pass


@fault_for(rules.FEED_KEEPS_LATEST_VALUE, "feeds-keep-first")
class KeepsFirst(Feeds):
    """A feed's first value is never replaced."""

    async def _store(self, delivery: Delivery, value: Json) -> None:
        if delivery.subject not in self._values:
            await super()._store(delivery, value)


@fault_for(rules.FEED_REACHES_SUBSCRIBERS, "feeds-repeat")
class Repeats(Feeds):
    """The feed service publishes each value again."""

    async def _store(self, delivery: Delivery, value: Json) -> None:
        await super()._store(delivery, value)
        if not delivery.reply:  # The copy has a reply subject, so it is not copied in turn.
            bus = self.lab.bus
            await bus.publish(delivery.subject, delivery.data, bus.link.new_inbox())


@fault_for(rules.FEEDS_ARE_KEPT_APART, "feeds-share-topics")
class SharesTopics(Feeds):
    """A lookup falls back on another owner's feed of the same topic."""

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        answer, topic = await super()._get(request, delivery), request["payload"]["topic"]
        alike = [it for feed, it in self._values.items() if feed.endswith(f".{topic}")]
        return {"found": True, "envelope": alike[0]} if alike and not answer["found"] else answer


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


fault_for(
    rules.FEED_VALUE_IS_THE_ENVELOPE,
    "feeds-round-fractions",
    "A lookup rounds a value's fractions to six places.",
    "x04",
).answers(subjects.FEED_GET, each(float, lambda it: round(it, 6) if abs(it) < 10 else it))
fault_for(
    rules.FEED_KEEPS_LATEST_VALUE,
    "feeds-sometimes-deny",
    "One lookup in twenty says that it found nothing.",
    "x04",
).answers(subjects.FEED_GET, one_in_twenty(lambda it: {"found": False, "envelope": None}))


@fault_for(rules.FEED_KEEPS_LATEST_VALUE, "feeds-skip-repeats", "", "x04")
class SkipsRepeats(Feeds):
    """A value that says the same as the stored one does not replace it."""

    async def _store(self, delivery: Delivery, value: Json) -> None:
        if dig(self._values, delivery.subject, "payload") != value["payload"]:
            await super()._store(delivery, value)


@fault_for(rules.FEED_KEEPS_LATEST_VALUE, "feeds-let-slow-writes-win", "", "x04")
class LetsSlowWritesWin(Feeds):
    """A large value takes longer to store, and lands on top of those that came behind it."""

    _slow = state(list[tuple[Delivery, Json]])

    async def _store(self, delivery: Delivery, value: Json) -> None:
        await super()._store(delivery, value)
        self._slow.extend([(delivery, value)] * (len(delivery.data) > 5000))

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        while self._slow:
            await super()._store(*self._slow.pop())
        return await super()._get(request, delivery)


@fault_for(rules.FEED_KEEPS_LATEST_VALUE, "feeds-keep-few-topics", "", "x04")
class KeepsFewTopics(Feeds):
    """An owner's seventeenth feed pushes out its first."""

    async def _store(self, delivery: Delivery, value: Json) -> None:
        await super()._store(delivery, value)
        for subject in [it for it in self._values if value["from"] in it][:-16]:
            del self._values[subject]
