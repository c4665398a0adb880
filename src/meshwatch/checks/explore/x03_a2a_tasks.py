"""A few tasks on wire 0.4 are changed, raced, read and listed, and each answer is compared whole
with a model. The fixed part has odd and large parts, chunks that are appended and replaced, dropped
changes between rightful ones, each filter, and every page of a list of 104 tasks.

See [exploring](exploring.md).
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.task_drivers import A2aTaskDriver
from meshwatch.explore.models.a2a_tasks import A2aTasks
from meshwatch.model.pace import ON_ALERT
from meshwatch.spec import rules

SERVICE = Service(
    "a2a_tasks",
    A2aTasks,
    A2aTaskDriver,
    rules.A2A_TASK_RECORDED,
    keys=0,
    calls=190,
    bytes=768 * 1024,
)


@SERVICE.check(
    "x03",
    "A2A tasks agree with their model",
    sections=["a2a 5", "a2a 10"],
    part="tasks",
    needs=[*needs.MESH, needs.part("tasks"), needs.A2A],
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="about 12 task records for 7 days, up to 50 more when it shrinks a finding, and 104 "
    "that the runs of three days share",
)
async def a2a_tasks(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
