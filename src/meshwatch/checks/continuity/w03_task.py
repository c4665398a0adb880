"""A task that was open before the deploy has the same record after it. One is opened on each wire
that the mesh takes tasks on, and a wire that the deploy closes is no loss while another stays open.

The task has no deadline, so it never becomes overdue. It is completed when the witness is removed.
"""

from meshwatch.agent.client import Client
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Lapsed, Loss
from meshwatch.mesh.access import Access
from meshwatch.protocol import frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.tasks import ends_the_window
from meshwatch.spec import rules

_KEPT = ("id", "state", "requester", "responder", "created_at", "history", "task", "seq")


class OpenTask:
    """On wire 0.2 or 0.3, as its responder."""

    def __init__(self, responder: Client, id: str, requester: str) -> None:
        self.responder, self.id, self.requester = responder, id, requester

    async def move(self, *, finished: bool) -> None:
        payload = {"status": "completed" if finished else "working"}
        update = self.responder.build("respond", payload, to=self.requester, task_id=self.id)
        await self.responder.publish(subjects.task_update(self.id), update)

    async def ask(self) -> Json:
        return await self.responder.call(subjects.task_get(self.id), {})


class OpenA2aTask(OpenTask):
    async def move(self, *, finished: bool) -> None:
        task = {"id": self.id, "contextId": self.id, "status": objects.status(objects.WORKING)}
        event = objects.status_update(task, objects.COMPLETED) if finished else {"task": task}
        change = frames.change(self.responder.key, self.requester, event, 1 + finished)
        await self.responder.publish(subjects.task_update(self.id), change)

    async def ask(self) -> Json:
        # Servers before 0.5.3 serve the responder only on behalf of the requester, here itself.
        frame = frames.call(self.responder.key, self.responder.id, "GetTask", {"id": self.id})
        return await self.responder.call(subjects.A2A_GET, {"frame": frame, "id": self.id})


def task_of(responder: Client, details: Json) -> OpenTask:
    kind = OpenA2aTask if details["wire"] == V0_4.name else OpenTask
    return kind(responder, details["id"], responder.id)


def record_in(answer: Json) -> Json | None:
    if error_code(answer) in ("TASK_NOT_FOUND", "TaskNotFoundError"):
        return None
    record = witness.payload_of(answer, "reading the task", "tasks")
    return {name: record[name] for name in _KEPT if name in record}


@holding("open-task", lapses_after=7 * 86400)
async def open_task(access: Access, key: KeyPair, details: Json) -> None:
    task = task_of(await access.janitor(key), details)
    answer = await task.ask()
    if not ends_the_window(answer) and record_in(answer):  # Or the update would make a record.
        await task.move(finished=True)
        await task.responder.link.barrier()


async def plant(ctx: Context) -> Json:
    responder, planted = await ctx.client("witness", ctx.node("responder")), []
    for wire in ctx.session.survey.task_wires or [ctx.dialect]:
        details = {"wire": wire.name, "id": ctx.unique()}
        ctx.hold(open_task, responder.key, **details)
        await (task := task_of(responder, details)).move(finished=False)
        answer = await ctx.eventually("its record", task.ask, lambda it: "error" not in it, looks=4)
        planted.append(details | {"record": record_in(answer)})
    return {"key": witness.sealed(ctx, responder), "tasks": planted}


async def verify(ctx: Context, details: Json) -> Findings:
    responder = await ctx.client("witness", witness.unsealed(ctx, details))
    losses: list[Loss | None] = []
    for planted in details["tasks"]:
        answer = await task_of(responder, planted).ask()
        if ends_the_window(answer):
            ctx.remark(f"the task on wire {planted['wire']} is out of reach: that wire is closed")
        elif (record := record_in(answer)) is None:
            losses.append(Loss(f"the task on wire {planted['wire']}", dig(answer, "error", "code")))
        else:
            losses.append(witness.first_loss(planted["record"], record))
    if not losses:
        raise Lapsed("the only wire that it was planted on is closed")
    return {rules.TASK_RECORD_LASTS: next(filter(None, losses), None)}


TASK = witness.witness(
    "w03",
    "An open task survives",
    plant,
    verify,
    sections=["7.4"],
    part="tasks",
    held_by=[rules.TASK_RECORD_LASTS],
    every=witness.OFTEN,
    costs={Quota.SERVICE: 24},
    leaves="a task record on each wire for 7 days",
)
