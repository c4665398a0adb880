"""A task update whose `meta.audience` is present and is not `agent` neither moves a task nor
makes one, and each on an existing task is reported as an invalid transition. One marked `agent`
applies, and the mark reaches a subscriber unchanged.

Upstream sleeps between updates, takes any error for absence, and moves the task to the very state
that the marked updates asked for, which hides one that is applied late. Here a second task's
update is the sentinel, the first task stays where each marked update could still move it, and the
history and the reports are read too.

Ruling: the rule came with specification 0.9, and servers that have it still say 0.8.0. So the
check skips only on a mesh that neither says 0.9 nor takes 0.4 tasks, which came later.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.task_events import INVALID, expect_like
from meshwatch.checks.support.tasks import RULE_NEEDS, PlainTask, task_events
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.mesh import A2A_TASKS
from meshwatch.model.status import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, parse_object
from meshwatch.spec import rules
from meshwatch.spec.rule import predates

_MARKS = (("person", "completed"), ("editor", "failed"), (7, "auth_required"), (None, "exhausted"))


def _knows_audiences(session: Session) -> None:
    said = session.survey.specification or "0"
    if session.survey.parts.get(A2A_TASKS) is False and predates(said, "0.9"):
        raise Missing("the mesh shows no sign of keeping specification 0.9, which brought this")


@check(
    "c25",
    "Updates for a person move no task",
    sections=["5.7", "7.3"],
    under_test=UnderTest.SERVICE,
    part="tasks",
    needs=[*RULE_NEEDS, needs.Need("specification 0.9", _knows_audiences)],
    footprint=Footprint.METERED,
    every=3600,
    costs={Quota.SERVICE: 12},
    leaves="two task records for 7 days",
)
async def person_updates(ctx: Context) -> str:
    events = await task_events(ctx)
    task, unmade, control = (PlainTask(events) for _ in range(3))
    await task.walk("submitted", "working")
    await control.walk("submitted")
    channel = await events.client.link.subscribe(subjects.task_update(task.id))
    marked = {
        f"audience {mark!r}": task.update(status, meta={"audience": mark})
        for mark, status in _MARKS
    }
    first = unmade.update("submitted", meta={"audience": "person"})
    await task.send(*marked.values())
    await unmade.send(first)
    with ctx.apart():
        applies = rules.AGENT_UPDATE_APPLIES
        await control.move(control.update("working", meta={"audience": "agent"}), applies)
        await control.reached(applies)

    await task.read()
    if await task.ignores(rules.PERSON_UPDATE_MOVES_NOTHING, marked):
        await expect_reported(ctx, task)
    await unmade.read()
    absent = rules.PERSON_UPDATE_CREATES_NOTHING
    if await unmade.ignores(absent, {"a first update for a person": first}):
        ctx.refused(absent, unmade.answer, codes={"TASK_NOT_FOUND"}, control=task.answer)
    heard = [parse_object(it.data) for it in channel.drain()]
    ctx.expect_equal(
        rules.AUDIENCE_CARRIED, heard, list(marked.values()), what="audiences heard", part="broker"
    )
    return "five updates for a person changed nothing, and one for the agent applied"


async def expect_reported(ctx: Context, task: PlainTask) -> None:
    rule, events = rules.PERSON_UPDATE_REPORTED, task.events
    # An update that the mesh wrongly applies late is not reported; the second look catches it.
    if not await events.briefly(lambda: _judged(task) >= len(_MARKS)):
        await events.awaited(rule, task.id, INVALID, count=len(_MARKS))
    if events.count(task.id, *(status for _, status in _MARKS)):
        return
    named: Json = {"from_state": "working", "agent": task.responder.id}
    wanted = [named | {"to_state": status} for status in sorted(it for _, it in _MARKS)]
    seen = sorted(events.take(task.id, INVALID), key=lambda it: str(it.get("to_state")))
    expect_like(ctx, rule, {"reports": seen}, "", reports=wanted)


def _judged(task: PlainTask) -> int:
    return task.events.count(task.id, INVALID, *(status for _, status in _MARKS))
