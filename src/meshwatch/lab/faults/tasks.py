"""Faults in how the task manager takes updates and requests, on either wire."""

import asyncio

from meshwatch.lab.faults import fault, fault_for
from meshwatch.lab.part import Service
from meshwatch.lab.services.tasks import Tasks
from meshwatch.lab.stage import Lab
from meshwatch.protocol import subjects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery


def _refuse_0_4(payload: Json, request: Json) -> Json:
    if V0_4.wrote(request):
        raise ProtocolError("INVALID_VERSION", "only 0.3.0 is spoken here")
    return payload


def _set_window(lab: Lab) -> None:
    lab.window_ended = lab.name == "0.4" or _refuses_0_3 in lab.faults


fault_for(rules.TASK_MANAGER_ANSWERS, "tasks-down", "The task manager is not running.").sets(
    Tasks, running=False
)
fault_for(
    rules.TASK_UPDATES_VERIFIED,
    "tasks-skip-signature",
    "An update is applied without verifying its signature.",
).skips()
fault_for(
    rules.TASK_UPDATES_VERIFIED,
    "tasks-skip-signature-late",
    "An update with a bad signature is applied, half a second late.",
    late=True,
).skips()
fault_for(
    rules.A2A_CHANGES_VERIFIED,
    "a2a-skip-signature",
    "A change to a 0.4 task is applied without verifying its signature.",
).skips()
fault_for(
    rules.SERVICES_TAKE_BOTH_WIRES,
    "tasks-refuse-0-4-requests",
    "A request to list tasks is refused if it says that it is of wire 0.4.",
).hears(subjects.A2A_LIST, _refuse_0_4)
fault(
    "tasks-window-half-closed",
    "The window for 0.3.0 tasks has ended, and their updates are still applied.",
    ["c26c"],
    shape="0.4",
    rules=[rules.ENDED_WINDOW_TAKES_NO_UPDATES],
).skips()
_refuses_0_3 = fault(
    "tasks-refuse-0-3",
    "The operator has ended the window for 0.3.0 tasks: their checks skip, and c26 covers tasks.",
).when_switched(_set_window)


@fault_for(rules.MESH_REFUSES_ON_BOTH_WIRES, "tasks-trust-0-4-requests")
class Trusts04(Tasks):
    """A request to the task manager is not verified if it says that it is of wire 0.4."""

    def open_request(self, delivery: Delivery) -> Json:
        request = parse_object(delivery.data) or {}
        return request if V0_4.wrote(request) else super().open_request(delivery)


class _Republishes(Tasks):
    """Publishes a copy of updates. It knows its own copies by their reply subject."""

    def _copy(self, update: Json, data: bytes) -> bytes | None:
        return data

    async def _updated(self, delivery: Delivery) -> None:
        if delivery.reply.endswith(".copy"):
            return
        update, own, bus = parse_object(delivery.data) or {}, self.key.public, self.lab.bus
        if update.get("from", own) != own and (copy := self._copy(update, delivery.data)):
            await bus.publish(delivery.subject, copy, f"{bus.link.new_inbox()}.copy")
        await super()._updated(delivery)


@fault_for(rules.TASK_UPDATES_DELIVERED, "tasks-repeat-updates")
class Repeats(_Republishes):
    """The task manager publishes each update again."""


@fault_for(rules.AUDIENCE_CARRIED, "tasks-relay-without-audience")
class StripsAudience(_Republishes):
    """An update for a person is published again without its mark."""

    def _copy(self, update: Json, data: bytes) -> bytes | None:
        for_person = dig(update, "meta", "audience") == "person"
        return encode(update | {"meta": {}}) if for_person else None


@fault("deploy-slows-tasks")
class SlowsTasks(Service):
    """The task manager takes 0.3 s longer over each answer."""

    async def send(self, message: Json, subject: str, *, to: str) -> None:
        if subject.startswith("mesh.task."):
            await asyncio.sleep(0.3)
        await super().send(message, subject, to=to)
