"""The current value of each feed (§6.6a), which only the feed's owner can write."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from meshwatch.lab.faults import Fault, fault
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.parts.streams import Streams
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

_MAX_VALUES = 1000

DOWN = fault("feeds-down", "The feed service is not running.", ["c18"])
CAPTURES_LOOKUP = fault(
    "feeds-stream-captures-lookup",
    "A stream is bound to mesh.feed.>, so JetStream acknowledges each lookup.",
    ["c18"],
)
INVENTS = fault("feeds-invent-value", "A feed that never published is reported found.", ["c18"])
WRITER_STOPPED = fault("feeds-writer-stopped", "Lookups work, but no value is stored.", ["c18"])
KEEPS_FIRST = fault("feeds-keep-first", "A feed's first value is never replaced.", ["c18"])
ANY_WRITER = fault("feeds-any-writer", "Any key can set the value of another's feed.", ["c18"])
SKIPS_SIGNATURE = fault(
    "feeds-skip-signature", "A value is stored without verifying its signature.", ["c18"]
)
STRIPS_SIGNATURE = fault(
    "feeds-strip-signature", "A stored value is served without its owner's signature.", ["c18"]
)
REPEATS = fault("feeds-repeat", "The feed service publishes each value again.", ["c18"])
DRIFT_OMITS_NULL = fault(
    "drift-feeds-omit-null",
    "A lookup that finds nothing leaves out `envelope` rather than giving null.",
    drifts=["c18"],
)


class Feeds(Service):
    shapes = ("full", "server")
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self._values: dict[str, Json] = {}

    def handlers(self) -> dict[str, Handler]:
        return {subjects.FEED_GET: self._get}

    def observers(self) -> dict[str, Callable[[Delivery], Awaitable[None]]]:
        return {subjects.feed("*", "*"): self._published}

    def census(self) -> dict[str, int]:
        return {"expiring feed values": len(self._values)}

    async def switched(self, fault: Fault) -> None:
        await super().switched(fault)
        if fault is CAPTURES_LOOKUP:
            config = {"subjects": ["mesh.feed.>"], "retention": "interest"}
            await self.lab.part(Streams).keep("MESH_FEED", config if self.broken(fault) else None)

    async def _published(self, delivery: Delivery) -> None:
        feed = delivery.subject
        read = envelope.read if self.broken(SKIPS_SIGNATURE) else envelope.read_verified
        try:
            value = read(delivery.data)
        except ProtocolError:
            return
        if value["from"] != feed.split(".")[2] and not self.broken(ANY_WRITER):
            return
        if self.broken(WRITER_STOPPED) or (self.broken(KEEPS_FIRST) and feed in self._values):
            return
        self._values.pop(feed, None)
        self._values[feed] = value
        if len(self._values) > _MAX_VALUES:
            del self._values[next(iter(self._values))]
        # The reply subject marks the copy, so that it is not copied in turn.
        if self.broken(REPEATS) and not delivery.reply:
            await self.lab.bus.publish(feed, delivery.data, self.lab.bus.link.new_inbox())

    async def _get(self, request: Json, _: Delivery) -> Json:
        agent, topic = dig(request, "payload", "agent"), dig(request, "payload", "topic")
        if not is_public_key(agent) or not isinstance(topic, str) or "." in topic:
            raise ProtocolError("INVALID_ENVELOPE", "a lookup needs a key and a one-token topic")
        value = self._values.get(subjects.feed(agent, topic))
        if value is None and self.broken(DRIFT_OMITS_NULL):
            return {"found": False}
        if value and self.broken(STRIPS_SIGNATURE):
            value = {name: member for name, member in value.items() if name != "sig"}
        return {"found": value is not None or self.broken(INVENTS), "envelope": value}
