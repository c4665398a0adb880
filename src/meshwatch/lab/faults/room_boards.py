"""Faults of a room's work board."""

from meshwatch.lab.faults import fault_for, one_in_twenty
from meshwatch.lab.services.room_boards import RoomBoards
from meshwatch.lab.services.rooms import Room
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

fault_for(
    rules.ONE_CLAIM_WINS, "board-last-claim-wins", "A claim takes an item from its holder."
).skips(case="claim")
fault_for(
    rules.ONLY_THE_CLAIMER_ENDS_A_CLAIM,
    "board-anyone-completes",
    "Any member may end another's claim.",
).skips()
fault_for(
    rules.ONLY_THE_POSTER_WITHDRAWS, "board-anyone-withdraws", "Any member may withdraw an item."
).skips()
fault_for(
    rules.BOARD_LISTS_ITS_ITEMS,
    "board-lists-newest-first",
    "The board lists its newest item first.",
).answers(subjects.board("list"), lambda it, _: it | {"items": it["items"][::-1]})
fault_for(
    rules.COMPLETION_IS_RECORDED,
    "board-loses-results",
    "A completion's note and artifacts are not kept.",
).hears(subjects.board("complete"), lambda it, _: without(it, "note", "artifacts"))
fault_for(
    rules.LAPSED_CLAIMS_READ_AS_OPEN, "board-leases-never-lapse", "A claim outlives its lease."
).amends(RoomBoards._as_read, lambda _, stored: stored)


@fault_for(rules.BOARD_TAKES_ITEMS, "board-posts-as-anyone")
class BelievesPoster(RoomBoards):
    """An item may name its own poster."""

    async def _announce(self, room: Room, item: Json, event: str, request: Json) -> Json:
        if event == "posted":
            item["posted_by"] = request["payload"].get("posted_by") or request["from"]
        return await super()._announce(room, item, event, request)


@fault_for(rules.CLAIMS_GET_A_LEASE_AND_A_TASK, "board-reuses-task-id")
class OneTask(RoomBoards):
    """Every claim of an item has the same task id."""

    async def _announce(self, room: Room, item: Json, event: str, request: Json) -> Json:
        if event == "claimed":
            item["task_id"] = item["item_id"]
        return await super()._announce(room, item, event, request)


@fault_for(rules.BOARD_ANNOUNCES_ITS_CHANGES, "board-announces-the-poster")
class MisnamesActor(RoomBoards):
    """Every announcement names the item's poster."""

    async def _announce(self, room: Room, item: Json, event: str, request: Json) -> Json:
        return await super()._announce(room, item, event, request | {"from": item["posted_by"]})


@fault_for(rules.ABANDONED_ITEMS_OPEN_AGAIN, "board-ignores-abandon")
class StaysClaimed(RoomBoards):
    """An abandoned item stays claimed."""

    async def _abandon(self, request: Json, _: Delivery) -> Json:
        return await self._announce(*self._own_claim(request), "abandoned", request)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


fault_for(
    rules.BOARD_TAKES_ITEMS,
    "board-sometimes-misattributes",
    "One post in twenty names no poster.",
    "x07",
).answers(
    subjects.board("post"), one_in_twenty(lambda it: {"item": without(it["item"], "posted_by")})
)


@fault_for(rules.ONE_CLAIM_WINS, "board-reopens-withdrawn-items", "", "x07")
class ReopensWithdrawnItems(RoomBoards):
    """An item that was once abandoned can be claimed after it has been withdrawn."""

    def _require_open(self, item: Json, verb: str) -> None:
        if not (item["state"] == "withdrawn" and "claims" in item):
            super()._require_open(item, verb)
