"""Opening a room under a stable id, entering it, and reclaiming it."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.checks.support.members import expect_members, expect_success, instant_at
from meshwatch.checks.support.minting import own_agents
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.dossier import dossier_verifies
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, count_in, dig, encode, list_in
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import ROOM_TAG, sign_document
from meshwatch.protocol.validation import TEXT, Kind
from meshwatch.spec import rules
from meshwatch.store import secrets
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import BadAnswer, NoResponders, Refused
from meshwatch.wire.link import Link

# The service may hide a room from a caller that is not in it.
NOT_ALLOWED = ("NOT_FOUND", "IDENTITY_MISMATCH", "UNAUTHORIZED")
OPENING_CALLS = 5
"""The most that it takes to open and reclaim a room, where an earlier run's is in the way."""
RECORD_LOOKS = 6
_ROOM_SECONDS = 3600


@holding("room", lapses_after=3 * 86400)
async def room(access: Access, key: KeyPair, details: Json) -> None:
    answer = await (await access.janitor(key)).call(subjects.rooms("reclaim"), details)
    if error_code(answer) not in (None, "NOT_FOUND"):
        raise BadAnswer(f"reclaiming was refused: {brief(answer['error'])}", "rooms")


def _verify_creator(session: Session) -> None:
    if session.target.rooms_creator:
        secrets.read_seed(session.target.rooms_creator)
    elif not own_agents(session):
        raise Missing(
            "needs a key that may open rooms: run `meshwatch enroll`, or set "
            "MESH_ROOMS_CREATOR_SEED"
        )


def _subject_of(verb: str) -> str:
    """The verbs of the board are written `board.post`."""
    service, _, name = verb.rpartition(".")
    return subjects.board(name) if service else subjects.rooms(name)


def needs_rooms(*verbs: str) -> list[needs.Need]:
    """A check that opens a room also declares `keys=1`, for its creator."""
    granted = [_subject_of(verb) for verb in ("provision", *verbs, "reclaim")]
    creator = needs.Need("an enrolled pool or `MESH_ROOMS_CREATOR_SEED`", _verify_creator)
    return [*needs.MESH, needs.part("rooms"), needs.grants(publish=granted), creator]


def descriptor(id: str, creator: KeyPair, name: str, /, **members: Any) -> Json:
    """Unsigned, and for an access-controlled room unless `members` says otherwise."""
    return {
        "rooms": "v1",
        "room_id": id,
        "name": name,
        "channels": ["main"],
        "record": f"mesh:rooms:{id}",
        # A server that reads this removes the room even if we never come back.
        "policy": {"ends_at": instant(time.time() + _ROOM_SECONDS)},
        "privacy": "acl",
        "creator": creator.public,
        "created_at": instant(),
        **members,
    }


@dataclass
class OurRoom:
    ctx: Context
    creator: Client
    descriptor: Json
    entry: Entry
    provisioned: Json = field(default_factory=dict)
    """The service's answer."""

    @property
    def id(self) -> str:
        return str(self.descriptor["room_id"])

    @property
    def prefix(self) -> str:
        controlled = self.descriptor["privacy"] == "acl"
        return subjects.controlled_room(self.id) if controlled else subjects.open_room(self.id)

    @property
    def subject(self) -> str:
        return f"{self.prefix}.main"

    def reference(self, kind: str) -> Kind:
        stem = f"mesh:rooms:{self.id}/{kind}/"
        return Kind(f"{stem}…", lambda it: isinstance(it, str) and it.startswith(stem))

    def stranger(self, role: str = "stranger") -> Client:
        """A new key. The service forgets it with the room."""
        return Client(self.creator.link, KeyPair.generate(), self.ctx.dialect, role)

    async def ask(self, caller: Client, verb: str, /, **members: Any) -> Json:
        return await caller.call(_subject_of(verb), {"descriptor": self.descriptor, **members})

    async def admit(self, member: Client, members: int) -> Json:
        answer = await self.ask(self.creator, "admit", agent_id=member.id)
        wanted = {"admitted": member.id, "members": members}
        expect_success(self.ctx, rules.CREATOR_ADMITS_MEMBERS, answer, wanted)
        return answer

    async def expel(self, member: Client, members: int, severity: str = "conduct") -> Json:
        answer = await self.ask(self.creator, "expel", member=member.id, severity=severity)
        wanted = {"expelled": member.id, "severity": severity, "members": members}
        expect_success(self.ctx, rules.CREATOR_EXPELS_A_MEMBER, answer, wanted)
        return answer

    async def enter(self, who: str, answer: Json) -> tuple[Link, Credential]:
        """Connect with the credential in `answer`."""
        rule, inboxes = rules.MEMBERS_GET_A_ROOM_CREDENTIAL, f"_INBOX.aclroom.{self.id}"
        wanted = {"jwt": TEXT, "seed": TEXT, "subject_prefix": self.prefix, "inbox_prefix": inboxes}
        said = expect_success(self.ctx, rule, answer, wanted, who)
        try:
            ticket = Credential.from_parts(said["jwt"], said["seed"])
            if ticket.expires_at:
                expiry = {"expires_at": instant_at(ticket.expires_at)}
                expect_members(self.ctx, rule, said, expiry, who)
            link = await self.ctx.connect_as(who, ticket, inbox_prefix=inboxes, probing=True)
        except (BadCredential, Refused) as error:
            raise BadAnswer(f"the {who}'s credential is unusable: {error}", "rooms", rule) from None
        return link, ticket

    async def put_on_record(self, member: Client, said: Sequence[tuple[Json, Json]]) -> list[Json]:
        """Say each payload, with its further members, and wait until the record has them all."""
        link, _ = await self.enter("member", await self.ask(member, "credential"))
        sent = [member.build("emit", it, context_id=self.id, **more) for it, more in said]
        for message in sent:
            await link.publish(self.subject, encode(message))
        await link.barrier()

        def is_caught_up(status: Json) -> bool:
            count = count_in(dig(status, "payload", "record", "msgs"))
            return count is None or count >= len(sent)

        with self.ctx.under(rules.RECORD_KEEPS_EVERY_MESSAGE):
            status = await self.ctx.eventually(
                "the record to hold what was said",
                lambda: self.ask(member, "status"),
                is_caught_up,
                looks=RECORD_LOOKS,
            )
        counted = {"record": {"msgs": len(sent)}}
        expect_success(self.ctx, rules.STATUS_COUNTS_WHAT_A_ROOM_HOLDS, status, counted)
        return sent

    async def reclaim(self) -> Json:
        answer = await self.ask(self.creator, "reclaim")
        expect_success(self.ctx, rules.RECLAIMING_ENDS_A_ROOM, answer, {"reclaimed": True})
        self.entry.settle()
        return answer


