"""A room's members come and go, speak, link files and note them, and each answer is compared with a
model. The fixed part has every call after each change of membership, a record of 215 messages in
pages, 54 links, 30 members' notes on one file, and a room that is reclaimed and opened again.

See [exploring](exploring.md).
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.room_driver import RoomDriver
from meshwatch.checks.support.rooms import needs_rooms
from meshwatch.explore.models.rooms import Room
from meshwatch.model.pace import ON_ALERT
from meshwatch.spec import rules

_VERBS = ("admit", "expel", "leave", "credential", "status", "replay", "attach", "note", "notes")
SERVICE = Service(
    "rooms",
    Room,
    RoomDriver,
    rules.RECORD_KEEPS_EVERY_MESSAGE,
    keys=2,
    calls=245,
    bytes=768 * 1024,
    rooms=1,
)


@SERVICE.check(
    "x06",
    "Rooms agree with their model",
    sections=["EXT-5"],
    part="rooms",
    needs=[*needs_rooms(*_VERBS), needs.CURRENT_WIRE],
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="a few tombstones of notes for each creator key, reused by later runs",
)
async def rooms(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
