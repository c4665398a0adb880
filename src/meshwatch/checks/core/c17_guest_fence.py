"""A guest's credential is denied the session store, directly and through the JetStream API, and
the peering subjects, while it can use an ordinary subject. Each denial must name its own operation
and subject.

Upstream has no control, matches denials by time, tries fixed subjects and leaves the JetStream API
alone. On a broken mesh it also writes a key into the session store and subscribes to live session
tokens. Here every publish carries a header for which the store would turn it down, the API calls
are empty and have no reply subject, and the subscriptions match no real key.

It is skipped, red or throttled at the guest door as c08 is.
"""

from meshwatch.checks import guests, needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.fences import both_ways, expect_carried, expect_denied
from meshwatch.model.result import UnderTest

_BUCKET = "mesh_sessions"
_WAYS_TO_READ = ("STREAM.MSG.GET", "DIRECT.GET", "CONSUMER.CREATE")


@check(
    "c17",
    "A guest's credential is fenced",
    sections=["14.3", "16.4", "18.4"],
    under_test=UnderTest.BROKER,
    needs=[needs.API, guests.SANDBOX, needs.BROKER],
    footprint=Footprint.METERED,
    every=300,
    costs={Quota.HTTP: 2},
    profile="platform",
)
async def guest_fence(ctx: Context) -> str:
    guest = await guests.lease_guest(ctx)
    link = await ctx.connect_as("guest", guest.credential, probing=True)
    name = ctx.unique()
    probes = both_ways(f"$KV.{_BUCKET}.{name}", f"mesh.peer.{name}.probe")
    probes += (("publish", f"$JS.API.{verb}.KV_{_BUCKET}") for verb in _WAYS_TO_READ)
    await expect_denied(ctx, link, "a guest", probes, forbidden=True)
    await expect_carried(ctx, link, "a guest", guest.credential)
    return f"all {len(probes)} probes were denied, and an ordinary subject works"
