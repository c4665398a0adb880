"""An artifact that was stored before the deploy is still described as it was after it, and its
reference still gives its bytes.

Only a registered agent may store or remove one, so its key is registered just for those moments.
"""

import base64

from meshwatch.checks.base.holdings import holding
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits, witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.checks.support.artifacts import ask_store
from meshwatch.mesh.access import Access
from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.spec import rules

_GONE = ("NOT_FOUND", "ARTIFACT_GONE")
_NAME = "artifact-witness"


@holding("witness-artifact", lapses_after=14 * 86400)
async def stored_artifact(access: Access, key: KeyPair, details: Json) -> None:
    """The key's registration is journalled before this, and so is removed after it."""
    owner = await access.janitor(key)
    await owner.register(manifest(owner.id, key, f"meshwatch-{_NAME}", access.dialect))
    if error_code(answer := await ask_store(owner, "remove", ref=details["ref"])) not in _GONE:
        witness.payload_of(answer, "removing the artifact", "artifacts")


async def plant(ctx: Context) -> Json:
    owner = await witness.register(ctx, _NAME, own_node=True)
    data = base64.b64encode(b"\x00\xff" + ctx.unique().encode()).decode()
    given = {"data_b64": data, "media_type": "application/x-meshwatch", "name": "witness.bin"}
    stored = witness.payload_of(await ask_store(owner, "put", **given), "storing", "artifacts")
    ctx.hold(stored_artifact, owner.key, ref=stored.get("ref"))
    await owner.deregister()  # Its mailbox would take one of the mesh's few.
    stat = await ask_store(owner, "stat", ref=stored.get("ref"))
    described = {name: stored.get(name) for name in ("ref", "size", "digest")}
    return {"artifact": given | described, "lasts": lifetime(stat)}


async def verify(ctx: Context, details: Json) -> Findings:
    reader, ref = await ctx.client("reader", ctx.node("reader")), details["artifact"]["ref"]
    if (code := error_code(fetched := await ask_store(reader, "fetch", ref=ref))) in _GONE:
        return {rules.ARTIFACT_LASTS: Loss("the artifact", code)}
    found = witness.payload_of(fetched, "fetching", "artifacts")
    witness.payload_of(stat := await ask_store(reader, "stat", ref=ref), "stat", "artifacts")
    limits.note(ctx, "an artifact's", {"lifetime": lifetime(stat)})
    return {rules.ARTIFACT_LASTS: witness.first_loss(details["artifact"], found)}


def lifetime(stat: Json) -> float:
    """In whole seconds; 0 if it has no end."""
    made, ends = (parse_instant(dig(stat, "payload", it)) for it in ("created_at", "expires_at"))
    return max(round(ends - made), 1) if made and ends else 0


ARTIFACT = witness.witness(
    "w08",
    "An artifact survives",
    plant,
    verify,
    sections=["7.5.2", "7.5.4"],
    part="artifacts",
    held_by=[rules.ARTIFACT_LASTS],
    needs_also=[witness.granted(*map(subjects.artifacts, ("put", "fetch", "stat", "remove")))],
    every=witness.NOW_AND_THEN,
    costs={Quota.SERVICE: 20},
    keys=1,
    leaves="one artifact while it stands, and for each planting a record in the store's index",
)
