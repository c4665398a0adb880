"""The answer that carries a credential still has `nats_endpoints`, which older clients read. It
holds only NATS addresses, and the same ones as `endpoints`, in any order.

It gets that answer as c24 does, and differs from upstream in the same ways.
"""

from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.checks.core.c24_mesh_object import (
    COSTS,
    EVERY,
    LEAVES,
    NEEDS,
    binding_of,
    expect_listed,
)
from meshwatch.checks.minting import mesh_object
from meshwatch.model.result import UnderTest
from meshwatch.model.text import counted


@check(
    "c24b",
    "Older clients find the brokers",
    sections=["18.10"],
    under_test=UnderTest.SERVICE,
    needs=NEEDS,
    footprint=Footprint.METERED,
    every=EVERY,
    costs=COSTS,
    part="door",
    leaves=LEAVES,
)
async def nats_endpoints(ctx: Context) -> str:
    mesh = await mesh_object(ctx)
    older = expect_listed(ctx, mesh, "nats_endpoints")
    odd = [address for address in older if binding_of(address) != "nats"]
    ctx.expect_equal("every address is a NATS URL; those that are not", odd, [])
    newer = [it for it in expect_listed(ctx, mesh, "endpoints") if binding_of(it) == "nats"]
    same = "they are the NATS addresses of `endpoints`"
    ctx.expect_equal(same, sorted(map(str, older)), sorted(map(str, newer)))
    return f"`nats_endpoints` and `endpoints` agree on {counted(len(older), 'NATS URL')}"
