"""The broker refuses a connection with no credential, with a forged one, and with our JWT under
another key. Given a credential, it must admit that one.

Upstream tries only the missing credential and has no control, so a broker that refuses everyone
passes there. Without a credential this check has no control either, and says so. Only named
addresses are tried: to cover the TCP listener as well as the WebSocket one, name both. An expired
credential cannot be made without the operator's signing key, so it is not tried.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.model.result import UnderTest
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import to_base64url
from meshwatch.wire.errors import Refused


@check(
    "c16",
    "The broker refuses a stranger",
    sections=["4.6", "18.2"],
    under_test=UnderTest.BROKER,
    needs=[needs.BROKER],
    per_node=True,
)
async def broker_auth(ctx: Context) -> str:
    # Strangers first: an open door matters more than the state of our own credential.
    await expect_refused(ctx, "no credential", None)
    if ctx.target.creds is None:
        ctx.remark("no control: without a credential, a broker that refuses everyone passes too")
        return "a stranger was refused; no credential was given for a control"

    ours = ctx.session.credential()
    signed, _, _ = ours.jwt.rpartition(".")
    forged = f"{signed}.{to_base64url(KeyPair.generate().sign(signed.encode()))}"
    await expect_refused(ctx, "a JWT with a forged signature", Credential(forged, ours.key))
    await expect_refused(ctx, "our JWT without its key", Credential(ours.jwt, KeyPair.generate()))

    await (await ctx.connect("control")).barrier()
    ctx.expect("control: our credential is admitted", True, expected="admitted", seen="admitted")
    return "strangers were refused and our credential was admitted"


async def expect_refused(ctx: Context, who: str, login: Credential | KeyPair | None) -> None:
    """Only an authorization error is a refusal. Any other failure ends the check as an error."""
    try:
        link = await ctx.connect_as(who, login, probing=True)
        await link.barrier()
        seen = "admitted"
    except Refused:
        seen = "refused"
    ctx.expect(
        f"{who} is refused", seen == "refused", expected="refused", seen=seen, forbidden=True
    )
