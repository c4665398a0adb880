"""Of two credentials for one agent, the one that its holder revokes is cut off within 15 seconds
and cannot connect again, while the other stays connected. A revocation signed by another key is
refused. A revoked agent key is reported as such by the key check and by the registry, and a fresh
key is not.

Upstream tries neither the forged revocation nor a new connection, and has no control for the key
check. It sends a request from the revoked key to an agent; that agent refuses only because it asks
the registry, so this check asks the registry itself and tests no agent.

All that it revokes are keys that it has just made. The agent that the two credentials cover is a
key of an enrolled pool if there is one, and else the identity, which only signs. A server allows
ten revocations of agent keys an hour from one address.
"""

from contextlib import suppress

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.access import Access
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.holdings import holding
from meshwatch.checks.minting import ENROLLED_KEY, enrolled_key, expect_status, mint
from meshwatch.model.result import UnderTest
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import BadAnswer, Refused, Silence, Unreachable
from meshwatch.wire.http import Response
from meshwatch.wire.link import Link

_CUT_SECONDS = 15


@holding("credential", lapses_after=7 * 86400)
async def credential(access: Access, key: KeyPair, facts: Json) -> None:
    answer = await revoke(access, key.public, key)
    if not answer.ok and answer.status != 404:
        raise BadAnswer(f"revoking was answered with {answer}", "door")


async def revoke(access: Access, key: str, signer: KeyPair) -> Response:
    body = doors.credential_revocation(key, signer)
    # The server answers only after it has watched the broker drop the connection.
    within = access.tap.patience + _CUT_SECONDS
    return await access.http.request(
        "POST", access.api + doors.REVOKE_CREDENTIAL, body, within=within
    )


@check(
    "c20",
    "Revocation takes effect at once",
    sections=["4.8", "4.10", "5.3", "18.2"],
    under_test=UnderTest.SERVICE,
    needs=[*needs.MESH, needs.API, needs.CURRENT_WIRE, ENROLLED_KEY],
    footprint=Footprint.LASTING,
    costs={Quota.HTTP: 9, Quota.SERVICE: 2},
    deadline=60,
    part="door",
    leaves="one revoked key and three entries in the account's revocation list, for good",
)
async def live_revocation(ctx: Context) -> str:
    asker = await ctx.client("asker", KeyPair.generate())
    await revoke_a_credential(ctx)
    await revoke_an_agent_key(ctx, asker)
    return "a revoked credential was cut off alone, and a revoked key is reported as revoked"


async def revoke_a_credential(ctx: Context) -> None:
    doomed, doomed_link, entry = await connect_anew(ctx, "revoked")
    _, spared_link, _ = await connect_anew(ctx, "spared")
    forged = await revoke(ctx, doomed.key.public, KeyPair.generate())
    expect_status(ctx, "a revocation signed by another key is refused", forged, 401, 403)
    ctx.expect_equal("control: it is connected until then", await state(doomed_link), "connected")

    answer = await revoke(ctx, doomed.key.public, doomed.key)
    expect_status(ctx, "its holder's revocation is accepted", answer, 200)
    entry.settle()
    mode = answer.json.get("mode")
    seen = mode if mode == "live" else f"{mode}: {answer.json.get('fallback_reason')}"
    ctx.expect_equal("the revocation is live", seen, "live")
    with suppress(Silence):
        async with ctx.tap.waiting("the cut", min(_CUT_SECONDS, 3 * ctx.tap.patience)):
            await doomed_link.closed.wait()
    ctx.expect_equal("the revoked credential is cut off", await state(doomed_link), "cut off")
    ctx.expect_equal("the other one is not", await state(spared_link), "connected")
    try:
        seen = await state(await ctx.connect_as("revoked again", doomed, probing=True))
    except Refused:
        seen = "refused"
    ctx.expect_equal("the revoked credential cannot connect again", seen, "refused")


async def connect_anew(ctx: Context, label: str) -> tuple[Credential, Link, Entry]:
    node = KeyPair.generate()
    entry = ctx.hold(credential, node)
    minted, _ = await mint(ctx, node, [enrolled_key(ctx.session)])
    try:
        return minted, await ctx.connect_as(label, minted, probing=True), entry
    except Refused as refusal:
        raise BadAnswer(f"a credential just issued was not admitted: {refusal}", "door") from None


async def state(link: Link) -> str:
    try:
        await link.barrier()
    except Unreachable:
        if not link.closed.is_set():
            raise  # A frozen broker has cut nobody off.
    return "cut off" if link.closed.is_set() else "connected"


async def revoke_an_agent_key(ctx: Context, asker: Client) -> None:
    # The control is another key, since a cache may keep the key check's answer for a while.
    leaked, sound = KeyPair.generate(), asker.id
    answer = await ctx.http.request(
        "POST",
        ctx.api + doors.REVOKE_AGENT_KEY,
        doors.key_revocation(leaked),
        within=ctx.tap.patience + _CUT_SECONDS,
    )
    expect_status(ctx, "a key's revocation of itself is accepted", answer, 200)
    for which, key, revoked in ("revoked", leaked.public, True), ("fresh", sound, False):
        answer = await ctx.http.get(f"{ctx.api}{doors.KEY_CHECK}/{key}")
        seen = answer.json.get("revoked") if answer.ok else repr(answer)
        ctx.expect_equal(f"the key check's `revoked` for a {which} key", seen, revoked)
        found = await asker.call(subjects.manifest_get(key), {})
        said = [error_code(found), dig(found, "error", "details", "reason") if revoked else None]
        expected = ["UNAUTHORIZED", "agent_key_revoked"] if revoked else ["AGENT_UNAVAILABLE", None]
        ctx.expect_equal(
            f"the registry's answer for a {which} key", said, expected, part="registry"
        )
