"""What a durable room holds (EXT-5): its record, its files, and the notes on them."""

import base64
import hashlib
import re
import secrets
import time

from meshwatch.lab.part import Handler, Observer, Service
from meshwatch.lab.services.rooms import ROOMS_PER_TENANT, Room, Rooms
from meshwatch.protocol import subjects
from meshwatch.protocol.budget import is_count
from meshwatch.protocol.documents import named_digest
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, parse_object
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_MAX_RECORD = 10_000
_SCHEMES = r"(https?|s3|gs|ipfs|magnet):"
_DIGEST = r"sha256:[0-9a-f]{64}"


class RoomContents(Service):
    part_of = Rooms
    idle_seconds = 3 * 86400

    def handlers(self) -> dict[str, Handler]:
        return {
            subjects.rooms("status"): self._status,
            subjects.rooms("replay"): self._replay,
            subjects.rooms("cursor"): self._cursor,
            subjects.rooms("attach"): self._attach,
            subjects.rooms("fetch"): self._fetch,
            subjects.rooms("note"): self._note,
            subjects.rooms("notes"): self._notes,
        }

    def observers(self) -> dict[str, Observer]:
        prefixes = subjects.controlled_room("*"), subjects.open_room("*")
        return {f"{prefix}.>": self._record for prefix in prefixes}

    async def _record(self, delivery: Delivery) -> None:
        for room in self.lab.part(Rooms).rooms.values():
            if delivery.subject.startswith(f"{room.prefix}.") and len(room.record) < _MAX_RECORD:
                room.record.append(delivery.data)

    async def _status(self, request: Json, _: Delivery) -> Json:
        room = self.lab.part(Rooms).entered(request)
        is_creator = request["from"] == room.creator
        told = self.passes(rules.STATUS_HIDES_THE_OPERATOR, is_creator)
        return {
            "room_id": room.id,
            "name": room.descriptor.get("name"),
            "operator": f"account:{room.tenant}" if told else None,
            "account": room.tenant if told else None,
            "created_at": room.created_at,
            "expires_at": instant(time.time() + self.idle_seconds),
            "limits": {
                "max_record_msgs": _MAX_RECORD,
                "max_rooms_per_account": ROOMS_PER_TENANT,
                "idle_expiry_ms": self.idle_seconds * 1000,
            },
            "record": {"msgs": len(room.record), "last_seq": len(room.record)},
            "drive": {
                "bytes": sum(it["size"] for it in room.files if not it["external"]),
                "artifacts": room.files,
            },
        }

    async def _replay(self, request: Json, _: Delivery) -> Json:
        room, asked = self.lab.part(Rooms).entered(request), request["payload"]
        first = max(int(asked["from_seq"]), 1) if is_count(asked.get("from_seq")) else 1
        limit = min(max(asked.get("limit") or 100, 1), 200)
        messages = [parse_object(it) for it in room.record[first - 1 :][:limit]]
        return {
            "messages": [{"seq": seq, "envelope": it} for seq, it in enumerate(messages, first)],
            "next_seq": first + len(messages),
            "done": first + len(messages) > len(room.record),
        }

    async def _cursor(self, request: Json, _: Delivery) -> Json:
        """How far a member has read. It only moves forward."""
        room, reader = self.lab.part(Rooms).entered(request), request["from"]
        if type(seq := request["payload"].get("seq", 0)) is not int or seq < 0:
            raise _malformed("`seq` is not a count")
        room.cursors[reader] = max(room.cursors.get(reader, 0), seq)
        return {"seq": room.cursors[reader]}

    async def _attach(self, request: Json, _: Delivery) -> Json:
        room, given = self.lab.part(Rooms).entered(request), request["payload"]
        if not given.get("name") or bool(given.get("location")) == bool(given.get("data_b64")):
            raise _malformed("a file needs a name, and either bytes or a location")
        said = self._link(room, given) if given.get("location") else _store(room, given["data_b64"])
        said["media_type"] = given.get("media_type")
        about = {"name": given["name"], "version": given.get("version", "1"), "external": None}
        by = {"attached_by": request["from"], "attached_at": instant()}
        room.files.append(about | by | {"origin": given.get("origin")} | said)
        return said

    def _link(self, room: Room, given: Json) -> Json:
        location, digest = str(given["location"]), str(given.get("digest")).lower()
        safe, pinned = re.match(_SCHEMES, location), re.fullmatch(_DIGEST, digest)
        self.require(
            rules.LINKS_HAVE_SAFE_SCHEMES, safe, _malformed("that kind of location is not taken")
        )
        self.require(rules.LINKS_NEED_A_DIGEST, pinned, _malformed("a link needs a SHA-256 digest"))
        name = hashlib.sha256(location.encode()).hexdigest()[:16]
        ref = f"mesh:rooms:{room.id}/link/{name}"
        return {"ref": ref, "digest": digest, "size": given.get("size", 0), "external": location}

    async def _fetch(self, request: Json, _: Delivery) -> Json:
        room = self.lab.part(Rooms).entered(request)
        file = next((it for it in room.files if it["ref"] == request["payload"].get("ref")), None)
        if file is None or not (file["external"] or file["ref"] in room.drive):
            raise ProtocolError("NOT_FOUND", "this room has no such file")
        elsewhere = _malformed(f"get it from {file['external']} and compare with {file['digest']}")
        self.require(rules.LINKS_ARE_NEVER_FOLLOWED, not file["external"], elsewhere)
        told = ("ref", "name", "version", "digest", "media_type", "size", "origin")
        return {name: file[name] for name in told} | {"data_b64": room.drive.get(file["ref"])}

    async def _note(self, request: Json, _: Delivery) -> Json:
        room, given = self.lab.part(Rooms).entered(request), request["payload"]
        digest, by = given.get("digest"), request["from"]
        held = any(it["digest"] == digest for it in room.files)
        self.require(
            rules.NOTES_NEED_A_FILE, held, "NOT_FOUND", "no file in this room has that digest"
        )
        if given.get("verdict") not in ("pass", "flag", "hold"):
            raise _malformed("a verdict is pass, flag or hold")
        note = {name: given[name] for name in ("verdict", "reason", "source") if name in given}
        note |= {"note": "screening/v1", "digest": digest, "by": by, "at": instant()}
        kept = [it for it in room.notes if (it["digest"], it["by"]) != (digest, by)]
        room.notes = [*kept, note]
        return {"noted": True, "digest": digest, "note": note}

    async def _notes(self, request: Json, _: Delivery) -> Json:
        notes = self.lab.part(Rooms).entered(request).notes
        digest = request["payload"].get("digest")
        if digest is not None:
            return {"digest": digest, "notes": [it for it in notes if it["digest"] == digest]}
        noted = dict.fromkeys(it["digest"] for it in notes)
        files = [{"digest": d, "notes": [it for it in notes if it["digest"] == d]} for d in noted]
        return {"files": files, "notes": [note for file in files for note in file["notes"]]}


def _store(room: Room, encoded: str) -> Json:
    data, ref = base64.b64decode(encoded), f"mesh:rooms:{room.id}/drive/{secrets.token_hex(16)}"
    room.drive[ref] = encoded
    return {"ref": ref, "digest": named_digest(data), "size": len(data)}


def _malformed(why: str) -> ProtocolError:
    return ProtocolError("INVALID_ENVELOPE", why)
