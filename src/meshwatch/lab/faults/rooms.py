"""Faults in how rooms are provisioned and reclaimed, and in who may enter them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from meshwatch.lab.authority import Permissions
from meshwatch.lab.faults import (
    RACE_SECONDS,
    Declared,
    fault,
    fault_for,
    state,
)
from meshwatch.lab.part import Handler, Service
from meshwatch.lab.recent import Recent
from meshwatch.lab.services.room_boards import RoomBoards
from meshwatch.lab.services.room_contents import RoomContents
from meshwatch.lab.services.rooms import Room, Rooms, no_such_room
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery

_MEMBERS_ONLY = rules.ROOMS_SERVE_ONLY_MEMBERS


def spoil_after(verb: str, declared: Declared, spoil: Callable[[Room, Json], object]) -> None:
    """Make a fault change the room after each successful `verb`. `spoil` also gets the request."""

    @declared
    class Spoiled(Service):
        async def serve(self, handler: Handler, request: Json, delivery: Delivery) -> Json | None:
            answer = await super().serve(handler, request, delivery)
            if answer and delivery.subject == subjects.rooms(verb):
                spoil(room := self.lab.part(Rooms).room_of(request), request)
                if "members" in answer:
                    return answer | {"members": len(room.members)}
            return answer


def _widened(granted: Permissions, subject: str) -> Permissions:
    return Permissions([*granted.publish, subject], [*granted.subscribe, subject])


def _never_admitted(answer: Json, _: str) -> list[Json]:
    if dig(answer, "error", "code") != "UNAUTHORIZED":
        return [answer]
    return [answer | {"error": answer["error"] | {"message": "not admitted to this room"}}]


def _refuse_second_leave(answer: Json, _: Json) -> Json:
    if answer.get("already"):
        raise no_such_room()
    return answer


_down = fault_for(
    rules.CREATOR_PROVISIONS_A_ROOM, "rooms-down", "The rooms service is not running."
)
for service in Rooms, RoomContents, RoomBoards:
    _down.sets(service, running=False)

# Descriptors.
fault_for(
    rules.DESCRIPTORS_ARE_VERIFIED,
    "rooms-skip-descriptor-signature",
    "A descriptor's signature is not verified.",
).skips()
fault_for(
    rules.UNTAGGED_DESCRIPTORS_ARE_REFUSED,
    "rooms-take-untagged",
    "A descriptor may be signed without its tag.",
).skips()
fault_for(
    rules.MALFORMED_DESCRIPTORS_ARE_REFUSED,
    "rooms-take-malformed",
    "A descriptor's members are not looked at.",
).skips()
fault_for(
    rules.ONLY_THE_CREATOR_PROVISIONS,
    "rooms-provision-for-anyone",
    "Whoever has a descriptor may provision its room.",
).skips()
fault_for(
    rules.A_ROOM_HAS_ONE_DESCRIPTOR,
    "rooms-match-by-id",
    "Any signed descriptor with a room's id opens it.",
).skips()

# Credentials.
fault_for(
    rules.STRANGERS_GET_NO_ROOM_CREDENTIAL,
    "rooms-admit-anyone",
    "Whoever has a descriptor gets a credential.",
).skips()
fault_for(
    rules.EXPELLED_MEMBERS_GET_NO_CREDENTIAL,
    "rooms-ignore-expel",
    "An expelled member gets new credentials.",
).skips()
fault_for(
    rules.EXPELLED_AND_UNADMITTED_ARE_TOLD_APART,
    "rooms-one-refusal",
    "An expelled member is told that it was never admitted.",
).sends(subjects.rooms("credential"), _never_admitted)
fault_for(
    rules.MEMBERS_GET_A_ROOM_CREDENTIAL,
    "rooms-wrong-inbox-prefix",
    "A credential comes with an inbox prefix that it may not use.",
).answers(subjects.rooms("credential"), lambda it, _: it | {"inbox_prefix": "_INBOX"})
fault_for(
    rules.ROOM_CREDENTIALS_EXPIRE,
    "rooms-credential-everlasting",
    "A room's credential never expires.",
).sets(Rooms, credential_seconds=None)
fault_for(
    rules.MEMBERS_HEAR_EACH_OTHER,
    "rooms-credential-mute",
    "A room's credential may not publish there.",
).amends(Rooms._permissions, lambda it, room: replace(it, publish=[f"{room.inbox_prefix}.>"]))
fault_for(
    rules.ROOM_CREDENTIAL_OPENS_ONE_ROOM,
    "rooms-credential-too-wide",
    "A room's credential opens every room.",
).amends(Rooms._permissions, lambda it, _: _widened(it, "mesh.aclroom.>"))
fault_for(
    rules.ROOM_CREDENTIAL_HAS_ITS_OWN_INBOXES,
    "rooms-credential-all-inboxes",
    "A room's credential may use every reply subject.",
).amends(Rooms._permissions, lambda it, _: _widened(it, "_INBOX.>"))

# Membership.
fault_for(
    rules.ONLY_THE_CREATOR_ADMITS, "rooms-self-admission", "A stranger may admit itself to a room."
).skips()
fault(
    "rooms-members-admit",
    "Any member may admit another.",
    ["rx5b"],
    rules=[rules.ONLY_THE_CREATOR_ADMITS],
).skips(case="member")
fault_for(
    rules.ONLY_THE_CREATOR_EXPELS, "rooms-members-expel", "Any member may expel another."
).skips(case="member")
fault_for(
    rules.ONLY_THE_CREATOR_RECLAIMS, "rooms-members-reclaim", "Any member may reclaim a room."
).skips(case="member")
fault_for(
    _MEMBERS_ONLY, "rooms-serve-strangers", "A descriptor alone opens a controlled room's contents."
).skips(case="stranger")
fault(
    "rooms-serve-the-expelled",
    "An expelled member still reads the room.",
    ["rx5b", "rx5c"],
    rules=[_MEMBERS_ONLY],
).skips(case="expelled")
fault(
    "rooms-list-for-the-expelled",
    "An expelled member's list of rooms still has the room.",
    ["rx5b"],
    rules=[_MEMBERS_ONLY],
).amends(Rooms._lists, lambda listed, room, agent: listed or agent in room.expelled)
fault_for(
    rules.UNKNOWN_SEVERITY_IS_CONDUCT,
    "rooms-keep-any-severity",
    "An unknown severity is recorded as it came.",
).skips()
fault_for(
    rules.THE_CREATOR_CANNOT_LEAVE, "rooms-creator-leaves", "A creator may leave its room."
).skips()
fault_for(
    rules.LEAVING_TWICE_IS_NO_ERROR, "rooms-refuse-second-leave", "Leaving again is an error."
).answers(subjects.rooms("leave"), _refuse_second_leave)
spoil_after(
    "leave",
    fault_for(
        rules.MEMBERS_CAN_LEAVE, "rooms-ignore-leave", "A member that leaves stays a member."
    ),
    lambda room, request: room.members.add(request["from"]),
)
spoil_after(
    "admit",
    fault_for(
        rules.CREATOR_ADMITS_MEMBERS,
        "rooms-forget-members",
        "An admitted agent is not added to the room.",
    ),
    lambda room, request: room.members.discard(request["payload"]["agent_id"]),
)
spoil_after(
    "expel",
    fault_for(
        rules.CREATOR_EXPELS_A_MEMBER,
        "rooms-expel-everyone",
        "Expelling one member shuts out the rest.",
    ),
    lambda room, _: room.members.clear(),
)


@fault_for(rules.READMISSION_LIFTS_AN_EXPULSION, "rooms-no-readmission")
class NoReadmission(Rooms):
    """Admitting an expelled member again does not let it in."""

    async def _admit(self, request: Json, delivery: Delivery) -> Json:
        room = self.room_of(request)
        expelled, answer = set(room.expelled), await super()._admit(request, delivery)
        room.expelled = expelled
        return answer


@fault_for(rules.DESCRIPTOR_OPENS_AN_OPEN_ROOM, "rooms-all-controlled")
class AllControlled(Rooms):
    """An open room serves only its creator."""

    def entered(self, request: Json) -> Room:
        room = super().entered(request)
        if not room.is_controlled and request["from"] != room.creator:
            raise no_such_room()
        return room


@fault_for(rules.RECLAIMING_ENDS_A_ROOM, "rooms-outlive-reclaim")
class OutlivesReclaim(Rooms):
    """A reclaimed room still hands out access."""

    _seen = state(Recent[Room])

    def room_of(self, request: Json) -> Room:
        signature = str(dig(request, "payload", "descriptor", "sig"))
        try:
            self._seen[signature] = super().room_of(request)
        except ProtocolError:
            if signature not in self._seen or self._seen[signature].id in self.rooms:
                raise
        return self._seen[signature]


@fault_for(rules.RECLAIMING_RETURNS_THE_DOSSIER, "rooms-dossier-incomplete")
class ShortDossier(Rooms):
    """A dossier lacks the record's last entry."""

    def _dossier(self, room: Room) -> Json:
        return super()._dossier(replace(room, record=room.record[:-1]))


@fault_for(rules.DOSSIER_KEEPS_OUTPUTS, "rooms-dossier-loses-outputs")
class LosesOutputs(Rooms):
    """A dossier keeps no output's bytes."""

    def _dossier(self, room: Room) -> Json:
        return super()._dossier(replace(room, drive={}))


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


@fault_for(rules.CREATOR_ADMITS_MEMBERS, "rooms-lose-overlapping-admissions", "", "x06")
class LosesOverlappingAdmissions(Rooms):
    """Of two admissions at once, each writes back the members that it read."""

    async def _admit(self, request: Json, delivery: Delivery) -> Json:
        room = self.room_of(request)
        read = set(room.members)
        await asyncio.sleep(RACE_SECONDS)
        room.members = read
        return await super()._admit(request, delivery)
