"""An admission roster that was stored before the deploy is served after it, as its owner signed it.

A roster cannot be removed, so each machine always stores the same one, for a key that owns nothing.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import doors
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.signing import sign_roster
from meshwatch.spec import rules
from meshwatch.wire.errors import BadAnswer, Silence
from meshwatch.wire.http import Response

_DATED = "2026-01-01T00:00:00.000Z"


async def plant(ctx: Context) -> Json:
    owner = ctx.node("owner")
    blocked = {"subject": ctx.node("blocked").public, "stance": "block", "updated_at": _DATED}
    unsigned = {
        "admission": "v1",
        "owner_key": owner.public,
        "defaults": {"contact": "allow", "registered": "hold", "anonymous": "block"},
        "entries": [blocked],
        "updated_at": _DATED,
    }
    details = {"roster": sign_roster(unsigned, owner)}
    if any((await verify(ctx, details)).values()):
        demand_success(await ctx.http.request("PUT", address(ctx, details), details["roster"]))
    return details


async def verify(ctx: Context, details: Json) -> Findings:
    response = await ctx.http.get(address(ctx, details))
    if response.status == 404:
        return {rules.ROSTER_LASTS: Loss("the stored roster", "none")}
    demand_success(response)
    return {rules.ROSTER_LASTS: witness.first_loss(details["roster"], response.json)}


def address(ctx: Context, details: Json) -> str:
    return f"{ctx.api}{doors.ROSTERS}/{details['roster']['owner_key']}"


def demand_success(response: Response) -> None:
    if not response.ok:
        kind = Silence if response.status >= 500 else BadAnswer
        raise kind(f"the endpoint for rosters answered {response!r}", "door")


ROSTER = witness.witness(
    "w10",
    "An admission roster survives",
    plant,
    verify,
    sections=["EXT-6"],
    part="admission",
    held_by=[rules.ROSTER_LASTS],
    control=witness.door_answers,  # A proxy with no server behind it may say 404 too.
    needs_also=[needs.API],
    every=witness.SELDOM,
    costs={Quota.HTTP: 5},
    leaves="one roster for good, the same each time",
)
