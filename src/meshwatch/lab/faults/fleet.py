"""What can befall the fleet of `lab up --agents N`. An agent's place is its index in that fleet."""

import itertools
import time
from collections.abc import Callable

from meshwatch.lab.faults import Declared, fault, state
from meshwatch.lab.part import Part
from meshwatch.lab.services.fleet import LabFleet
from meshwatch.lab.services.presence import TIMEOUT_SECONDS
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Delivery

_LOST_NODE, _LEAVER, _CHURNING_NODES = 3, 4, (5, 6, 7)


async def _register_again(lab: Lab) -> None:
    fleet = lab.part(LabFleet)
    for place in range(len(fleet.agents)):
        await fleet.register(place)


fault("fleet-all-die", "All the fleet's nodes stop, and leave their registrations.").amends(
    LabFleet._is_running, lambda *_: False
)
fault("fleet-upgrades", "Every agent registers again with a new version. Harmless.").amends(
    LabFleet._store, lambda stored, _: stored.update(version="1.1.0") or stored
).when_switched(_register_again)


@fault("fleet-dies")
class Dies(LabFleet):
    """A quarter of the fleet's nodes stop, and leave their registrations."""

    def _is_running(self, place: int) -> bool:
        return self._host(place) >= max(len(self.nodes) // 4, 1) and super()._is_running(place)


@fault("fleet-loses-one")
class LosesOne(LabFleet):
    """The node of the agent `search` stops."""

    def _is_running(self, place: int) -> bool:
        return self._host(place) != self._host(_LOST_NODE) and super()._is_running(place)


@fault("fleet-goes-deaf")
class GoesDeaf(LabFleet):
    """The agent `billing` answers nothing, though its node still beats."""

    async def _answer(self, delivery: Delivery) -> None:
        if delivery.subject != subjects.inbox(self.agents[0].public):
            await super()._answer(delivery)


@fault("fleet-fails-tasks")
class FailsTasks(LabFleet):
    """The fleet fails three of every four tasks."""

    fails = state(lambda: itertools.cycle([False, True, True, True]))

    async def _end_task(self, status: str) -> None:
        await super()._end_task("failed" if next(self.fails) else status)


@fault(
    "fleet-churns", "Three nodes declare themselves intermittent, and come and go. Harmless."
).when_switched(_register_again)
class Churns(LabFleet):
    def _store(self, place: int) -> Json:
        stored = super()._store(place)
        if self._host(place) in _CHURNING_NODES:
            stored["node"]["profile"] = {"availability_class": "intermittent"}
        return stored

    def _is_running(self, place: int) -> bool:
        # The nodes take turns, each beating for one presence timeout.
        turn = _CHURNING_NODES[int(time.monotonic() / TIMEOUT_SECONDS) % len(_CHURNING_NODES)]
        resting = self._host(place) in _CHURNING_NODES and self._host(place) != turn
        return not resting and super()._is_running(place)


def _leaving(declared: Declared, leaves: Callable[[int, int], bool]) -> None:
    """`leaves` takes an agent's place and the size of the fleet."""

    @declared.when_switched(_register_again)
    class Leaves(LabFleet):
        def _is_running(self, place: int) -> bool:
            return not leaves(place, len(self.agents)) and super()._is_running(place)

        async def register(self, place: int) -> None:
            if leaves(place, len(self.agents)):
                await self.lab.part(Registry).remove(self.agents[place].public)
            else:
                await super().register(place)


_leaving(
    fault("fleet-says-goodbye", "The agent `support` deregisters and stops. Harmless."),
    lambda place, size: place == _LEAVER % size,
)
_leaving(
    fault("fleet-all-deregister", "Every agent of the fleet deregisters and stops."),
    lambda place, size: True,
)


class Sleepers(Part):
    """Agents that are registered and never come online."""

    keys = state(lambda: [KeyPair.generate() for _ in range(3)])

    async def update(self) -> None:
        registry, fleet, on = self.lab.part(Registry), self.lab.part(LabFleet), self.lab.faults
        for number, key in enumerate(self.keys, 1):
            if _SLEEP not in on:
                await registry.remove(key.public)
            elif _REAPED in on:
                await registry.remove(key.public, "agent_reaped")
            elif _LOST in on:
                registry.manifests.pop(key.public, None)
            else:
                registry.manifests[key.public] = fleet.manifest_of(key, key, f"sleeper-{number}")


_SLEEP = fault("fleet-has-sleepers", "Three more agents are registered, but offline. Harmless.")
_LOST = fault(
    "deploy-loses-offline-registrations",
    "The registrations of `fleet-has-sleepers` vanish without a word.",
)
_REAPED = fault(
    "deploy-reaps-offline-registrations",
    "The registrations of `fleet-has-sleepers` are reaped, and an event tells of it. Harmless.",
)
for it in _SLEEP, _LOST, _REAPED:
    it.when_switched(lambda lab: lab.part(Sleepers).update())
