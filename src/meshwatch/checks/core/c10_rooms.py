"""In an access-controlled room only the creator admits, only members get a credential, and members
hear each other. That credential expires and opens no other room, and an ordinary one does not open
this room. An expelled member gets no new credential while the creator still does, and a reclaimed
room is gone.

Ruling: upstream says that expelling revokes the credential at the broker, but its test passes only
because the SDK hangs up by itself. EXT-5 §8.1 and the real server refuse renewal, and the old
credential works for up to an hour. So this check asserts the refusal, and that the credential
expires. Upstream also tries no outsider, skips when the service is dead, and never reclaims its
room, so ten runs fill the tenant's quota.

The creator is the key in `MESH_ROOMS_CREATOR_SEED`, or else a key of an enrolled pool.
"""

import time

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.access import Access
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.fences import both_ways, expect_denied
from meshwatch.checks.holdings import holding
from meshwatch.checks.minting import own_agents
from meshwatch.checks.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.result import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import ROOM_TAG, sign_document
from meshwatch.store import secrets
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import BadAnswer, NoResponders
from meshwatch.wire.link import Link

_VERBS = ("provision", "admit", "credential", "expel", "reclaim")
_ROOM_SECONDS = 3600


@holding("room", lapses_after=3 * 86400)
async def room(access: Access, key: KeyPair, facts: Json) -> None:
    answer = await (await access.janitor(key)).call(subjects.rooms("reclaim"), facts)
    if error_code(answer) not in (None, "NOT_FOUND"):
        raise BadAnswer(f"reclaiming was refused: {brief(answer['error'])}", "rooms")


def creator_key(session: Session) -> KeyPair:
    if session.target.rooms_creator:
        return secrets.read_seed(session.target.rooms_creator)
    if ours := own_agents(session):
        return ours[-1]
    raise Missing(
        "needs a key that may open rooms: run `meshwatch enroll`, or set MESH_ROOMS_CREATOR_SEED"
    )


class Room:
    def __init__(self, id: str, creator: KeyPair) -> None:
        self.id = id
        self.subject = f"mesh.aclroom.{self.id}.main"
        descriptor = {
            "rooms": "v1",
            "room_id": self.id,
            "name": "meshwatch-c10",
            "channels": ["main"],
            "record": f"mesh:rooms:{self.id}",
            # A server that reads this removes the room even if we never come back.
            "policy": {"ends_at": instant(time.time() + _ROOM_SECONDS)},
            "privacy": "acl",
            "creator": creator.public,
            "created_at": instant(),
        }
        self.descriptor = sign_document(descriptor, creator, ROOM_TAG)

    async def ask(self, caller: Client, verb: str, **members: str) -> Json:
        return await caller.call(subjects.rooms(verb), {"descriptor": self.descriptor, **members})


