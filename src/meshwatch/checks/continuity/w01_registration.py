"""An agent that registered before the deploy is still registered after it, can still be found, and
has the manifest that it had. Members that an upgrade adds to the manifest are no loss.

Discovery is asked too, because the real registry answers it from a cache that a failed start leaves
empty while lookups by key still work. A cache may also be filling, so a listing without the agent
is a silence, which a rollout gives the settle time.
"""

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.spec import rules
from meshwatch.wire.errors import BadAnswer

# The registry works these out afresh at each read, or restates the wire in them.
_NOT_STORED = ("availability", "identity_source", "protocol_version", "registered_at", "updated_at")


async def plant(ctx: Context) -> Json:
    offering = {"id": "witness", "name": "Witness", "description": "Nothing.", "tags": ["témoin"]}
    members: Json = {
        "version": "1.2.3",
        "capabilities": [ctx.unique()],
        "interaction": "service",
        "public": {"description": "Not an agent: it answers nobody."},
        ctx.dialect.offerings: [offering],
    }
    agent = await witness.register(ctx, "witness", **members)
    if (stored := await stored_manifest(agent)) is None:
        raise BadAnswer("the registry does not have what it has just accepted", "registry")
    return {"key": witness.sealed(ctx, agent), "manifest": stored}


async def verify(ctx: Context, details: Json) -> Findings:
    agent = await ctx.client("witness", witness.unsealed(ctx, details))
    if (stored := await stored_manifest(agent)) is None:
        return {rules.REGISTRATION_LASTS: Loss("its manifest", "no such agent")}
    answer = await agent.discover(agent_ids=[agent.id], owner=details["manifest"].get("owner"))
    listed = witness.payload_of(answer, "discovery", "registry").get("agents")
    found = isinstance(listed, list) and agent.id in [dig(it, "id") for it in listed]
    unlisted = Loss("the agent", "a listing without it", confirmed=False)
    return {
        rules.REGISTRATION_LASTS: None,
        rules.MANIFEST_LASTS: witness.first_loss(details["manifest"], stored),
        rules.LISTING_LASTS: None if found else unlisted,
    }


async def stored_manifest(agent: Client) -> Json | None:
    answer = await agent.call(subjects.manifest_get(agent.id), {}, "discover")
    if error_code(answer) == "AGENT_UNAVAILABLE":
        return None
    stored = witness.payload_of(answer, "the lookup", "registry")
    if "skills" in stored:  # Wire 0.3 renames them in what is stored.
        stored.setdefault("offerings", stored.pop("skills"))
    return without(stored, *_NOT_STORED)


REGISTRATION = witness.witness(
    "w01",
    "A registration survives",
    plant,
    verify,
    sections=["9.2", "9.5"],
    part="registry",
    every=witness.OFTEN,
    costs={Quota.SERVICE: 20},
    keys=1,
    leaves="one registration while it stands",
)
