"""The A2A operations on an agent's tasks (a2a 5, 8, 10). Each decision is a small method."""

from dataclasses import dataclass, field
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.protocol import cancel, envelope, frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.jsontext import Json, dig

MAX_TASKS = 1000


@dataclass
class OwnTask:
    task: Json
    creator: str
    changes: int = 0
    streams: dict[str, tuple[Json, int]] = field(default_factory=dict)
    """By stream id: the call that opened it, and the number of its last event."""


class Operations:
    """It answers from its own memory, and tells the mesh's store of each change."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.tasks: dict[str, OwnTask] = {}

    async def start(self, request: Json, output: Any, *, hold: bool) -> Json:
        """The result of a message that makes a task. Unless it is held, it completes."""
        said = frames.member(request, "params", "message")
        task = {"id": envelope.new_id(), "contextId": said.get("contextId") or envelope.new_id()}
        own = self.tasks[task["id"]] = OwnTask(task, request["from"])
        if len(self.tasks) > MAX_TASKS:
            del self.tasks[next(iter(self.tasks))]
        begun = {"status": objects.status(objects.WORKING), "history": [said]}
        await self.change(own, {"task": task | begun})
        if not hold:
            await self.change(own, objects.artifact_update(task, "ok", objects.parts_of(output)))
            await self.change(own, objects.status_update(task, objects.COMPLETED))
        return self.snapshot(own, request)

    async def perform(self, request: Json) -> Json:
        """The result of any well-formed call that starts no work."""
        method, params = frames.member(request, "method"), frames.member(request, "params") or {}
        if method == "ListTasks":
            return objects.page(self.tasks_of(request["from"]), params)
        if "PushNotification" in method:
            raise frames.error("PushNotificationNotSupportedError", "this agent pushes nothing")
        if method == "GetExtendedAgentCard":
            raise frames.error("ExtendedAgentCardNotConfiguredError", "this agent has one card")
        own = self.find(params.get("id") or params["message"]["taskId"], request["from"])
        if method == "CancelTask":
            await self.cancel(own, self.reason(request))
        elif method != "GetTask":
            self.demand_open(own, "UnsupportedOperationError")
            return self.snapshot(own, request)
        return objects.trimmed(own.task, params.get("historyLength"))

    def tasks_of(self, caller: str) -> list[Json]:
        return [it.task for it in self.tasks.values() if it.creator == caller]

    def find(self, id: str, caller: str) -> OwnTask:
        if (own := self.tasks.get(id)) is None or own.creator != caller:
            raise frames.error("TaskNotFoundError", "there is no such task")
        return own

    def demand_open(self, own: OwnTask, error: str) -> None:
        if objects.state_of(own.task) in objects.FINISHED:
            raise frames.error(error, "the task is finished")

    def reason(self, request: Json) -> Any:
        return cancel.asked_in(request)

    async def cancel(self, own: OwnTask, reason: Any) -> None:
        self.demand_open(own, "TaskNotCancelableError")
        told = {objects.CANCEL: reason}
        await self.change(own, objects.status_update(own.task, objects.CANCELED, metadata=told))

    async def change(self, own: OwnTask, event: Json) -> None:
        own.task, own.changes = objects.applied(own.task, event), own.changes + 1
        await self.record(own, frames.change(self.client.key, own.creator, event, own.changes - 1))
        for id, (opening, last) in list(own.streams.items()):
            own.streams[id] = opening, last + 1
            frame = self.event(opening, event, last + 1)
            await self.client.publish(subjects.task_stream(own.task["id"]), frame)

    async def record(self, own: OwnTask, change: Json) -> None:
        await self.client.publish(subjects.task_update(own.task["id"]), change)

    def event(self, opening: Json, event: Json, seq: int) -> Json:
        return frames.stream_event(opening, self.client.key, event, seq)

    def snapshot(self, own: OwnTask, request: Json) -> Json:
        if frames.opens_stream(request):
            own.streams[request["id"]] = request, 0
        return {"task": own.task}

    def answer(self, request: Json, result: Json) -> Json:
        if frames.opens_stream(request):
            return self.event(request, result, 0)
        return frames.answer(request, self.client.key, result)


def starts_work(request: Json) -> bool:
    """Whether a well-formed call is a message that names no task."""
    sends = frames.member(request, "method") in ("SendMessage", "SendStreamingMessage")
    return sends and not dig(frames.member(request, "params"), "message", "taskId")
