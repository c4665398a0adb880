"""Asking the artifact store, as an agent that is its own owner."""

from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import aside
from meshwatch.checks.support.registrants import until_found
from meshwatch.mesh.access import Access
from meshwatch.protocol import subjects
from meshwatch.protocol.budget import is_count
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.validation import Kind

COUNT = Kind("a count", is_count)
STORE_NEEDS = (
    *needs.MESH,
    needs.CURRENT_WIRE,
    needs.grants(publish=[subjects.artifacts(it) for it in ("put", "fetch", "stat", "usage")]),
    needs.part("artifacts"),
)


async def ask_store(client: Client, verb: str, **payload: Any) -> Json:
    return await client.call(subjects.artifacts(verb), payload)


@holding("artifact", lapses_after=90 * 86400)
async def stored_object(access: Access, key: KeyPair, details: Json) -> None:
    """The store refuses once the key is deregistered, and the object then lapses by itself."""
    await ask_store(await access.janitor(key), "remove", ref=details["ref"])


async def writer(ctx: Context, role: str) -> Client:
    """The store remembers a key's owner for a minute, so it must be the same in every run."""
    return await registered(ctx, await ctx.client(role), role)


async def registered(ctx: Context, client: Client, role: str) -> Client:
    await ctx.register(client, name := f"{ctx.check.id}-{role}", client.key)
    with aside(ctx):  # Or the store might not find it yet, and would remember that too.
        await until_found(ctx, client, name)
    return client
