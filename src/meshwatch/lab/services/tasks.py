"""The task manager (§7): its subjects, and the window in which it still takes 0.3 tasks."""

from typing import Any

from meshwatch.lab.part import Handler, Observer, Part, Service
from meshwatch.lab.services.streams import DAY_NANOSECONDS, Streams
from meshwatch.lab.services.task_manager.a2a_follow import Follows
from meshwatch.lab.services.task_manager.a2a_store import A2aTasks
from meshwatch.lab.services.task_manager.records import PlainTasks
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.tasks import window_refusal
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_LARGEST_OBSERVED = 64 * 1024


class TaskStream(Part):
    """The stream in which the stock server keeps what is published on a task's subjects, even
    while it is down. It never applies an update from there."""

    shapes = ("server",)
    exists = True

    async def refresh(self) -> None:
        config = {
            "subjects": [subjects.task_stream("*"), subjects.task_update("*")],
            "retention": "limits",
            "discard": "old",
            "storage": "file",
            "max_age": 7 * DAY_NANOSECONDS,
            "max_bytes": 2**30,
            "duplicate_window": 120 * 10**9,
            "no_ack": True,
        }
        await self.lab.part(Streams).keep("MESH_TASKS", config if self.exists else None)


class Tasks(Service):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._plain = PlainTasks(self)
        self._a2a = A2aTasks(self)
        self._follows = Follows(self, self._a2a.store)

    def handlers(self) -> dict[str, Handler]:
        a2a: dict[str, Handler] = {
            subjects.A2A_GET: self._get_a2a,
            subjects.A2A_LIST: self._list,
            subjects.A2A_FOLLOW: lambda request, _: self._follows.follow(request),
        }
        return {subjects.task_get("*"): self._get} | (a2a if self.lab.takes_a2a else {})

    def observers(self) -> dict[str, Observer]:
        later = {subjects.task_stream("*"): self._streamed, subjects.inbox("*"): self._delivered}
        return {subjects.task_update("*"): self._updated, **(later if self.lab.takes_a2a else {})}

    def census(self) -> dict[str, int]:
        tasks = len(self._plain.store) + len(self._a2a.store)
        return {
            "expiring tasks": tasks,
            "expiring stalling cancels": self._plain.store.scans + self._a2a.store.scans,
            "followed streams": len(self._follows.active),
        }

    def sign_answer(self, request: Json, **members: Any) -> Json:
        follows = dig(request, "payload", "taskId") is not None
        return super().sign_answer(request, **members, **{"v": V0_4.version} if follows else {})

    async def _updated(self, delivery: Delivery) -> None:
        id, update = delivery.subject.split(".")[2], envelope.read(delivery.data)
        if update["from"] == self.key.public:
            return
        for store in (self._plain.store, self._a2a.store):
            await store.until_scanned()
        genuine = self.verifies(update)
        if V0_4.wrote(update) and self.lab.takes_a2a:
            if self.passes(rules.A2A_CHANGES_VERIFIED, genuine):
                await self._a2a.apply(id, update)
            return
        taken = self.passes(rules.ENDED_WINDOW_TAKES_NO_UPDATES, not self.lab.window_ended)
        if taken and self.passes(rules.TASK_UPDATES_VERIFIED, genuine):
            await self._plain.apply(id, update)

    async def _streamed(self, delivery: Delivery) -> None:
        await self._follows.observe(delivery.subject.split(".")[2], delivery.data)

    async def _delivered(self, delivery: Delivery) -> None:
        if len(delivery.data) > _LARGEST_OBSERVED:
            return
        seen = envelope.read(delivery.data)
        of_a_call = seen["type"] == "request" or "in_reply_to" in seen
        if of_a_call and seen.get("to") == delivery.subject.split(".")[2] and self.verifies(seen):
            self._plain.origins.observe(seen)

    async def _get(self, request: Json, delivery: Delivery) -> Json:
        if self.lab.window_ended:
            raise window_refusal()
        return await self._plain.read(delivery.subject.split(".")[3], request["from"])

    async def _get_a2a(self, request: Json, _: Delivery) -> Json:
        return self._a2a.get(request)

    async def _list(self, request: Json, _: Delivery) -> Json:
        return self._a2a.list(request)
