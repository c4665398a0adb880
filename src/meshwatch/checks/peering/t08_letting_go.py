"""After a handle moves out, registrar A answers with a signed referral to B, refuses to issue the
name again, and refuses to send it anywhere else. The referral must still stand after both.

Upstream takes any failure of the second claim for the refusal, a 401, a 500 or a dead network
included. Here only 409 counts, beside a claim of another name that the same session is granted.
Upstream also accepts an unsigned referral, ignores B's answer and tries no second departure.
"""

from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.peering import registrars
from meshwatch.checks.peering.authorities import DOMAIN
from meshwatch.model.status import UnderTest
from meshwatch.protocol import naming
from meshwatch.spec import rules


@check(
    "t08",
    "The old registrar lets go",
    sections=["naming 5.6", "naming 7.8"],
    under_test=UnderTest.REGISTRAR,
    needs=registrars.BOTH,
    footprint=Footprint.LASTING,
    profile="naming",
    leaves="for good: a referral and an unbound name at registrar A, and a handle at registrar B",
)
async def letting_go(ctx: Context) -> str:
    a, b = registrars.both(ctx)
    word = ctx.unique()
    name = await a.new_name(word)
    await registrars.move(name, a, b)

    again = await a.claim(name.owner, word)
    a.expect_refused(rules.MOVED_HANDLES_ARE_NOT_REISSUED, "its owner's claim", again, (409,))
    another = await a.claim(name.owner, ctx.unique())
    a.expect_accepted(rules.REGISTRAR_GRANTS_NAMES, "another name, as a control", another)

    onward = naming.rehome_request(name.handle, f"https://{DOMAIN}", name.key)
    a.expect_refused(rules.HANDLES_LEAVE_ONCE, "another destination", await a.send_out(onward))
    await a.expect_referral("after both refusals", name.handle, b)
    return "registrar A refers the handle to B, and neither issues nor re-points it"
