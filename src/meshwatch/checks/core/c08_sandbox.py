"""A guest is lent a credential that states the sandbox's terms. It is fenced off from the peering
subjects, stays out of listings though it asks to be public, gets no mailbox, and can be released
by its own signature alone.

Upstream discards the result of its fence probe, never asks to be public, has no control for the
listing, looks for the mailbox with a credential that cannot see any, and tries the unsigned
release after the lease has ended. Here an ordinary agent is the control for the listing and the
mailbox, and an unsigned and a forged release are tried while the lease is live.

A mesh whose guest door answers 404 or 410 has no sandbox and is skipped, unless the target
declares `sandbox`. A door that does not answer is red, and a busy pool is throttled. Upstream's
later c08 requires the door to be closed; c19 judges that.
"""

from meshwatch.agent.client import Client
from meshwatch.checks import guests, needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.fences import expect_denied
from meshwatch.checks.minting import expect_status
from meshwatch.model.result import UnderTest
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.wire import jetstream
from meshwatch.wire.link import Link

_LOOKS = 3


@check(
    "c08",
    "A guest stays in the sandbox",
    sections=["9.7", "14.3", "16.4"],
    under_test=UnderTest.SERVICE,
    needs=[needs.API, guests.SANDBOX, *needs.MESH],
    footprint=Footprint.METERED,
    every=600,
    costs={Quota.HTTP: 5, Quota.SERVICE: 7 + _LOOKS},
    keys=1,
    part="sandbox",
    profile="platform",
    leaves="a presence entry for a key of the sandbox's pool",
)
async def sandbox(ctx: Context) -> str:
    control = await ctx.client("control")
    guest = await guests.lease_guest(ctx, will_register=True)
    key, grant = guest.credential.key, guest.grant
    terms = {name: grant.get(name) for name in ("sandbox", "discoverable")}
    ctx.expect_equal("the lease states its terms", terms, {"sandbox": True, "discoverable": False})
    limits = grant.get("limits")
    ctx.expect("the lease states its limits", bool(limits), expected="limits", seen=limits)

    prober = await ctx.connect_as("guest prober", guest.credential, probing=True)
    await expect_denied(ctx, prober, "a guest", [("publish", f"mesh.peer.{ctx.unique()}.probe")])
    granted = guest.credential.permits("publish", subjects.REGISTER) or guest.credential.permits(
        "publish", subjects.bound_register(key.public)
    )
    ctx.expect_equal("a guest may reach the registry", granted, True)

    client = Client(await ctx.connect_as("guest", guest.credential), key, ctx.dialect)
    public: Json = {"visibility": "public", "capabilities": [ctx.unique()]}
    document = manifest(key.public, key, "c08-guest", ctx.dialect, **public)
    ctx.expect_registered("c08-guest", await client.register(document))
    await ctx.register(control, "c08-control", **public)
    await expect_unlisted(ctx, control, key.public, public["capabilities"])
    await expect_no_mailbox(ctx, control, key.public)
    answer = await client.deregister()
    seen = answer.get("error") or dig(answer, "payload", "status")
    ctx.expect_equal("the guest deregisters", seen, "deregistered", part="registry")

    unsigned = await guests.release(ctx, {"publicKey": key.public})
    expect_status(ctx, "an unsigned release is refused", unsigned, 400, 401, 403)
    forged = await guests.release(ctx, doors.guest_release(key.public, KeyPair.generate()))
    expect_status(ctx, "a release signed by another key is refused", forged, 400, 401, 403)
    signed = await guests.release(ctx, doors.guest_release(key.public, key))
    expect_status(ctx, "the guest's own release is accepted", signed, 200, 202, 204)
    guest.entry.settle()
    return "a guest was fenced, unlisted, live-only, and released by its own signature alone"


async def expect_unlisted(ctx: Context, control: Client, guest: str, marks: object) -> None:
    stranger = Client(control.link, KeyPair.generate(), ctx.dialect)

    async def listed() -> list[object]:
        agents = dig(await stranger.discover(capabilities=marks), "payload", "agents")
        return [dig(it, "id") for it in agents] if isinstance(agents, list) else []

    found = await ctx.eventually(
        "the control to be listed", listed, lambda ids: control.id in ids, within=1, looks=_LOOKS
    )
    seen = {True: "listed", False: "not listed"}
    ctx.expect_equal("the guest is not listed", seen[guest in found], "not listed", part="registry")
    if control.id not in found and ctx.target.agents:
        ctx.remark("no control for the listing: the mesh keeps the pool's keys out of listings")
    else:
        requirement = "control: an ordinary agent is listed"
        ctx.expect_equal(requirement, seen[control.id in found], "listed", part="registry")


async def expect_no_mailbox(ctx: Context, control: Client, guest: str) -> None:
    if not ctx.session.credential().permits("publish", f"$JS.API.{_stream_info(guest)}"):
        ctx.remark("the guest's mailbox was not looked for: our credential may not ask about it")
        return
    seen = await _mailbox(control.link, guest)
    ctx.expect_equal("the guest has no mailbox", seen, "no mailbox", part="mailboxes")
    if await _mailbox(control.link, control.id) != "a mailbox":
        ctx.remark("no control for the mailbox: an ordinary agent got none either (see c11)")


async def _mailbox(link: Link, agent: str) -> object:
    answer = await jetstream.call(link, _stream_info(agent))
    if jetstream.error_code(answer) == jetstream.STREAM_NOT_FOUND:
        return "no mailbox"
    return answer.get("error", "a mailbox")


def _stream_info(agent: str) -> str:
    return f"STREAM.INFO.{subjects.mailbox_stream(agent)}"
