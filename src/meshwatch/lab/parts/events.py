"""The stream that holds events for durable subscribers (§18.3)."""

from meshwatch.lab.faults import Fault, fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.streams import DAY_NANOSECONDS, Streams

MISSING = fault("events-stream-missing", "The stream MESH_EVENTS was never made.", ["c01b"])
NARROW = fault("events-stream-narrow", "MESH_EVENTS captures only the registry's events.", ["c01b"])
FORGETS = fault("events-stream-forgets", "MESH_EVENTS holds only the newest event.", ["c01b"])


class EventStream(Part):
    async def start(self) -> None:
        config = {
            "subjects": ["mesh.event.registry.>" if self.broken(NARROW) else "mesh.event.>"],
            "retention": "interest",
            "max_age": DAY_NANOSECONDS,
            "max_msgs": 1 if self.broken(FORGETS) else -1,
        }
        await self.lab.part(Streams).keep("MESH_EVENTS", None if self.broken(MISSING) else config)

    async def switched(self, fault: Fault) -> None:
        if fault in (MISSING, NARROW, FORGETS):
            await self.start()
