"""A handle moves from registrar A to registrar B with its key unchanged. A's card before the move,
A's referral and B's card must each verify under a key that its registrar publishes. Both cards
must give the key that was bound, and say who issued them and for how long. B's card must record
where the handle came from, and keep its operator's name.

Upstream verifies no signature, and compares the two cards only with each other. Here the key is
pinned from A's verified card before the move. What a resolver makes of that pin is t12's.
"""

from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.peering import registrars
from meshwatch.checks.peering.authorities import OPERATOR
from meshwatch.model.result import UnderTest
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig


@check(
    "t07",
    "A handle moves with its key",
    sections=["naming 5.6"],
    under_test=UnderTest.REGISTRAR,
    needs=registrars.BOTH,
    footprint=Footprint.LASTING,
    profile="naming",
    leaves="for good: a referral at registrar A and a handle at registrar B",
)
async def rehoming(ctx: Context) -> str:
    a, b = registrars.both(ctx)
    name = await a.new_name()
    expect_bounded(ctx, a.label, await a.expect_card("gives the key that was bound", name))

    card = await registrars.move(name, a, b)
    expect_bounded(ctx, b.label, card)
    ctx.expect_equal(
        "the new card says where the handle came from", card.get("claimed_via"), f"rehomed:{a.url}"
    )
    ctx.expect_equal("the operator's name moved too", dig(card, "operator", "name"), OPERATOR)
    return "the handle moved with its key, and every card and referral verified"


def expect_bounded(ctx: Context, registrar: str, card: Json) -> None:
    lacking = [] if card.get("registrar") else ["registrar"]
    lacking += [it for it in ("issued_at", "expires_at") if parse_instant(card.get(it)) is None]
    ctx.expect(
        f"{registrar}'s card says who issued it and for how long",
        not lacking,
        expected="registrar, issued_at and expires_at",
        seen=f"no {', '.join(lacking)}" if lacking else "all three",
    )
