"""An agent's descriptor and an evaluator's record about it, stored before the deploy, are served
byte for byte after it: as the agent's latest, and by their digests.

The server keeps every version for good, so each machine always stores the same two.
"""

import base64

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import witness
from meshwatch.checks.continuity.witness import Findings, Loss
from meshwatch.protocol.documents import DESCRIPTORS, EVALUATIONS, digest
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.spec import rules

_PURPOSE = "Shows meshwatch what a deploy keeps."


async def plant(ctx: Context) -> Json:
    agent = await ctx.client("agent", ctx.node("subject"))
    evaluator = Client(agent.link, ctx.node("evaluator"), ctx.dialect)
    descriptor: Json = {"format": "agent-descriptor-v1", "agent_version": "1.0.0", "does": _PURPOSE}
    served: Json = {}
    for kind, author, body in (
        (DESCRIPTORS, agent, descriptor | {"subject": {"id": agent.id}}),
        (EVALUATIONS, evaluator, {"subject": {"agent_key": agent.id}, "note": _PURPOSE}),
    ):
        data = encode(kind.signed(body, author.key))
        stored = {kind.member: base64.b64encode(data).decode()}
        witness.payload_of(await author.call(kind.put, stored), "storing a document", "registry")
        served |= dict.fromkeys((kind.current(agent.id), kind.by_digest(digest(data))), stored)
    return {"served": served}


async def verify(ctx: Context, details: Json) -> Findings:
    reader = await ctx.client("reader", ctx.node("reader"))
    for subject, stored in details["served"].items():
        answer, (member,) = await reader.call(subject, {}), stored
        if error_code(answer) in ("AGENT_UNAVAILABLE", "NOT_FOUND"):
            return {rules.DOCUMENTS_LAST: Loss(f"the stored {member}", "none")}
        if witness.first_loss(stored, witness.payload_of(answer, "the lookup", "registry")):
            return {rules.DOCUMENTS_LAST: Loss(f"the stored {member}", "other bytes")}
    return {rules.DOCUMENTS_LAST: None}


DOCUMENTS = witness.witness(
    "w09",
    "Descriptors and evaluations survive",
    plant,
    verify,
    sections=["9.2"],
    part="registry",
    held_by=[rules.DOCUMENTS_LAST],
    every=witness.SELDOM,
    costs={Quota.SERVICE: 24},
    leaves="one descriptor and one evaluation record for good, the same each time",
)
