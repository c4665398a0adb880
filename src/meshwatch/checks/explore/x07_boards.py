"""Members post, claim, abandon, complete and withdraw work, and attach and fetch files, and each
answer is compared with a model. The fixed part has each move in each state, contested claims, odd
and long text, a board of 54 items, and files that share a name or their bytes.

See [exploring](exploring.md).
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Service
from meshwatch.checks.explore.explorer import explore
from meshwatch.checks.explore.room_driver import RoomDriver
from meshwatch.checks.support.rooms import needs_rooms
from meshwatch.explore.models.boards import Board
from meshwatch.explore.models.rooms import Room
from meshwatch.spec import rules

_VERBS = ("status", "attach", "fetch", *(f"board.{it}" for it in Board.VERBS))
SERVICE = Service(
    "boards",
    Room,
    RoomDriver,
    rules.BOARD_LISTS_ITS_ITEMS,
    keys=1,
    calls=170,
    bytes=768 * 1024,
    rooms=1,
)


@SERVICE.check(
    "x07",
    "A room's board and drive agree with their model",
    sections=["EXT-5"],
    part="rooms",
    needs=[*needs_rooms(*_VERBS), needs.CURRENT_WIRE],
    footprint=Footprint.LASTING,
    leaves="tombstones for about 70 deleted items and files, for good",
)
async def boards(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
