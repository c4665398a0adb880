"""A room's work board (EXT-5 §10): items that its members post, claim and complete."""

import time

from meshwatch.lab.part import Handler, Service
from meshwatch.lab.services.rooms import Room, Rooms
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

# The bounds are the operator's choice. The real server's shortest lease is a minute.
_SHORTEST_MS, _USUAL_MS, _LONGEST_MS = 100, 3_600_000, 7 * 86_400_000
_CLAIM = ("claimed_by", "claimed_at", "lease_expires_at", "task_id")


class RoomBoards(Service):
    part_of = Rooms

    def handlers(self) -> dict[str, Handler]:
        return {
            subjects.board("post"): self._post,
            subjects.board("list"): self._list,
            subjects.board("claim"): self._claim,
            subjects.board("complete"): self._complete,
            subjects.board("abandon"): self._abandon,
            subjects.board("withdraw"): self._withdraw,
        }

    async def _post(self, request: Json, _: Delivery) -> Json:
        room, given = self.lab.part(Rooms).entered(request), request["payload"]
        if not (isinstance(given.get("title"), str) and given["title"].strip()):
            raise ProtocolError("INVALID_ENVELOPE", "an item needs a title")
        item = {name: given[name] for name in ("title", "detail", "offering") if name in given}
        item |= {"item_id": envelope.new_id(), "room_id": room.id, "state": "open"}
        item |= {"posted_by": request["from"], "posted_at": instant()}
        item["lease_ms"] = _lease(given, _USUAL_MS)
        room.board[item["item_id"]] = item
        return await self._announce(room, item, "posted", request)

    async def _list(self, request: Json, _: Delivery) -> Json:
        items = [self._as_read(it) for it in self.lab.part(Rooms).entered(request).board.values()]
        states = [it["state"] for it in items]
        counts = {state: states.count(state) for state in ("open", "claimed", "done")}
        return {"items": items, **counts}

    async def _claim(self, request: Json, _: Delivery) -> Json:
        room, item = self._item(request)
        self._require_open(item, "claim")
        _end_claim(item, "expired")
        ends = time.time() + _lease(request["payload"], item["lease_ms"]) / 1000
        claim = request["from"], instant(), instant(ends), envelope.new_id()
        item |= dict(zip(_CLAIM, claim, strict=True))
        item["state"] = "claimed"
        return await self._announce(room, item, "claimed", request)

    async def _complete(self, request: Json, _: Delivery) -> Json:
        room, item = self._own_claim(request)
        _end_claim(item, "done")
        item |= {"state": "done", "done_at": instant()}
        for given, kept in ("note", "result_note"), ("artifacts", "artifacts"):
            if request["payload"].get(given):
                item[kept] = request["payload"][given]
        return await self._announce(room, item, "done", request)

    async def _abandon(self, request: Json, _: Delivery) -> Json:
        room, item = self._own_claim(request)
        _release(item, "abandoned", "open")
        return await self._announce(room, item, "abandoned", request)

    async def _withdraw(self, request: Json, _: Delivery) -> Json:
        room, item = self._item(request)
        self.require(
            rules.ONLY_THE_POSTER_WITHDRAWS,
            item["posted_by"] == request["from"],
            ProtocolError("IDENTITY_MISMATCH", "only its poster withdraws an item"),
        )
        self._require_open(item, "withdraw")
        _release(item, "expired", "withdrawn")
        return await self._announce(room, item, "withdrawn", request)

    def _item(self, request: Json) -> tuple[Room, Json]:
        room = self.lab.part(Rooms).entered(request)
        if (item := room.board.get(str(request["payload"].get("item_id")))) is None:
            raise ProtocolError("NOT_FOUND", "this board has no such item")
        return room, item

    def _own_claim(self, request: Json) -> tuple[Room, Json]:
        room, item = self._item(request)
        holds_it = item.get("claimed_by") == request["from"]
        theirs = self.passes(rules.ONLY_THE_CLAIMER_ENDS_A_CLAIM, holds_it)
        if item["state"] != "claimed" or not theirs:
            raise ProtocolError("IDENTITY_MISMATCH", "that is not the sender's claim")
        return room, item

    def _require_open(self, item: Json, verb: str) -> None:
        why = f"the item is {(state := self._as_read(item)['state'])}"
        if state == "claimed":
            why += f" by {item['claimed_by']} until {item['lease_expires_at']}"
        self.require(rules.ONE_CLAIM_WINS, state == "open", "BOARD_ITEM_TAKEN", why, case=verb)

    def _as_read(self, item: Json) -> Json:
        """A claim whose lease has run out reads as open."""
        over = (parse_instant(item.get("lease_expires_at")) or 0) <= time.time()
        return item | {"state": "open"} if item["state"] == "claimed" and over else item

    async def _announce(self, room: Room, item: Json, event: str, request: Json) -> Json:
        news = {"type": "board", "event": event, "item_id": item["item_id"]}
        news |= {"actor": request["from"], "title": item["title"]}
        said = envelope.build("emit", self.key, self.lab.dialect, payload=news)
        answer = {"item": dict(item)}
        await self.lab.bus.publish(f"{room.prefix}.board.{event}", encode(said))
        return answer


def _lease(given: Json, usual: int) -> int:
    asked = given.get("lease_ms", usual)
    if not isinstance(asked, int | float) or asked <= 0:
        raise ProtocolError("INVALID_ENVELOPE", "`lease_ms` is not a positive number")
    return min(max(round(asked), _SHORTEST_MS), _LONGEST_MS)


def _end_claim(item: Json, outcome: str) -> None:
    if "claimed_by" in item:
        ended = {"by": item["claimed_by"], "at": item["claimed_at"], "outcome": outcome}
        item["claims"] = [*item.get("claims", ()), ended]


def _release(item: Json, outcome: str, state: str) -> None:
    _end_claim(item, outcome)
    item["state"] = state
    for name in _CLAIM:
        item.pop(name, None)
