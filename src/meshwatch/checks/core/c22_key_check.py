"""The key check, which receivers ask before they trust a sender, answers `revoked: false` and
reports no stop for a key that nobody has revoked or stopped.

This is upstream's test. A key check that calls every key good passes it; c20 catches that.
Stopping an agent takes the operator's authority, so it is not tried.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.members import expect_members, expect_success
from meshwatch.model.status import UnderTest
from meshwatch.protocol import doors
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules


@check(
    "c22",
    "The key check clears a fresh key",
    sections=["4.12", "5.3", "9.2"],
    under_test=UnderTest.SERVICE,
    needs=[needs.API, needs.CURRENT_WIRE],
    footprint=Footprint.METERED,
    every=30,
    costs={Quota.HTTP: 1},
    part="door",
)
async def key_check(ctx: Context) -> str:
    answer = await ctx.http.get(f"{ctx.api}{doors.KEY_CHECK}/{KeyPair.generate().public}")
    said = expect_success(ctx, rules.SOUND_KEYS_ARE_CLEARED, answer, {"revoked": False})
    expect_members(ctx, rules.RUNNING_AGENTS_SHOW_NO_STOP, said, {"stopped": None})
    return "a fresh key is reported neither revoked nor stopped"