def room_id(ctx: Context, creator: Client, role: str = "room") -> str:
    """The same for each creator from run to run, since the server keeps a tombstone for each id."""
    return "mw" + hashlib.sha256(f"{ctx.stable(role)} {creator.id}".encode()).hexdigest()[:16]


async def open_room(ctx: Context, *, named_creator: bool = False, **members: Any) -> OurRoom:
    """As a key of an enrolled pool, which spares the operator's creator its quota and its calls,
    unless there is none or `named_creator` prefers the one in the settings."""
    seed = ctx.target.rooms_creator if named_creator or not own_agents(ctx.session) else None
    creator = await ctx.client("control", secrets.read_seed(seed) if seed else None)
    return await provision(ctx, creator, **members)


async def provision(ctx: Context, creator: Client, suffix: str = "", **members: Any) -> OurRoom:
    id = room_id(ctx, creator) + suffix
    draft = descriptor(id, creator.key, f"meshwatch-{ctx.check.id}", **members)
    signed = sign_document(draft, creator.key, ROOM_TAG)
    ours = OurRoom(ctx, creator, signed, ctx.hold(room, creator.key, descriptor=signed))
    rule = rules.CREATOR_PROVISIONS_A_ROOM
    try:
        answer = await ours.ask(creator, "provision")
    except NoResponders as silence:
        ours.entry.settle()
        silence.rule = rule
        raise
    if error_code(answer) == "INVALID_ENVELOPE" and await _reclaim_leftover(ours):
        answer = await ours.ask(creator, "provision")
    code, reason = error_code(answer), brief(dig(answer, "error", "message"), 200)
    # Before wire 0.3 the refusal gave no reason.
    unowned = dig(answer, "error", "details", "reason") == "no_owner_on_record"
    if code == "UNAUTHORIZED" and (unowned or not ctx.dialect.has_credential_doors):
        raise Missing(f"needs a creator that a tenant holds (MESH_ROOMS_CREATOR_SEED): {reason}")
    if code == "QUOTA_EXCEEDED":
        raise Missing(f"needs a free room in the creator's quota: {reason}")
    if code == "INTERNAL_ERROR" and "no minting key" in reason:
        raise Missing(f"the mesh is not set up for access-controlled rooms: {reason}")
    wanted = {"provisioned": True, "record": signed["record"], "subject_prefix": ours.prefix}
    expect_success(ctx, rule, answer, wanted)
    ours.provisioned = answer
    return ours


async def expect_members_only(
    ours: OurRoom, verb: str, control: Json, outsiders: Mapping[str, Client], **given: Any
) -> bool:
    """`control` is the answer that a member got."""
    rule, held = rules.ROOMS_SERVE_ONLY_MEMBERS, True
    for who, outsider in outsiders.items():
        answer, about = await ours.ask(outsider, verb, **given), f"{verb}, by {who}"
        held &= ours.ctx.refused(rule, answer, codes=NOT_ALLOWED, control=control, about=about)
    return held


def expect_dossier(ours: OurRoom, reclaimed: Json, said: list[Json], files: list[Json]) -> None:
    rule, signer = rules.RECLAIMING_RETURNS_THE_DOSSIER, reclaimed["from"]
    record = [
        {"seq": seq, "from": it["from"], "ts": it["ts"]}
        | {name: it["payload"].get(name) for name in ("type", "body")}
        for seq, it in enumerate(said, 1)
    ]
    manifest = {"room_id": ours.id, "creator": ours.creator.id, "signer_pub": signer}
    manifest |= {"entries": len(record), "files": len(files)}
    if (dossier := dig(reclaimed, "payload", "dossier")) is None:
        ours.ctx.omitted(rule, "a reclaimed room's dossier")
        return
    expect_members(
        ours.ctx, rule, dossier, {"manifest": manifest, "record": record, "files": files}
    )
    seen = "valid" if dossier_verifies(dossier, signer) else "invalid"
    ours.ctx.expect_equal(rule, seen, "valid", what="its signature")


async def _reclaim_leftover(ours: OurRoom) -> bool:
    """Whether a room that an earlier run could not remove held our id, and is now gone."""
    listed = dig(await ours.creator.call(subjects.rooms("mine"), {}), "payload", "rooms")
    for found in list_in(listed):
        if dig(found, "descriptor", "room_id") == ours.id:
            answer = await ours.ask(ours.creator, "reclaim", descriptor=found["descriptor"])
            return "error" not in answer
    return False
