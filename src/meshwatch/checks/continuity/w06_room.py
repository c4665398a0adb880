"""An access-controlled room that had a member before the deploy still has it after, and still turns
a stranger away. From wire 0.3 it also still has what was said in it, a file, a note on that file,
an item on its board and its member's place in the record.

The room takes one of its tenant's ten. It declares an end, so that the server removes it even if
meshwatch never comes back. It is not counted on for longer than the mesh keeps an idle room.
"""

import time

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits, room_contents, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support import rooms
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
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
        if error_code(answer) != "INVALID_ENVELOPE":  # The server's code for an id that is taken.
            break
        entry.settle()
    if error_code(answer) == "QUOTA_EXCEEDED":
        remedy = "reclaim one, or name another tenant's key in MESH_ROOMS_CREATOR_SEED"
        raise witness.Unplantable("its tenant has all the rooms that it may", remedy)
    stated = witness.payload_of(answer, "opening a room", "rooms").get("limits")

    async def admitted() -> Client:
        """A new member, whose rate limit is untouched. The service forgets it with the room."""
        new = Client(creator.link, KeyPair.generate(), ctx.dialect)
        admission = {"descriptor": descriptor, "agent_id": new.id}
        answer = await creator.call(subjects.rooms("admit"), admission)
        witness.payload_of(answer, "admitting", "rooms")
        return new

    member = await admitted()
    details: Json = {"key": witness.sealed(ctx, member), "descriptor": descriptor}
    if not ctx.session.exemption(rules.ROOM_RECORD_LASTS):
        contents = await room_contents.fill(ctx, author := await admitted(), descriptor)
        details["contents"] = contents | {"key": witness.sealed(ctx, author)}
        stated = await room_contents.stated_limits(ctx, member, descriptor) or stated
    return details | {"lasts": limits.of_service(stated).get("idle_expiry")}


async def verify(ctx: Context, details: Json) -> Findings:
    member = await ctx.client("member", witness.unsealed(ctx, details))
    stranger = Client(member.link, ctx.node("stranger"), ctx.dialect)

    async def refusal(caller: Client) -> str | None:
        answer = await caller.call(
            subjects.rooms("credential"), {"descriptor": details["descriptor"]}
        )
        if (code := error_code(answer)) not in ("NOT_FOUND", "UNAUTHORIZED"):
            witness.payload_of(answer, "asking to enter", "rooms")
            return None
        return "no such room" if code == "NOT_FOUND" else "a refusal of its member"

    if refused := await refusal(member):
        return {rules.ROOM_LASTS: Loss("the room with its member", refused)}
    opened = None if await refusal(stranger) else Loss("a closed room", "a stranger let in")
    findings = {rules.ROOM_LASTS: opened}
    if "contents" in details:
        await room_contents.stated_limits(ctx, member, details["descriptor"])
        author = Client(member.link, witness.unsealed(ctx, details["contents"]), ctx.dialect)
        findings |= await room_contents.verify(author, details["descriptor"], details["contents"])
    return findings


def summary(ctx: Context, details: Json, usual: str) -> str:
    if "contents" in details:
        return usual
    for rule in filter(ctx.applies, room_contents.RULES):
        ctx.untested(rule, "the room was planted empty")
    return f"{usual}, with nothing in it"


ROOM = witness.witness(
    "w06",
    "A room and what it holds survive",
    plant,
    verify,
    sections=["EXT-5"],
    part="rooms",
    held_by=[rules.ROOM_LASTS],
    summary=summary,
    needs_also=[
        witness.granted(*map(subjects.rooms, ("provision", "admit", "credential", "reclaim"))),
        rooms.needs_rooms()[-1],
    ],
    every=witness.NOW_AND_THEN,
    costs={Quota.SERVICE: 48},
    keys=1,
    leaves="one room while it stands, and for each planting tombstones of a file and a board item",
)
