"""The answer that carries a credential names the mesh, a wire version of major 0, and a list of
addresses. Each is a URL whose scheme names a binding, and at least one is for NATS. The addresses
are not contacted.

Upstream mints on a new key and revokes it, which adds to the account's revocation list for good.
This check revokes nothing. With an enrolled pool it asks for a renewal of meshwatch's own
credential and throws the JWT away. Otherwise it asks for the identity, on a node key that is the
same at every run. It is then skipped if the identity is a registered agent, because the server
tracks only an agent's newest credential and would lose sight of the real one. A door that is dead
or fails is red here, and a skip upstream.
"""

import re
from urllib.parse import urlsplit

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.minting import ENROLLED_KEY, mesh_object
from meshwatch.model.result import UnderTest
from meshwatch.protocol.jsontext import Json

_BINDINGS = dict.fromkeys(("nats", "tls", "ws", "wss"), "nats") | {"amqp": "amqp", "amqps": "amqp"}
NEEDS = (*needs.MESH, needs.API, needs.CURRENT_WIRE, ENROLLED_KEY)
EVERY = 900
COSTS = {Quota.HTTP: 1, Quota.SERVICE: 1}
LEAVES = "one record of an issued credential, which each run replaces"


@check(
    "c24",
    "A credential says where to connect",
    sections=["18.10", "18.1", "20.1"],
    under_test=UnderTest.SERVICE,
    needs=NEEDS,
    footprint=Footprint.METERED,
    every=EVERY,
    costs=COSTS,
    part="door",
    leaves=LEAVES,
)
async def mesh_named(ctx: Context) -> str:
    mesh = await mesh_object(ctx)
    name, version = mesh.get("name"), mesh.get("protocol")
    named = isinstance(name, str) and bool(name.strip())
    ctx.expect("`name` names the mesh", named, expected="a name", seen=repr(name))
    spoken = isinstance(version, str) and re.match(r"0\.\d+", version) is not None
    ctx.expect("`protocol` is a version of major 0", spoken, expected="0.x", seen=version)
    addresses = expect_listed(ctx, mesh, "endpoints")
    odd = [address for address in addresses if binding_of(address) is None]
    ctx.expect_equal("every address is a URL of a known binding; those that are not", odd, [])
    ours = "nats" in map(binding_of, addresses)
    ctx.expect("an address is for NATS", ours, expected="nats, tls, ws or wss", seen=addresses)
    return f"the mesh is {name}, on wire {version}, at {', '.join(map(str, addresses))}"


def expect_listed(ctx: Context, mesh: Json, member: str) -> list[object]:
    found = mesh.get(member)
    addresses = found if isinstance(found, list) else []
    ctx.expect(f"`{member}` lists addresses", bool(addresses), expected="at least one", seen=found)
    return addresses


def binding_of(address: object) -> str | None:
    try:
        parts = urlsplit(address if isinstance(address, str) else "")
        return _BINDINGS.get(parts.scheme) if parts.hostname and parts.port != 0 else None
    except ValueError:
        return None
