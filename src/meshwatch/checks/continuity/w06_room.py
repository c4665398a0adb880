"""An access-controlled room that had a member before the deploy still has it after, and still turns
a stranger away.

The room takes one of its tenant's ten. It declares an end, so that the server removes it even if
meshwatch never comes back.
"""

import time

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support import rooms
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.signing import ROOM_TAG, sign_document
from meshwatch.spec import rules
from meshwatch.store import secrets
from meshwatch.store.witnesses import LIFE_SECONDS

# The server remembers every room's id. One stands, one replaces it, and one may await removal.
_NAMES = 3


async def plant(ctx: Context) -> Json:
    seed = ctx.target.rooms_creator
    creator = await ctx.client("creator", secrets.read_seed(seed) if seed else None)
    policy = {"ends_at": instant(time.time() + 1.5 * LIFE_SECONDS)}
    for place in range(_NAMES):
        id = ctx.stable(f"room-{place}")
        draft = rooms.descriptor(id, creator.key, "meshwatch-witness", policy=policy)
        descriptor = sign_document(draft, creator.key, ROOM_TAG)
        entry = ctx.hold(rooms.room, creator.key, descriptor=descriptor)
        answer = await creator.call(subjects.rooms("provision"), {"descriptor": descriptor})
        if error_code(answer) != "INVALID_ENVELOPE":  # Which is how it says that the id is taken.
            break
        entry.settle()
    witness.payload_of(answer, "opening a room", "rooms")
    member = Client(creator.link, ctx.node("member"), ctx.dialect)
    admission = {"descriptor": descriptor, "agent_id": member.id}
    witness.payload_of(await creator.call(subjects.rooms("admit"), admission), "admitting", "rooms")
    return {"key": witness.sealed(ctx, member), "descriptor": descriptor}


async def verify(ctx: Context, facts: Json) -> Findings:
    member = await ctx.client("member", witness.unsealed(ctx, facts))
    stranger = Client(member.link, ctx.node("stranger"), ctx.dialect)

    async def refusal(caller: Client) -> str | None:
        answer = await caller.call(
            subjects.rooms("credential"), {"descriptor": facts["descriptor"]}
        )
        if (code := error_code(answer)) not in ("NOT_FOUND", "UNAUTHORIZED"):
            witness.payload_of(answer, "asking to enter", "rooms")
            return None
        return "no such room" if code == "NOT_FOUND" else "a refusal of its member"

    if refused := await refusal(member):
        return {rules.ROOM_LASTS: Loss("the room with its member", refused)}
    kept_out = await refusal(stranger)
    return {rules.ROOM_LASTS: None if kept_out else Loss("a closed room", "a stranger let in")}


ROOM = witness.witness(
    "w06",
    "A room and its member survive",
    plant,
    verify,
    sections=["EXT-5"],
    part="rooms",
    needs_also=rooms.needs_rooms("admit", "credential"),
    costs={Quota.SERVICE: 22},
    keys=1,
    leaves="one room while it stands",
)
