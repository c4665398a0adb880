"""A responder takes a task through `submitted`, `working`, `input_required`, `working` and
`completed`. The task manager records each state and both parties, and the requester hears each
update once, in order. An update by a stranger, or one altered after signing, moves nothing. The
finished task cannot change again, and each attempt draws one `task.invalid_transition` event.

Upstream reads only the final state and tries no forgery. It also counts the event after a fixed
wait, where this check sends a second invalid update as a marker. Section 7.3 asks for a
`TASK_INVALID_TRANSITION` error, but an update has no reply: the event is how the real task
manager gives it, and upstream requires that. The check skips on a mesh that has ended its window
for 0.3.0 task frames.
"""

from contextlib import suppress
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.model.errors import Missing
from meshwatch.model.result import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Subscription

_WALK = ("submitted", "working", "input_required", "working", "completed")
_TOO_LATE = ("working", "failed")
_INVALID = subjects.event("task", "invalid_transition")
_LOOKS = 4


class Task:
    def __init__(self, requester: Client, responder: Client, id: str) -> None:
        self.requester = requester
        self.responder = responder
        self.id = id

    def update(self, status: str, sender: Client | None = None) -> Json:
        return (sender or self.responder).build(
            "respond", {"status": status}, to=self.requester.id, task_id=self.id
        )

    async def send(self, update: Json) -> None:
        await self.responder.publish(subjects.task_update(self.id), update)

    async def read(self) -> Json:
        subject = subjects.task_get(self.id)
        answer = await self.requester.call(subject, {}, to="mesh.service.task-manager")
        if dig(answer, "error", "details", "reason") == "wire_0_3_0_refused":
            raise Missing("the mesh has begun to refuse 0.3.0 task frames (MESH_WIRE_0_3_0)")
        return answer


@check(
    "c02",
    "A task follows its lifecycle",
    sections=["7.2", "7.3", "14.1"],
    under_test=UnderTest.SERVICE,
    part="tasks",
    needs=[*needs.MESH, needs.part("tasks"), needs.TASK_FRAMES],
    footprint=Footprint.METERED,
    every=300,
    costs={Quota.SERVICE: len(_WALK) * _LOOKS + 2},
    leaves="a task record for 7 days",
)
async def task_lifecycle(ctx: Context) -> str:
    requester = await ctx.client("requester", KeyPair.generate())
    responder = await ctx.client("responder", KeyPair.generate())
    task = Task(requester, responder, ctx.unique())
    updates = await requester.link.subscribe(subjects.task_update(task.id))
    # Every task's events come here, so only this one's are put on record.
    events = await requester.link.subscribe(_INVALID, tapped=False)
    before = state_in(await task.read())
    ctx.expect_equal("control: a task that nobody made is not found", before, "TASK_NOT_FOUND")

    sent = [task.update(status) for status in _WALK]
    for update in sent[:-1]:
        await task.send(update)
        record = record_in(await next_record(ctx, task, before))
        before = update["payload"]["status"]
        ctx.expect_equal(f"the record follows to {before}", record.get("state"), before)
    parties = [record.get("requester"), record.get("responder")]
    ctx.expect_equal("it names requester and responder", parties, [requester.id, responder.id])

    await expect_forgeries_ignored(ctx, task, sent[-1])
    await expect_finished_for_good(ctx, task, events)

    await requester.link.barrier()
    heard = [parse_object(delivery.data) for delivery in updates.drain()]
    seen = [dig(it, "payload", "status") for it in heard if it in sent]
    ctx.expect_equal("the requester hears each update once, in order", seen, list(_WALK))
    return "five states were recorded in order; forged and late updates changed nothing"


def record_in(answer: Json) -> Json:
    """The task in an answer, bare or wrapped. An error stands in for its state."""
    record = dig(answer, "payload", "task") or answer.get("payload")
    if "error" in answer or not isinstance(record, dict):
        return {"state": error_code(answer)}
    return record


def state_in(answer: Json) -> Any:
    return record_in(answer).get("state")


async def next_record(ctx: Context, task: Task, before: str) -> Json:
    what = f"the task's record to move on from {before}"
    return await ctx.eventually(what, task.read, lambda it: state_in(it) != before, looks=_LOOKS)


async def expect_forgeries_ignored(ctx: Context, task: Task, completion: Json) -> None:
    """Either forgery would leave the task in a state from which it cannot complete."""
    stranger = Client(task.responder.link, KeyPair.generate(), ctx.dialect)
    forged = {"failed": "a stranger's update", "auth_required": "an update altered after signing"}
    await task.send(task.update("failed", stranger))
    await task.send(task.update("working") | {"payload": {"status": "auth_required"}})
    await task.send(completion)
    state = state_in(await next_record(ctx, task, "working"))
    culprit = forged.get(str(state))
    ctx.expect(
        "the responder's update completes the task, and two forgeries before it do nothing",
        state == "completed",
        expected="completed",
        seen=f"{state}, by {culprit}" if culprit else state,
        forbidden=culprit is not None,
    )


async def expect_finished_for_good(ctx: Context, task: Task, events: Subscription) -> None:
    reported: list[str] = []
    for status in _TOO_LATE:
        await task.send(task.update(status))
    # Without the events, the record tells whether the updates were taken or only not reported.
    with suppress(Silence):
        async with ctx.tap.waiting("the reports of two invalid transitions"):
            while not set(_TOO_LATE) <= set(reported):
                event = await events.next("the report of an invalid transition")
                if dig(parse_object(event.data), "payload", "data", "task_id") == task.id:
                    ctx.tap.record("in", "nats", "requester", event.subject, event.data)
                    report = task.requester.verified(event, "an invalid transition", "tasks")
                    reported.append(str(report["payload"]["data"].get("to_state")))
    state = state_in(await task.read())
    ctx.expect(
        "a finished task cannot change",
        state == "completed",
        expected="completed",
        seen=state,
        forbidden=state in _TOO_LATE,
    )
    ctx.expect_equal("each attempt is reported once", sorted(reported), sorted(_TOO_LATE))
