"""The task manager: it follows task updates and keeps each task's record (§7)."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

_MAX_TASKS = 1000
_MAX_HISTORY = 50
_STOPS = ("canceled", "exhausted")
_NEXT_STATES = {
    "submitted": ("working", "rejected", *_STOPS),
    "working": ("completed", "failed", "input_required", "auth_required", *_STOPS),
    "input_required": ("working", *_STOPS),
    "auth_required": ("working", *_STOPS),
}

DOWN = fault("tasks-down", "The task manager is not running.", ["c02"])
INVENTS = fault("tasks-invent-record", "A task that nobody made reads as submitted.", ["c02"])
HIDES_PAUSES = fault(
    "tasks-hide-pauses", "A task that waits for input is recorded as working.", ["c02"]
)
SWAPS_PARTIES = fault(
    "tasks-swap-parties", "A record names its requester as responder, and the reverse.", ["c02"]
)
ANY_SENDER = fault("tasks-any-sender", "A stranger's update moves a task.", ["c02"])
SKIPS_SIGNATURE = fault(
    "tasks-skip-signature", "An update is applied without verifying its signature.", ["c02"]
)
REOPENS = fault("tasks-reopen-finished", "A finished task can change again.", ["c02"])
REFUSES_SILENTLY = fault(
    "tasks-refuse-silently", "An invalid transition is refused without an event.", ["c02"]
)
REPORTS_TWICE = fault("tasks-report-twice", "Each invalid transition is reported twice.", ["c02"])
REPEATS = fault("tasks-repeat-updates", "The task manager publishes each update again.", ["c02"])
REFUSES_0_3 = fault(
    "tasks-refuse-0-3",
    "The operator has ended the window for 0.3.0 task frames, so the task checks skip.",
)
DRIFT_ERROR = fault(
    "drift-tasks-error-reworded",
    "The error for an unknown task has another message, and says that a retry may help.",
    drifts=["c02"],
)


class Tasks(Service):
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self._records: dict[str, Json] = {}

    def handlers(self) -> dict[str, Handler]:
        return {subjects.task_get("*"): self._get}

    def observers(self) -> dict[str, Callable[[Delivery], Awaitable[None]]]:
        return {subjects.task_update("*"): self._updated}

    def census(self) -> dict[str, int]:
        return {"expiring tasks": len(self._records)}

    async def _updated(self, delivery: Delivery) -> None:
        task_id = delivery.subject.split(".")[2]
        try:
            update = envelope.read(delivery.data)
        except ProtocolError:
            return
        if not envelope.verifies(update, self.lab.dialect) and not self.broken(SKIPS_SIGNATURE):
            return
        state = dig(update, "payload", "status")
        if not isinstance(state, str) or state == "accepted" or self.broken(REFUSES_0_3):
            return
        if self.broken(REPEATS):
            if delivery.reply:  # It marks our own copy.
                return
            copy = self.lab.bus.link.new_inbox()
            await self.lab.bus.publish(delivery.subject, delivery.data, copy)
        if (task := self._records.get(task_id)) is None:
            if update.get("to"):
                await self._record(self._create(task_id, update), state, update)
        elif _is_party(task, update["from"]) or self.broken(ANY_SENDER):
            reopened = task["state"] not in _NEXT_STATES and self.broken(REOPENS)
            if state in _NEXT_STATES.get(task["state"], ()) or reopened:
                await self._record(task, state, update)
            else:
                await self._report_invalid(task, state, update["from"])

    def _create(self, task_id: str, update: Json) -> Json:
        if len(self._records) >= _MAX_TASKS:
            del self._records[next(iter(self._records))]
        requester, responder = update["to"], update["from"]
        if self.broken(SWAPS_PARTIES):
            requester, responder = responder, requester
        self._records[task_id] = {
            "id": task_id,
            "requester": requester,
            "responder": responder,
            self.lab.dialect.offering: requested_offering(update["payload"]) or "",
            "created_at": instant(),
            "history": [],
            "artifacts": [],
        }
        return self._records[task_id]

    async def _record(self, task: Json, state: str, update: Json) -> None:
        if state == "input_required" and self.broken(HIDES_PAUSES):
            state = "working"
        history = [*task["history"], update][-_MAX_HISTORY:]
        task |= {"state": state, "updated_at": instant(), "history": history}
        told = ("state", "requester", "responder", self.lab.dialect.offering)
        if subjects.is_valid(state):
            await self.emit("task", state, {"task_id": task["id"]} | {it: task[it] for it in told})

    async def _report_invalid(self, task: Json, state: str, agent: str) -> None:
        news = {"task_id": task["id"], "from_state": task["state"], "to_state": state}
        for _ in range(0 if self.broken(REFUSES_SILENTLY) else 1 + self.broken(REPORTS_TWICE)):
            await self.emit("task", "invalid_transition", news | {"agent": agent})

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        task_id = delivery.subject.split(".")[3]
        if self.broken(REFUSES_0_3):
            details = {"reason": "wire_0_3_0_refused", "setting": "MESH_WIRE_0_3_0"}
            raise ProtocolError("INVALID_VERSION", "0.3.0 is no longer served", details=details)
        if task := self._records.get(task_id):
            if not _is_party(task, request["from"]):
                raise ProtocolError("UNAUTHORIZED", "only its two parties may read a task")
            return task
        if self.broken(INVENTS):
            return {"id": task_id, "state": "submitted"}
        if self.broken(DRIFT_ERROR):
            raise ProtocolError("TASK_NOT_FOUND", "nothing is known of it yet", retryable=True)
        raise ProtocolError("TASK_NOT_FOUND", "there is no such task")


def _is_party(task: Json, agent: str) -> bool:
    return agent in (task["requester"], task["responder"])
