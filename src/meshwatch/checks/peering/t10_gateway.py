"""Two peered brokers carry a request and a describe in both directions. Each envelope arrives byte
for byte, each answer comes back on the reply subject and at the sender's inbox, and an attestation
inside it still verifies on the far side.

Upstream passes with one server or one cluster behind both addresses, crosses one way only and takes
no credentials. Each side here takes its own; without one it connects anonymously, and the main
credential is never sent to either. Upstream's hop guard is the test's own responder, so it is left
out: t02 tests a real one. A gateway carries ordinary subjects, so `mesh.peer.` and JetStream are
not tried.
"""

from dataclasses import dataclass
from pathlib import Path

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import blamed_on
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.status import UnderTest
from meshwatch.protocol import attestation, envelope, subjects
from meshwatch.protocol.jsontext import Json, dig, encode
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.spec import rules
from meshwatch.store import secrets
from meshwatch.wire.errors import Refused
from meshwatch.wire.link import Delivery, Subscription


@dataclass(frozen=True)
class Side:
    """An agent of ours on one of the two brokers."""

    name: str
    client: Client
    reply: str
    inbox: Subscription
    replies: Subscription


@check(
    "t10",
    "Envelopes cross a gateway",
    sections=["9.7", "10.14", "21"],
    under_test=UnderTest.BROKER,
    needs=[needs.setting("peer_a"), needs.setting("peer_b")],
    footprint=Footprint.METERED,
    every=1800,
    part="gateway",
    profile="platform",
    leaves="a record of four requests, on a peer that keeps them",
)
async def gateway(ctx: Context) -> str:
    a = await join(ctx, "A", ctx.target.peer_a, ctx.target.peer_a_creds)
    b = await join(ctx, "B", ctx.target.peer_b, ctx.target.peer_b_creds)
    one, other = a.client.link.server, b.client.link.server
    clustered = one.cluster is not None and one.cluster == other.cluster
    apart = "different meshes"
    ctx.expect_equal(
        rules.PEERS_ARE_SEPARATE_MESHES,
        "one server" if one.id == other.id else "one cluster" if clustered else apart,
        apart,
    )
    with ctx.under(rules.GATEWAY_CARRIES_BOTH_WAYS):
        await ctx.spread(b.client.link, a.client.link)
        await ctx.spread(a.client.link, b.client.link)

    operator = KeyPair.generate(KeyKind.ACCOUNT)
    for near, far in ((a, b), (b, a)):
        await cross(ctx, near, far, "echo", {"text": "Grüße"})
        vouched = attestation.attest(operator, far.client.id, {"trust_tier": "verified"}, 3600)
        document = {"agent_id": far.client.id, "public": {}, "attestation": vouched}
        answer = await cross(ctx, near, far, "describe", document)
        travelled = dig(answer, "payload", "output", "attestation")
        ctx.expect_equal(
            rules.GATEWAY_CHANGES_NOTHING,
            attestation.flaw(travelled, far.client.id) or "verified",
            "verified",
            about=f"an attestation from {far.name} at {near.name}",
        )
    return f"requests and describes crossed intact both ways between {one.name} and {other.name}"


async def join(ctx: Context, name: str, url: str | None, creds: Path | None) -> Side:
    login = secrets.read_credential(creds) if creds else None
    try:
        link = await ctx.connect_as(f"side {name}", login, url=url)
    except Refused as refusal:
        if login is None:
            raise Missing(f"side {name} needs a credential: set PEER_MESH_{name}_CREDS") from None
        raise Unusable(f"the credential for side {name} was not admitted: {refusal}") from None
    client = Client(link, ctx.node(f"side-{name}"), ctx.dialect)
    reply = f"{link.new_inbox()}.reply"
    inbox = await link.subscribe(subjects.inbox(client.id))
    return Side(name, client, reply, inbox, await link.subscribe(reply))


async def cross(ctx: Context, near: Side, far: Side, offering: str, output: Json) -> Json:
    """One exchange, and the answer as it arrived."""
    request = near.client.build_request(far.client.id, offering, {"text": "Grüße"})
    await near.client.publish(subjects.inbox(far.client.id), request, near.reply)
    what = f"{near.name}'s `{offering}`"
    asked = await expect_intact(ctx, far.inbox, request, f"{what} at {far.name}")

    payload = {"status": "completed", "output": output}
    answer = envelope.answer(request, far.client.key, ctx.dialect, payload=payload)
    await far.client.publish(asked.reply, answer)
    await far.client.publish(subjects.inbox(near.client.id), answer)
    await expect_intact(ctx, near.replies, answer, f"the answer to {what} on its reply subject")
    mailed = await expect_intact(ctx, near.inbox, answer, f"the answer to {what} at its inbox")
    return near.client.verified(mailed, "the answer")


async def expect_intact(ctx: Context, place: Subscription, sent: Json, what: str) -> Delivery:
    with blamed_on(rules.GATEWAY_CARRIES_BOTH_WAYS):
        while (delivery := await place.next(what)).status is not None:
            pass  # No-responders: the near broker's guess, not the far one's word.
    intact = delivery.data == encode(sent)
    seen = "the same bytes" if intact else delivery.data.decode(errors="replace")
    ctx.expect(
        rules.GATEWAY_CHANGES_NOTHING, intact, expected="the same bytes", seen=seen, about=what
    )
    return delivery
