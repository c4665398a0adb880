"""Faults in what a room holds: its record, files and notes."""

from meshwatch.lab.faults import each, fault, fault_for
from meshwatch.lab.faults.rooms import spoil_after
from meshwatch.lab.services.room_contents import RoomContents
from meshwatch.lab.services.rooms import Rooms
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, without
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery


def _without_marks(replay: Json, _: Json) -> Json:
    entries = (
        it | {"envelope": without(it["envelope"] or {}, "meta")} for it in replay["messages"]
    )
    return replay | {"messages": list(entries)}


fault_for(
    rules.STATUS_HIDES_THE_OPERATOR,
    "rooms-disclose-operator",
    "A room's status names its operator to every member.",
).skips()
fault_for(
    rules.STATUS_COUNTS_WHAT_A_ROOM_HOLDS,
    "rooms-status-lists-no-files",
    "A room's status lists no files.",
).answers(subjects.rooms("status"), lambda it, _: it | {"drive": it["drive"] | {"artifacts": []}})
fault("deploy-tightens-rooms", "An idle room is kept for a day, where it was three.").sets(
    RoomContents, idle_seconds=86400
)

fault_for(
    rules.RECORD_KEEPS_EVERY_MESSAGE,
    "rooms-record-drops-marks",
    "A replay leaves out the mark of a post for a person.",
).answers(subjects.rooms("replay"), _without_marks)
fault_for(
    rules.REPLAY_STARTS_ANYWHERE,
    "rooms-replay-from-start",
    "A replay always starts at the first entry.",
).hears(subjects.rooms("replay"), lambda it, _: without(it, "from_seq"))

fault_for(rules.LINKS_NEED_A_DIGEST, "rooms-link-without-digest", "A link needs no digest.").skips()
fault_for(
    rules.LINKS_HAVE_SAFE_SCHEMES, "rooms-link-any-scheme", "A link may have any scheme."
).skips()
fault_for(
    rules.LINKS_ARE_RECORDED_AS_CLAIMED, "rooms-link-loses-size", "A link is recorded as empty."
).hears(subjects.rooms("attach"), lambda it, _: without(it, "size"))
fault_for(
    rules.LINKS_ARE_NEVER_FOLLOWED, "rooms-follow-links", "Fetching a link is answered with bytes."
).skips().answers(
    subjects.rooms("fetch"), lambda it, _: it | {"data_b64": it["data_b64"] or "ZmV0Y2hlZA=="}
)
fault_for(
    rules.DRIVE_RETURNS_WHAT_WAS_ATTACHED,
    "rooms-drive-truncates",
    "A fetched file lacks its last bytes.",
).answers(subjects.rooms("fetch"), lambda it, _: it | {"data_b64": (it["data_b64"] or "")[:-4]})

fault_for(rules.NOTES_NEED_A_FILE, "rooms-note-any-digest", "A note needs no file.").skips()
spoil_after(
    "note",
    fault_for(
        rules.NOTES_NAME_THEIR_SIGNER, "rooms-note-as-anyone", "A note may name its own author."
    ),
    lambda room, request: room.notes[-1].update(by=request["payload"].get("by") or request["from"]),
)
spoil_after(
    "note",
    fault_for(
        rules.NOTES_ARE_KEPT_SIDE_BY_SIDE,
        "rooms-notes-overwrite",
        "A note replaces the other members' notes.",
    ),
    lambda room, _: setattr(room, "notes", room.notes[-1:]),
)


@fault_for(rules.OPEN_ROOMS_KEEP_A_RECORD, "rooms-open-unrecorded")
class OpenUnrecorded(RoomContents):
    """An open room's record stays empty."""

    async def _record(self, delivery: Delivery) -> None:
        if subjects.covers(f"{subjects.controlled_room('*')}.>", delivery.subject):
            await super()._record(delivery)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


fault_for(
    rules.STATUS_COUNTS_WHAT_A_ROOM_HOLDS,
    "rooms-narrow-sizes",
    "A room's status gives 32 bits of a linked file's size.",
    "x06",
).answers(
    subjects.rooms("status"),
    lambda it, _: it | {"drive": each(int, lambda n: n % 2**32)(it["drive"])},
)
fault_for(
    rules.REPLAY_STARTS_ANYWHERE,
    "rooms-end-at-a-full-page",
    "A replay that is cut at 200 messages says that it is done.",
    "x06",
).answers(
    subjects.rooms("replay"), lambda it, _: it | {"done": it["done"] or len(it["messages"]) == 200}
)


@fault_for(rules.ROOMS_SERVE_ONLY_MEMBERS, "rooms-cache-membership", "", "x06")
class CachesMembership(RoomContents):
    """A member that has read a room's notes can go on reading them after it has left."""

    async def _notes(self, request: Json, delivery: Delivery) -> Json:
        room = self.lab.part(Rooms).room_of(request)
        readers = vars(room).setdefault("readers", set())
        if request["from"] in readers:
            request = request | {"from": room.creator}
        answer = await super()._notes(request, delivery)
        readers.add(request["from"])
        return answer
