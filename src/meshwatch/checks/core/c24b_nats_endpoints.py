"""The answer that carries a credential still has `nats_endpoints`, which older clients read. It
holds only NATS addresses, and the same ones as `endpoints`, in any order.

It gets that answer as c24 does, and differs from upstream in the same ways.
"""

from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.core.c24_mesh_object import COSTS, EVERY
from meshwatch.checks.support.minting import LEAVES_A_RECORD, NEEDS_A_RENEWAL, mesh_object
from meshwatch.checks.support.whereabouts import expect_nats_endpoints, listed
from meshwatch.model.status import UnderTest
from meshwatch.model.text import counted


@check(
    "c24b",
    "Older clients find the brokers",
    sections=["18.10"],
    under_test=UnderTest.SERVICE,
    needs=NEEDS_A_RENEWAL,
    footprint=Footprint.METERED,
    every=EVERY,
    costs=COSTS,
    part="door",
    leaves=LEAVES_A_RECORD,
)
async def nats_endpoints(ctx: Context) -> str:
    mesh = await mesh_object(ctx)
    expect_nats_endpoints(ctx, mesh)
    urls = counted(len(listed(mesh, "nats_endpoints")), "NATS URL")
    return f"`nats_endpoints` and `endpoints` agree on {urls}"
