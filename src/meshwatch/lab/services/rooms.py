"""Rooms (EXT-5): provisioning, who is admitted, each member's credential, and the final dossier."""

import re
from dataclasses import dataclass, field

from meshwatch.lab.authority import Permissions
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.services.keychain import Keychain
from meshwatch.lab.stage import Lab
from meshwatch.protocol import subjects
from meshwatch.protocol.dossier import DOSSIER_TAG, digest_of
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.protocol.keys import is_public_key
from meshwatch.protocol.signing import NO_TAG, ROOM_TAG, document_verifies, sign_document
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire.link import Delivery

ROOMS_PER_TENANT = 10


@dataclass
class Room:
    descriptor: Json
    tenant: str
    members: set[str]
    expelled: set[str] = field(default_factory=set)
    created_at: str = field(default_factory=instant)
    record: list[bytes] = field(default_factory=list)
    files: list[Json] = field(default_factory=list)
    drive: dict[str, str] = field(default_factory=dict)
    """Each stored file's bytes in base64, by its reference."""
    notes: list[Json] = field(default_factory=list)
    board: dict[str, Json] = field(default_factory=dict)
    cursors: dict[str, int] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return str(self.descriptor["room_id"])

    @property
    def creator(self) -> str:
        return str(self.descriptor["creator"])

    @property
    def is_controlled(self) -> bool:
        return self.descriptor.get("privacy") == "acl"

    @property
    def prefix(self) -> str:
        return (subjects.controlled_room if self.is_controlled else subjects.open_room)(self.id)

    @property
    def inbox_prefix(self) -> str:
        return f"_INBOX.aclroom.{self.id}"

    def is_open_to(self, agent: str) -> bool:
        return agent in self.members or not self.is_controlled


