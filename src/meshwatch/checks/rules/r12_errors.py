"""A service that must refuse a genuine request does so with a whole error object, which says
rightly whether to try again. These rules are asserted on every error from the mesh, in any check.

Rulings: §12.3 puts `payload.status: "failed"` beside an error, and the real services send no
payload, so either will do. §12.2 makes `AGENT_UNAVAILABLE` retryable, and the real registry says
that it is not, so either will do.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import blamed_on
from meshwatch.checks.support.services import has, may_ask
from meshwatch.model.mesh import PLAIN_TASKS
from meshwatch.model.status import UnderTest
from meshwatch.protocol import envelope, subjects
from meshwatch.spec import rules

# Which of them each request must draw is for its service's own check to say.
REFUSALS = (
    *("AGENT_UNAVAILABLE", "TASK_NOT_FOUND", "NOT_FOUND", "UNAUTHORIZED", "IDENTITY_MISMATCH"),
    *("INVALID_ENVELOPE", "INVALID_MANIFEST", "INVALID_QUERY", "INPUT_INVALID"),
)


@check(
    "r12",
    "Errors are well formed",
    sections=["12.1", "12.2", "12.3"],
    under_test=UnderTest.SERVICE,
    needs=needs.MESH,
    footprint=Footprint.METERED,
    every=1800,
    costs={Quota.SERVICE: 6},
    keys=1,
    part="registry",
)
async def errors(ctx: Context) -> str:
    client, nobody = await ctx.client("sender"), ctx.node().public
    hopeless = [
        ("registry", subjects.manifest_get(nobody), {}, "discover"),
        ("registry", subjects.REGISTER, {"id": client.id}, "register"),
        (PLAIN_TASKS, subjects.task_get(envelope.new_id()), {}, "request"),
        ("feeds", subjects.FEED_GET, {}, "request"),
        ("rooms", subjects.rooms("provision"), {}, "request"),
    ]
    asked = [it for it in hopeless if has(ctx, it[0]) and may_ask(ctx, it[1])]
    control = await client.discover(node=nobody, limit=1)
    for _, subject, payload, kind in asked:
        with ctx.apart(), blamed_on(rules.SERVICES_ANSWER_WITH_AN_ERROR):
            ctx.refused(
                rules.SERVICES_ANSWER_WITH_AN_ERROR,
                await client.call(subject, payload, kind),
                codes=REFUSALS,
                control=control,
                about=subjects.without_ids(subject),
                part=subjects.service_of(subject),
            )
    return f"{len(asked)} refusals each had a whole error object"
