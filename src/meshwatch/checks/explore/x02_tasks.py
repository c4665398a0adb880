"""A few tasks are moved, revised, raced and read, and each record is compared whole with a model.
The fixed part has budgets at each boundary, odd and large artifacts, a history past its cap,
refused updates between rightful ones, and each task's events and receipt.

See [exploring](exploring.md).
"""

from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.task_drivers import TaskDriver
from meshwatch.checks.support.tasks import RULE_NEEDS
from meshwatch.explore.models.tasks import Tasks
from meshwatch.model.pace import ON_ALERT
from meshwatch.spec import rules

SERVICE = Service(
    "tasks", Tasks, TaskDriver, rules.TASK_RECORD_FOLLOWS, keys=0, calls=260, bytes=512 * 1024
)


@SERVICE.check(
    "x02",
    "Tasks agree with their model",
    sections=["7.1", "7.3", "7.5", "7.7", "10.8"],
    part="tasks",
    needs=RULE_NEEDS,
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="about 14 task records for 7 days, and up to 50 more when it shrinks a finding",
)
async def tasks(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
