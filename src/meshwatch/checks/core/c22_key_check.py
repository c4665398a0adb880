"""The key check, which receivers ask before they trust a sender, answers `revoked: false` and
reports no stop for a key that nobody has revoked or stopped.

This is upstream's test. A key check that calls every key good passes it; c20 catches that.
Stopping an agent takes the operator's authority, so it is not tried.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.minting import expect_status
from meshwatch.model.result import UnderTest
from meshwatch.protocol import doors
from meshwatch.protocol.keys import KeyPair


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
    expect_status(ctx, "the key check answers", answer, 200)
    ctx.expect_equal("a fresh key's `revoked`", answer.json.get("revoked"), False)
    stop = f"stopped: {answer.json['stopped']}" if "stopped" in answer.json else "no stop"
    ctx.expect_equal("a fresh key is not stopped", stop, "no stop")
    return "a fresh key is reported neither revoked nor stopped"