@check(
    "c10",
    "A room admits only its members",
    sections=["EXT-5", "15.3"],
    under_test=UnderTest.SERVICE,
    needs=[
        *needs.MESH,
        needs.part("rooms"),
        needs.grants(publish=[subjects.rooms(verb) for verb in _VERBS]),
        needs.Need("an enrolled pool or `MESH_ROOMS_CREATOR_SEED`", creator_key),
    ],
    footprint=Footprint.METERED,
    every=300,
    costs={Quota.SERVICE: 12},
    part="rooms",
)
async def rooms(ctx: Context) -> str:
    creator = await ctx.client("control", creator_key(ctx.session))
    member = Client(creator.link, KeyPair.generate(), ctx.dialect)
    ours = Room(ctx.unique(), creator.key)
    entry = await provision(ctx, ours, creator)

    answer = await ours.ask(member, "admit", agent_id=member.id)
    refusals = ("NOT_FOUND", "IDENTITY_MISMATCH", "UNAUTHORIZED")
    expect_answer(ctx, "a stranger cannot admit itself", answer, *refusals)
    answer = await ours.ask(member, "credential")
    expect_answer(ctx, "a stranger gets no credential", answer, "UNAUTHORIZED")
    expect_answer(
        ctx, "the creator admits a member", await ours.ask(creator, "admit", agent_id=member.id)
    )

    speaker = await enter(ctx, ours, "member", member)
    await expect_heard(ctx, ours, Client(speaker, member.key, ctx.dialect), creator)
    elsewhere = both_ways(f"mesh.aclroom.{ctx.unique()}.main")
    await expect_denied(ctx, speaker, "a member of another room", elsewhere)
    outsider = await ctx.connect("outsider", probing=True)
    await expect_denied(ctx, outsider, "an ordinary credential", both_ways(ours.subject))

    answer = await ours.ask(creator, "expel", member=member.id, severity="conduct")
    expect_answer(ctx, "the creator expels the member", answer)
    answer = await ours.ask(member, "credential")
    expect_answer(ctx, "the expelled member gets no new credential", answer, "UNAUTHORIZED")
    expect_answer(ctx, "control: the creator still gets one", await ours.ask(creator, "credential"))

    expect_answer(ctx, "the creator reclaims the room", await ours.ask(creator, "reclaim"))
    expect_answer(ctx, "the room is gone", await ours.ask(creator, "credential"), "NOT_FOUND")
    entry.settle()
    return "members talked, outsiders and the expelled were refused, and the room was reclaimed"


async def provision(ctx: Context, ours: Room, creator: Client) -> Entry:
    entry = ctx.hold(room, creator.key, descriptor=ours.descriptor)
    try:
        answer = await ours.ask(creator, "provision")
    except NoResponders:
        entry.settle()
        raise
    code, reason = error_code(answer), brief(dig(answer, "error", "message"), 200)
    if code == "UNAUTHORIZED":
        raise Missing(f"needs a creator that a tenant holds (MESH_ROOMS_CREATOR_SEED): {reason}")
    if code == "QUOTA_EXCEEDED":
        raise Missing(f"needs a free room in the creator's quota: {reason}")
    if code == "INTERNAL_ERROR" and "no minting key" in reason:
        raise Missing(f"the mesh is not set up for access-controlled rooms: {reason}")
    expect_answer(ctx, "the room is provisioned", answer)
    return entry


async def expect_heard(ctx: Context, ours: Room, speaker: Client, creator: Client) -> None:
    listener = await enter(ctx, ours, "creator", creator)
    talk = await listener.subscribe(ours.subject)
    await ctx.spread(listener, speaker.link)
    said = speaker.build(
        "emit", {"type": "say", "channel": "main", "body": "hello"}, context_id=ours.id
    )
    await speaker.publish(ours.subject, said)
    await speaker.link.barrier()
    if speaker.link.denied("publish", ours.subject) or listener.denied("subscribe", ours.subject):
        seen = "a permissions violation"
    else:
        delivery = await talk.next("the creator to hear the member", part="broker")
        seen = "what was said" if creator.verified(delivery, "it") == said else "something else"
    ctx.expect_equal("the creator hears the member", seen, "what was said")


def expect_answer(ctx: Context, requirement: str, answer: Json, *codes: str) -> None:
    """That the answer is a refusal with one of `codes`, or without any, that it is none."""
    seen = error_code(answer) or "done"
    holds = seen in (codes or ("done",))
    expected = " or ".join(codes) or "done"
    seen = seen if holds else answer.get("error", seen)
    ctx.expect(requirement, holds, expected=expected, seen=seen)


async def enter(ctx: Context, ours: Room, who: str, caller: Client) -> Link:
    answer = await ours.ask(caller, "credential")
    expect_answer(ctx, f"the {who} gets a credential", answer)
    try:
        ticket = Credential.from_parts(*(dig(answer, "payload", it) for it in ("jwt", "seed")))
    except BadCredential as error:
        raise BadAnswer(f"the {who}'s credential is unusable: {error}", "rooms") from None
    lifetime = "limited" if ticket.expires_at else "no expiry"
    ctx.expect_equal(f"the {who}'s credential expires", lifetime, "limited")
    return await ctx.connect_as(who, ticket, probing=True)