class Rooms(Service):
    credential_seconds: float | None = 3600

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.rooms: dict[str, Room] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            subjects.rooms("provision"): self._provision,
            subjects.rooms("admit"): self._admit,
            subjects.rooms("credential"): self._credential,
            subjects.rooms("expel"): self._expel,
            subjects.rooms("leave"): self._leave,
            subjects.rooms("reclaim"): self._reclaim,
            subjects.rooms("mine"): self._mine,
        }

    def census(self) -> dict[str, int]:
        return {"rooms": len(self.rooms)}

    def room_of(self, request: Json) -> Room:
        """The room whose descriptor the request shows."""
        shown = dig(request, "payload", "descriptor")
        if not (self._verifies(shown) and (room := self.rooms.get(str(shown.get("room_id"))))):
            raise no_such_room()
        same = room.descriptor.get("sig") == shown.get("sig")
        self.require(rules.A_ROOM_HAS_ONE_DESCRIPTOR, same, no_such_room())
        return room

    def entered(self, request: Json) -> Room:
        """The request's room, if its sender may see what it holds."""
        room, caller = self.room_of(request), request["from"]
        case = "expelled" if caller in room.expelled else "stranger"
        self.require(
            rules.ROOMS_SERVE_ONLY_MEMBERS, room.is_open_to(caller), no_such_room(), case=case
        )
        return room

    async def _provision(self, request: Json, _: Delivery) -> Json:
        descriptor = dig(request, "payload", "descriptor")
        if not self._verifies(descriptor):
            raise ProtocolError("INVALID_ENVELOPE", "the descriptor is missing or badly signed")
        creator, room_id = descriptor["creator"], str(descriptor.get("room_id"))
        self.require(
            rules.ONLY_THE_CREATOR_PROVISIONS,
            creator == request["from"],
            ProtocolError("IDENTITY_MISMATCH", "only its creator provisions a room"),
        )
        self.require(
            rules.MALFORMED_DESCRIPTORS_ARE_REFUSED,
            _is_well_formed(descriptor),
            ProtocolError("INVALID_ENVELOPE", "the descriptor is malformed"),
        )
        done = {"provisioned": True, "record": descriptor.get("record")}
        if room_id in self.rooms:
            if self.rooms[room_id].descriptor != descriptor:
                raise ProtocolError("INVALID_ENVELOPE", "that `room_id` is taken")
            return done | {"already": True}
        tenant = self.lab.part(Keychain).owners.get(creator)
        if tenant is None:
            details = {"reason": "no_owner_on_record"}
            raise ProtocolError("UNAUTHORIZED", "no tenant holds the creator", details=details)
        if sum(room.tenant == tenant for room in self.rooms.values()) >= ROOMS_PER_TENANT:
            raise ProtocolError("QUOTA_EXCEEDED", f"{tenant} holds {ROOMS_PER_TENANT} rooms")
        room = self.rooms[room_id] = Room(descriptor, tenant, {creator})
        return done | {"subject_prefix": room.prefix}

    async def _admit(self, request: Json, _: Delivery) -> Json:
        room = self._controlled(request)
        self._require_creator(rules.ONLY_THE_CREATOR_ADMITS, request, room)
        agent = _named_key(request, "agent_id")
        room.expelled.discard(agent)
        room.members.add(agent)
        return {"admitted": agent, "members": len(room.members)}

    async def _credential(self, request: Json, _: Delivery) -> Json:
        room, caller = self._controlled(request), request["from"]
        if caller in room.expelled:
            rule, why = rules.EXPELLED_MEMBERS_GET_NO_CREDENTIAL, "expelled from this room"
        else:
            rule, why = rules.STRANGERS_GET_NO_ROOM_CREDENTIAL, "not admitted to this room"
        self.require(rule, caller in room.members - room.expelled, "UNAUTHORIZED", why)
        credential = self.lab.authority.credential(self._permissions(room), self.credential_seconds)
        return {
            "jwt": credential.jwt,
            "seed": credential.key.reveal_seed(),
            "subject_prefix": room.prefix,
            "inbox_prefix": room.inbox_prefix,
            "expires_at": instant(credential.expires_at),
        }

    def _permissions(self, room: Room) -> Permissions:
        scope = [f"{room.inbox_prefix}.>", f"{room.prefix}.>"]
        return Permissions(publish=scope, subscribe=scope)

    async def _expel(self, request: Json, _: Delivery) -> Json:
        room = self._controlled(request)
        self._require_creator(rules.ONLY_THE_CREATOR_EXPELS, request, room)
        if (member := _named_key(request, "member")) == room.creator:
            raise ProtocolError("INVALID_ENVELOPE", "a creator cannot expel itself")
        room.members.discard(member)
        room.expelled.add(member)
        severity = dig(request, "payload", "severity")
        if not self.passes(rules.UNKNOWN_SEVERITY_IS_CONDUCT, severity in ("timeout", "safety")):
            severity = "conduct"
        return {"expelled": member, "severity": severity, "members": len(room.members)}

    async def _leave(self, request: Json, _: Delivery) -> Json:
        room, caller = self._controlled(request), request["from"]
        self.require(
            rules.THE_CREATOR_CANNOT_LEAVE,
            caller != room.creator,
            ProtocolError("INVALID_ENVELOPE", "a creator cannot leave: use mesh.rooms.reclaim"),
        )
        if caller not in room.members:
            return {"left": True, "already": True, "members": len(room.members)}
        room.members.remove(caller)
        return {"left": True, "members": len(room.members)}

    async def _reclaim(self, request: Json, _: Delivery) -> Json:
        room = self.room_of(request)
        self._require_creator(rules.ONLY_THE_CREATOR_RECLAIMS, request, room)
        self.rooms.pop(room.id, None)
        return {"reclaimed": True, "dossier": self._dossier(room)}

    async def _mine(self, request: Json, _: Delivery) -> Json:
        theirs = (it for it in self.rooms.values() if self._lists(it, request["from"]))
        return {"rooms": [{"descriptor": it.descriptor, "room_id": it.id} for it in theirs]}

    def _lists(self, room: Room, agent: str) -> bool:
        return agent in room.members

    def _controlled(self, request: Json) -> Room:
        if not (room := self.room_of(request)).is_controlled:
            raise no_such_room()
        return room

    def _require_creator(self, rule: Rule, request: Json, room: Room) -> None:
        """A stranger is not told that the room exists."""
        is_creator = request["from"] == room.creator
        known = is_creator or room.is_open_to(request["from"])
        self.require(rule, known, no_such_room(), case="stranger")
        why = "only the room's creator may do that"
        self.require(rule, is_creator, "IDENTITY_MISMATCH", why, case="member")

    def _verifies(self, descriptor: object) -> bool:
        if not isinstance(descriptor, dict) or "creator" not in descriptor:
            return False
        if document_verifies(descriptor, descriptor["creator"], NO_TAG):
            tolerated = self.lab.dialect.tolerates_untagged
            return self.passes(rules.UNTAGGED_DESCRIPTORS_ARE_REFUSED, tolerated)
        signed = document_verifies(descriptor, descriptor["creator"], ROOM_TAG)
        return self.passes(rules.DESCRIPTORS_ARE_VERIFIED, signed)

    def _dossier(self, room: Room) -> Json:
        said = [parse_object(it) or {} for it in room.record]
        record = [_entry(seq, it) for seq, it in enumerate(said, 1)]
        roles = {dig(it, "payload", "ref"): dig(it, "payload", "role") for it in said}
        files = [it | {"role": roles.get(it["ref"]) or "input"} for it in room.files]
        for file in files:
            if file["role"] == "output" and not file["external"]:
                file["data_b64"] = room.drive.get(file["ref"])
        manifest = {
            "format": DOSSIER_TAG.strip(),
            "room_id": room.id,
            "creator": room.creator,
            "entries": len(record),
            "entries_sha256": digest_of(record),
            "files": len(files),
            "files_sha256": digest_of(files),
            "signer_pub": self.key.public,
        }
        signed = sign_document(manifest, self.key, DOSSIER_TAG)
        return {"manifest": signed, "record": record, "files": files}


def _entry(seq: int, message: Json) -> Json:
    kind, body = (dig(message, "payload", it) for it in ("type", "body"))
    entry = {"seq": seq, "ts": message.get("ts"), "from": message.get("from"), "type": kind}
    return entry | {"body": body} if kind == "say" else entry


def _is_well_formed(descriptor: Json) -> bool:
    room_id, privacy = str(descriptor.get("room_id")), descriptor.get("privacy")
    return bool(
        re.fullmatch(r"[A-Za-z0-9_-]{16,64}", room_id)
        and descriptor.get("record") == f"mesh:rooms:{room_id}"
        and privacy in ("capability", "acl", "sealed")
        and (privacy != "sealed" or descriptor.get("key_fingerprint"))
    )


def no_such_room() -> ProtocolError:
    return ProtocolError("NOT_FOUND", "no room has that descriptor")


def _named_key(request: Json, member: str) -> str:
    if not is_public_key(key := dig(request, "payload", member)):
        raise ProtocolError("INVALID_ENVELOPE", f"`{member}` is not a key")
    return str(key)
