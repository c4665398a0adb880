"""A sender that passes the services' limit is told RATE_LIMITED and when to try again, on every
service alike, while another sender is served.

The sender is a new key that no tenant holds, so nobody's allowance is spent, and it asks only for
the presence of a node that does not exist. It makes one call more than the default limit. A mesh
that answers them all has raised its limit, as it may, or lost it: the check is then skipped.
"""

import asyncio

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import aside
from meshwatch.checks.support.members import POSITIVE, expect_members
from meshwatch.model.errors import Missing
from meshwatch.model.status import UnderTest
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

_CALLS = 61


@check(
    "r16",
    "The services limit a flood",
    sections=["16.1", "EXT-6"],
    under_test=UnderTest.SERVICE,
    needs=[*needs.MESH, needs.CURRENT_WIRE, needs.grants(publish=[subjects.PRESENCE_GET])],
    footprint=Footprint.METERED,
    every=4 * 3600,
    costs={Quota.SERVICE: _CALLS + 3},
    part="registry",
)
async def rate_limit(ctx: Context) -> str:
    flooder = await ctx.client("flood", KeyPair.generate())
    question = {"node": flooder.id}
    # One first, so that a dead service is not flooded.
    answers = [await _ask(flooder, subjects.PRESENCE_GET, question)]
    with aside(ctx):  # Which call is refused, and for how long, varies.
        flood = (_ask(flooder, subjects.PRESENCE_GET, question) for _ in range(_CALLS - 1))
        for answer in await asyncio.gather(*flood, return_exceptions=True):
            if isinstance(answer, BaseException):
                raise answer
            answers.append(answer)
    served = [it for it in answers if "error" not in it]
    if len(served) == _CALLS:
        raise Missing(f"the mesh served {_CALLS} calls at once: its limit is higher, or off")
    control = served[0] if served else answers[0]

    refusal = next(it for it in answers if "error" in it)
    _expect_limited(ctx, rules.FLOODS_ARE_TOLD_TO_RETRY, refusal, control)
    with aside(ctx):
        answer = await _ask(flooder, subjects.manifest_get(flooder.id), {})
        _expect_limited(ctx, rules.SERVICES_SHARE_ONE_LIMIT, answer, control)
        if ctx.applies(rules.GUARD_REQUESTS_ARE_LIMITED):
            answer = await _ask(flooder, subjects.UNGUARD, {})
            _expect_limited(ctx, rules.GUARD_REQUESTS_ARE_LIMITED, answer, control)
    bystander = Client(flooder.link, KeyPair.generate(), ctx.dialect)
    answer = await _ask(bystander, subjects.PRESENCE_GET, question)
    ctx.expect_equal(rules.LIMIT_IS_EACH_SENDERS_OWN, answer.get("error", "served"), "served")
    return f"a sender was limited after {len(served)} calls, on every service, and another was not"


def _expect_limited(ctx: Context, rule: Rule, answer: Json, control: Json) -> None:
    if ctx.refused(rule, answer, codes={"RATE_LIMITED"}, control=control):
        with ctx.apart():
            advice = {"retryable": True, "retry_after_ms": POSITIVE}
            expect_members(ctx, rules.FLOODS_ARE_TOLD_TO_RETRY, answer["error"], advice)


async def _ask(caller: Client, subject: str, payload: Json) -> Json:
    """Like `call`, which would take the limit for a reason to stop."""
    part = "admission" if subject == subjects.UNGUARD else "registry"
    delivery = await caller.link.request(
        subject, encode(caller.build("request", payload)), part=part
    )
    return caller.verified(delivery, f"the answer on {subject}", part)
