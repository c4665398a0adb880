"""Mail is sent to two agents that register, change, collect and leave, and what waits for each is
compared with a model. The fixed part has odd and large messages, a backlog of 260, mail that is put
back, and registrations that overlap each other and new mail.

See [exploring](exploring.md).
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.mailbox_driver import MailboxDriver
from meshwatch.explore.models.mailboxes import Mailboxes
from meshwatch.model.pace import ON_ALERT
from meshwatch.spec import rules

SERVICE = Service(
    "mailboxes", Mailboxes, MailboxDriver, rules.MAILBOX_HOLDS_MAIL, keys=3, calls=135, bytes=2**20
)


@SERVICE.check(
    "x05",
    "Mailboxes agree with their model",
    sections=["16.4", "18.3", "18.6"],
    part="registry",
    needs=[*needs.MESH, needs.CURRENT_WIRE, needs.part("mailboxes")],
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="two presence entries, reused by every run",
)
async def mailboxes(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
