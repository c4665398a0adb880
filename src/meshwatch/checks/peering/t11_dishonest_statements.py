"""Registrar A refuses a departure that is signed by a stranger or forged. Registrar B refuses an
arrival that is for another destination, stale, postdated, undated, forged, replayed, for a name
that another key holds there, or for a name that A never had. After each refusal the handle is read
back unchanged. A handle with several dots must reach its owner's list at B.

Upstream's dishonest statements are for names that A never released, so B's question to A refuses
them all, and a registrar with no other check passes. Here A releases the handle first, each
statement has one thing wrong, and the honest one is then accepted. A 429 or a 500 is no refusal.

Ruling: upstream claims a dotted name, which the real registrar refuses a delegated session. The
dots are in the owner's mailbox here, which leaves the handle just as ambiguous.
"""

import time

from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.peering import registrars
from meshwatch.checks.peering.authorities import long_ago, new_email, new_handle
from meshwatch.checks.peering.registrars import Name, Registrar
from meshwatch.model.result import UnderTest
from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import sign_statement


@check(
    "t11",
    "Dishonest moves are refused",
    sections=["naming 5.6", "naming 7.8"],
    under_test=UnderTest.REGISTRAR,
    needs=registrars.BOTH,
    footprint=Footprint.LASTING,
    profile="naming",
    deadline=60,
    leaves="for good: three referrals at registrar A and three handles at registrar B",
)
async def dishonest_statements(ctx: Context) -> str:
    a, b = registrars.both(ctx)
    name = await a.new_name()
    await refuse_departures(name, a, b)
    honest = await registrars.release(name, a, b)
    await refuse_arrivals(name, a, b)
    b.expect_accepted("takes the honest statement, as a control", await b.take_in(honest, a.url))
    b.expect_refused("the same statement again", await b.take_in(honest, a.url))
    a.expect_refused("the same statement again", await a.send_out(honest))
    await b.expect_card("still gives the handle's key", name)

    await refuse_hijack(ctx, a, b)
    invented = naming.rehome_request(new_handle(ctx), b.url, KeyPair.generate())
    b.expect_refused("a name that registrar A never had", await b.take_in(invented, a.url))
    await b.expect_absent("that name", invented["handle"])

    dotted = await a.new_name(email=f"dotted.{new_email(ctx)}")
    await registrars.move(dotted, a, b)
    ctx.expect_equal(
        "registrar B lists a handle with several dots under its owner",
        await b.roster(dotted.owner.email),
        [dotted.handle],
    )
    return "each dishonest statement was refused on its own, and the honest ones were accepted"


async def refuse_departures(name: Name, a: Registrar, b: Registrar) -> None:
    for what, statement in {
        "a stranger's statement": naming.rehome_request(name.handle, b.url, KeyPair.generate()),
        "a forged statement": forged(name, b),
    }.items():
        a.expect_refused(what, await a.send_out(statement))
        await a.expect_card(f"still holds the handle after {what}", name)


async def refuse_arrivals(name: Name, a: Registrar, b: Registrar) -> None:
    """A has released `name` to B, so only the statement itself is left to refuse."""
    handle, key = name.handle, name.key
    far_ahead = time.time() + 2 * naming.VALID_SECONDS
    undated = naming.rehome_request(handle, b.url, key) | {
        "timestamp": "never",
        "signature": sign_statement(naming.rehome_statement(handle, b.url, "never"), key),
    }
    for what, statement in {
        "a statement for another destination": naming.rehome_request(handle, a.url, key),
        "a stale statement": naming.rehome_request(handle, b.url, key, long_ago()),
        "a postdated statement": naming.rehome_request(handle, b.url, key, far_ahead),
        "a statement with an unreadable timestamp": undated,
        "a forged statement": forged(name, b),
    }.items():
        b.expect_refused(what, await b.take_in(statement, a.url))
        await b.expect_absent(what, handle)


async def refuse_hijack(ctx: Context, a: Registrar, b: Registrar) -> None:
    """One handle is held at both registrars, by different keys, and A releases its own to B."""
    word, email = ctx.unique(), new_email(ctx)
    holder, intruder = await b.new_name(word, email), await a.new_name(word, email)
    statement = await registrars.release(intruder, a, b)
    b.expect_refused("a name that another key holds there", await b.take_in(statement, a.url))
    await b.expect_card("still gives the holder's key", holder)


def forged(name: Name, to: Registrar) -> Json:
    """A statement in the name of the handle's key, signed by another."""
    statement = naming.rehome_request(name.handle, to.url, KeyPair.generate())
    return statement | {"agent_id": name.key.public}
