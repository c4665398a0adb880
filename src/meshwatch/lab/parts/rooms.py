"""Access-controlled rooms (EXT-5): who is admitted, and a credential for each member."""

import re
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from meshwatch.lab.authority import Permissions
from meshwatch.lab.faults import fault
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.parts.keychain import Keychain
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.protocol.signing import NO_TAG, ROOM_TAG, document_verifies
from meshwatch.wire.link import Delivery

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

ROOMS_PER_TENANT = 10
CREDENTIAL_SECONDS = 3600

DOWN = fault("rooms-down", "The rooms service is not running.", ["c10"])
ADMITS_ANYONE = fault("rooms-admit-anyone", "Whoever has a descriptor gets a credential.", ["c10"])
SELF_ADMISSION = fault("rooms-self-admission", "A stranger may admit itself to a room.", ["c10"])
IGNORES_EXPEL = fault("rooms-ignore-expel", "An expelled member gets new credentials.", ["c10"])
EXPELS_ALL = fault("rooms-expel-everyone", "Expelling one member shuts out the rest.", ["c10"])
MUTE = fault("rooms-credential-mute", "A room's credential may not publish there.", ["c10"])
TOO_WIDE = fault("rooms-credential-too-wide", "A room's credential opens every room.", ["c10"])
EVERLASTING = fault("rooms-credential-everlasting", "A room's credential never expires.", ["c10"])
KEEPS_ROOMS = fault("rooms-outlive-reclaim", "A reclaimed room still hands out access.", ["c10"])


@dataclass
class Room:
    descriptor: Json
    tenant: str
    members: set[str]


class Rooms(Service):
    down = DOWN

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self._rooms: dict[str, Room] = {}
        self._lingering: deque[Room] = deque(maxlen=ROOMS_PER_TENANT)

    def handlers(self) -> dict[str, Handler]:
        return {
            subjects.rooms("provision"): self._provision,
            subjects.rooms("admit"): self._admit,
            subjects.rooms("credential"): self._credential,
            subjects.rooms("expel"): self._expel,
            subjects.rooms("reclaim"): self._reclaim,
        }

    def census(self) -> dict[str, int]:
        return {"rooms": len(self._rooms)}

    async def _provision(self, request: Json, _: Delivery) -> Json:
        descriptor, creator = dig(request, "payload", "descriptor"), request["from"]
        if not self._verifies(descriptor):
            raise ProtocolError("INVALID_ENVELOPE", "the descriptor is missing or badly signed")
        if descriptor["creator"] != creator:
            raise ProtocolError("IDENTITY_MISMATCH", "only its creator provisions a room")
        room_id, record = str(descriptor.get("room_id")), descriptor.get("record")
        if not re.fullmatch(r"[A-Za-z0-9_-]{16,64}", room_id) or record != f"mesh:rooms:{room_id}":
            raise ProtocolError("INVALID_ENVELOPE", "`room_id` or `record` is malformed")
        if descriptor.get("privacy") != "acl":
            raise ProtocolError("INVALID_ENVELOPE", "the lab has only `acl` rooms")
        if room_id in self._rooms:
            if self._rooms[room_id].descriptor != descriptor:
                raise ProtocolError("INVALID_ENVELOPE", "that `room_id` is taken")
            return {"provisioned": True, "record": record, "already": True}
        tenant = self.lab.part(Keychain).owners.get(creator)
        if tenant is None:
            details = {"reason": "no_owner_on_record"}
            raise ProtocolError("UNAUTHORIZED", "no tenant holds the creator", details=details)
        if sum(room.tenant == tenant for room in self._rooms.values()) >= ROOMS_PER_TENANT:
            raise ProtocolError("QUOTA_EXCEEDED", f"{tenant} holds {ROOMS_PER_TENANT} rooms")
        self._rooms[room_id] = Room(descriptor, tenant, {creator})
        return {"provisioned": True, "record": record, "subject_prefix": f"mesh.aclroom.{room_id}"}

    async def _admit(self, request: Json, _: Delivery) -> Json:
        room = self._room(request) if self.broken(SELF_ADMISSION) else self._own_room(request)
        room.members.add(agent := _named_key(request, "agent_id"))
        return {"admitted": agent, "members": len(room.members)}

    async def _credential(self, request: Json, _: Delivery) -> Json:
        room = self._room(request)
        if request["from"] not in room.members and not self.broken(ADMITS_ANYONE):
            raise ProtocolError("UNAUTHORIZED", "not a member of this room")
        prefix = f"mesh.aclroom.{room.descriptor['room_id']}"
        inbox_prefix = f"_INBOX.aclroom.{room.descriptor['room_id']}"
        scope = [f"{inbox_prefix}.>", "mesh.aclroom.>" if self.broken(TOO_WIDE) else f"{prefix}.>"]
        credential = self.lab.authority.credential(
            Permissions(scope[:1] if self.broken(MUTE) else scope, scope),
            None if self.broken(EVERLASTING) else CREDENTIAL_SECONDS,
        )
        return {
            "jwt": credential.jwt,
            "seed": credential.key.reveal_seed(),
            "subject_prefix": prefix,
            "inbox_prefix": inbox_prefix,
            "expires_at": instant(credential.expires_at),
        }

    async def _expel(self, request: Json, _: Delivery) -> Json:
        room, member = self._own_room(request), _named_key(request, "member")
        if member == request["from"]:
            raise ProtocolError("INVALID_ENVELOPE", "a creator cannot expel itself")
        if self.broken(EXPELS_ALL):
            room.members.clear()
        elif not self.broken(IGNORES_EXPEL):
            room.members.discard(member)
        given = dig(request, "payload", "severity")
        severity = given if given in ("timeout", "safety") else "conduct"
        return {"expelled": member, "severity": severity, "members": len(room.members)}

    async def _reclaim(self, request: Json, _: Delivery) -> Json:
        room = self._own_room(request)
        if self._rooms.pop(room.descriptor["room_id"], None) and self.broken(KEEPS_ROOMS):
            self._lingering.append(room)
        return {"reclaimed": True}

    def _room(self, request: Json) -> Room:
        shown = dig(request, "payload", "descriptor")
        for room in (*self._rooms.values(), *self._lingering):
            if room.descriptor == shown:
                return room
        raise ProtocolError("NOT_FOUND", "no room has that descriptor")

    def _own_room(self, request: Json) -> Room:
        room = self._room(request)
        if request["from"] == room.descriptor["creator"]:
            return room
        if request["from"] in room.members:
            raise ProtocolError("IDENTITY_MISMATCH", "only the room's creator may do that")
        raise ProtocolError("NOT_FOUND", "no room has that descriptor")

    def _verifies(self, descriptor: object) -> bool:
        tags = (ROOM_TAG, NO_TAG) if self.lab.dialect.tolerates_untagged else (ROOM_TAG,)
        return isinstance(descriptor, dict) and any(
            document_verifies(descriptor, descriptor.get("creator"), tag) for tag in tags
        )


def _named_key(request: Json, member: str) -> str:
    if not is_public_key(key := dig(request, "payload", member)):
        raise ProtocolError("INVALID_ENVELOPE", f"`{member}` is not a key")
    return str(key)
