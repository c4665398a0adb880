"""A harmless request for each service, for the checks of what all of them must do alike."""

from dataclasses import dataclass

from meshwatch.agent.client import Client
from meshwatch.checks.base.replies import Reply
from meshwatch.checks.context import Context
from meshwatch.model.mesh import A2A_TASKS, PLAIN_TASKS
from meshwatch.model.text import brief
from meshwatch.protocol import envelope, frames, subjects
from meshwatch.protocol.jsontext import Json

# Only `stat` is harmless. After any other request, the store remembers for a minute that a key
# which is not registered has no owner, and refuses the next check that registers it.
UNKNOWN_REF = f"mesh:artifacts:{'A' * 32}"
BAD_ENVELOPE = ("IDENTITY_MISMATCH", "INVALID_ENVELOPE", "INVALID_VERSION")


@dataclass(frozen=True)
class Inquiry:
    subject: str
    payload: Json
    kind: str = "request"

    def __str__(self) -> str:
        return subjects.without_ids(self.subject)

    def build(self, client: Client, **members: object) -> Json:
        return client.build(self.kind, self.payload, **members)


def inquiries(ctx: Context, client: Client) -> list[Inquiry]:
    """One for each subject that changes nothing, where the mesh has it and we may ask."""
    key, node, task = client.id, ctx.node("unused").public, envelope.new_id()
    get_task = {"frame": frames.call(client.key, node, "GetTask", {"id": task}), "id": task}
    by_part = [
        ("registry", Inquiry(subjects.manifest_get(key), {}, "discover")),
        ("registry", Inquiry(subjects.DISCOVER, {"node": node, "limit": 1}, "discover")),
        ("presence", Inquiry(subjects.PRESENCE_GET, {"node": node})),
        ("feeds", Inquiry(subjects.FEED_GET, {"agent": key, "topic": "meshwatch-unused"})),
        (PLAIN_TASKS, Inquiry(subjects.task_get(task), {"task_id": task})),
        (A2A_TASKS, Inquiry(subjects.A2A_GET, get_task)),
        ("rooms", Inquiry(subjects.rooms("mine"), {})),
        ("artifacts", Inquiry(subjects.artifacts("stat"), {"ref": UNKNOWN_REF})),
        ("admission", Inquiry(subjects.UNGUARD, {})),
    ]
    return [it for part, it in by_part if has(ctx, part) and may_ask(ctx, it.subject)]


def has(ctx: Context, part: str) -> bool:
    """Feeds, files, the list of one's rooms and A2A tasks came after wire 0.2."""
    if part in ("feeds", "rooms", "artifacts", A2A_TASKS) and not ctx.dialect.has_credential_doors:
        return False
    return part not in ctx.target.lacks and ctx.session.survey.parts.get(part, part != A2A_TASKS)


def may_ask(ctx: Context, subject: str) -> bool:
    return ctx.session.credential().permits("publish", subject)


def opened(answer: Json) -> Reply:
    """Whether the envelope got as far as its handler, whatever that made of it."""
    code = envelope.error_code(answer)
    said = brief(answer.get("error") or answer.get("payload"), 200)
    return Reply(code not in (*BAD_ENVELOPE, "INTERNAL_ERROR"), code, said=said)
