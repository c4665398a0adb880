"""Durable consumers on the stream of events."""

from meshwatch.checks.base.holdings import holding
from meshwatch.mesh.access import Access
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire import jetstream
from meshwatch.wire.errors import BadAnswer

EVENTS = "MESH_EVENTS"
EVENTS_GRANTS = [
    *(
        f"$JS.API.CONSUMER.{verb}.{EVENTS}.*"
        for verb in ("INFO", "DURABLE.CREATE", "MSG.NEXT", "DELETE")
    ),
    f"$JS.ACK.{EVENTS}.>",
]


@holding("event-consumer", lapses_after=365 * 86400)
async def event_consumer(access: Access, key: KeyPair, details: Json) -> None:
    link = (await access.janitor(key)).link
    answer = await jetstream.call(link, f"CONSUMER.DELETE.{EVENTS}.{details.get('name')}")
    if "error" in answer and jetstream.error_code(answer) not in jetstream.NOT_FOUND:
        raise BadAnswer(f"deleting the consumer was refused: {brief(answer['error'])}", "events")
