"""Trying the broker's door with logins that it must refuse, and with ours."""

from meshwatch.checks.context import Context
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Refused


async def expect_refused(ctx: Context, who: str, login: Credential | KeyPair | None) -> None:
    """Only an authorization error is a refusal. Any other failure ends the check as an error."""
    try:
        await (await ctx.connect_as(who, login, probing=True)).barrier()
        seen = "admitted"
    except Refused:
        seen = "refused"
    ctx.expect(
        f"{who} is refused",
        seen == "refused",
        expected="refused",
        seen=seen,
        forbidden=True,
        part="broker",
    )


async def expect_ours_admitted(ctx: Context) -> None:
    """The control. A refusal of our credential ends the check as not validated."""
    if ctx.target.creds is None:
        ctx.remark("no control: without a credential, a broker that refuses everyone passes too")
        return
    await (await ctx.connect("control")).barrier()
    ctx.add_step("control: our credential is admitted", True, "admitted", "admitted")
