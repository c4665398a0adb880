"""The server as one process: its services stop together, and return one by one."""

import asyncio

from meshwatch.lab.part import Part, Service
from meshwatch.lab.services.admission import Admission
from meshwatch.lab.services.artifacts import Artifacts
from meshwatch.lab.services.feeds import Feeds
from meshwatch.lab.services.mailboxes import Mailboxes
from meshwatch.lab.services.metering import Metering
from meshwatch.lab.services.room_contents import RoomContents
from meshwatch.lab.services.rooms import Rooms
from meshwatch.lab.services.tasks import Tasks
from meshwatch.protocol import subjects

# The stock server's order. Every other service belongs to the registry, which starts before these.
_AFTER_THE_REGISTRY = (Tasks, Metering, Rooms, Artifacts, Admission)
# On the stock server a stream holds what these observe, so they miss nothing while they are away.
_CATCH_UP = (Feeds, RoomContents)


class ServerProcess(Part):
    gap = 0.1
    """Seconds from one service's start to the next one's."""
    guard_gap = 0.3
    """Seconds for which admission answers before it restores its first guard."""

    async def stop_services(self) -> None:
        for service in self._services():
            await service.pause(observers=not isinstance(service, _CATCH_UP))
        for inbox in self._guarded_inboxes():
            await self.lab.bus.pause(inbox)

    async def start_services(self) -> None:
        guards = self._guarded_inboxes()
        for turn in range(len(_AFTER_THE_REGISTRY) + 1):
            await asyncio.sleep(self.gap if turn else 0)
            for service in self._services():
                if _turn_of(service) == turn:
                    await service.resume()
        await asyncio.sleep(self.guard_gap)
        for inbox in guards:
            await self.lab.bus.resume(inbox)
            await asyncio.sleep(self.gap / len(guards))

    def _services(self) -> list[Service]:
        return [part for part in self.lab.parts if isinstance(part, Service)]

    def _guarded_inboxes(self) -> list[str]:
        return [subjects.inbox(agent) for agent in self.lab.part(Mailboxes).guarded]


def _turn_of(service: Service) -> int:
    kind, later = service.part_of or type(service), enumerate(_AFTER_THE_REGISTRY, 1)
    return next((turn for turn, it in later if issubclass(kind, it)), 0)
