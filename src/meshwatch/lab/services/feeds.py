"""The current value of each feed (§6.6a), which only the feed's owner can write."""

import re

from meshwatch.lab.part import Handler, Observer, Service
from meshwatch.lab.recent import Recent
from meshwatch.lab.services.streams import EVENT_RETENTION, Streams
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_TOPIC = re.compile(r"[A-Za-z0-9_-]{1,128}")


class Feeds(Service):
    shapes = ("full", "server")
    stream_subject = subjects.feed("*", "*")

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._values: Recent[Json] = Recent()

    def handlers(self) -> dict[str, Handler]:
        return {subjects.FEED_GET: self._get}

    def observers(self) -> dict[str, Observer]:
        return {subjects.feed("*", "*"): self._published}

    def census(self) -> dict[str, int]:
        return {"expiring feed values": len(self._values)}

    async def refresh(self) -> None:
        await super().refresh()
        config = {"subjects": [self.stream_subject], **EVENT_RETENTION}
        await self.lab.part(Streams).keep("MESH_FEED", config)

    async def _published(self, delivery: Delivery) -> None:
        value = envelope.read(delivery.data)
        signed, owned = self.verifies(value), value["from"] == delivery.subject.split(".")[2]
        if self.passes(rules.FEED_VALUE_IS_VERIFIED, signed) and self.passes(
            rules.FEED_VALUE_IS_OWNERS_ALONE, owned
        ):
            await self._store(delivery, value)

    async def _store(self, delivery: Delivery, value: Json) -> None:
        self._values[delivery.subject] = value

    async def _get(self, request: Json, _: Delivery) -> Json:
        agent, topic = dig(request, "payload", "agent"), dig(request, "payload", "topic")
        if not is_public_key(agent) or not isinstance(topic, str) or not _TOPIC.fullmatch(topic):
            raise ProtocolError("INVALID_ENVELOPE", "a lookup needs a key and a one-token topic")
        value = self._values.get(subjects.feed(agent, topic))
        return {"found": value is not None, "envelope": value}
