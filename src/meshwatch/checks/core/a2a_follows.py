"""c26's follows. One that never sees its stream end leaves a consumer on the real server."""

from meshwatch.agent.client import Client
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.checks.support.a2a_tasks import A2aTask, expect_error
from meshwatch.checks.support.blocks import blamed_on
from meshwatch.checks.support.task_events import expect_like
from meshwatch.checks.support.tasks import altered
from meshwatch.mesh.access import Access
from meshwatch.protocol import envelope, frames, signing, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import NoResponders


@holding("follow", lapses_after=7 * 86400)
async def followed_stream(access: Access, key: KeyPair, details: Json) -> None:
    """End the stream, and follow it once more: after a restart nothing reads its consumer."""
    janitor = await access.janitor(key)
    await janitor.publish(subjects.task_stream(details["taskId"]), details["final"])
    await janitor.call(subjects.A2A_FOLLOW, {name: details[name] for name in ("frame", "taskId")})


async def expect_follows(ctx: Context, task: A2aTask) -> None:
    caller, stranger = task.requester, task.stranger()
    opening = task.call("SendStreamingMessage", {"message": objects.message("stream")})
    other = task.call("SubscribeToTask", {"id": task.id})
    first, second = (_event(task, opening, seq) for seq in (1, 2))
    decoys = {
        "another stream's": _event(task, other, 1),
        "for another caller": _event(task, opening, 2, to=stranger.id),
        "a stranger's ending": _event(task, opening, 2, final=True, by=stranger),
        "altered after signing": altered(second, _event(task, opening, 2)["payload"]),
    }
    final, after = _event(task, opening, 3, final=True), _event(task, opening, 4)
    inbox = await caller.link.subscribe(subjects.inbox(caller.id))
    arrived: list[bytes] = []

    async def publish(*events: Json) -> None:
        for event in events:
            await task.responder.publish(subjects.task_stream(task.id), event)

    async def among(events: dict[str, Json]) -> list[str]:
        arrived.extend(it.data for it in inbox.drain())
        return [name for name, event in events.items() if encode(event) in arrived]

    await publish(first, *decoys.values(), second)
    control, entry = await _follow(ctx, task, caller, opening)
    rule = rules.A2A_STREAM_FOLLOWED
    expect_like(ctx, rule, control, "", error=None, payload={"following": True})
    if "error" in control:
        return
    for about, asker, frame in (
        (
            "a stranger's own call",
            stranger,
            task.call("SubscribeToTask", {"id": task.id}, stranger),
        ),
        ("a stranger with the creator's call", stranger, opening),
        ("an unsigned call", caller, signing.unsigned(other)),
        ("a call that opens no stream", caller, task.call("GetTask", {"id": task.id})),
    ):
        answer, _ = await _follow(ctx, task, asker, frame)
        rule = rules.A2A_FOLLOWED_BY_CREATOR_ONLY
        expect_error(ctx, rule, answer, "TaskNotFoundError", control, about)

    await publish(final, after)
    rule = rules.A2A_FOLLOW_LOSES_NOTHING
    with blamed_on(rule):
        while not any(frames.member(parse_object(it), "seq") == 3 for it in _of(task, arrived)):
            arrived.append((await inbox.next("the stream's final event", part="tasks")).data)
    unwanted = [encode(it) for it in (*decoys.values(), after)]
    wanted = {encode(it): f"event {seq}" for seq, it in enumerate((first, second, final), 1)}
    seen = [wanted.get(it, "a changed frame") for it in _of(task, arrived) if it not in unwanted]
    with ctx.apart():
        ctx.expect_equal(rule, seen, list(wanted.values()), what="events delivered", part="tasks")
    rule = rules.A2A_FOLLOW_DELIVERS_ITS_STREAM_ONLY
    await ctx.stays(
        rule,
        lambda: among(decoys),
        [],
        what="events of other streams delivered",
        cites=[*decoys.values()],
        part="tasks",
    )
    late, rule = {"an event after the final one": after}, rules.A2A_FOLLOW_ENDS_AT_FINAL
    if await ctx.stays(
        rule,
        lambda: among(late),
        [],
        what="events delivered after the final one",
        cites=[after],
        part="tasks",
    ):
        entry.settle()


async def _follow(ctx: Context, task: A2aTask, asker: Client, frame: Json) -> tuple[Json, Entry]:
    asking = {"frame": frame, "taskId": task.id}
    final = _event(task, frame, 1000, final=True, to=asker.id)
    entry = ctx.hold(followed_stream, asker.key, final=final, **asking)
    try:
        with blamed_on(rules.A2A_STREAM_FOLLOWED):
            answer = await asker.call(subjects.A2A_FOLLOW, asking)
    except NoResponders:
        entry.settle()
        raise
    if envelope.error_code(answer) in ("TaskNotFoundError", "DEPENDENCY_FAILED"):
        entry.settle()
    return answer, entry


def _event(
    task: A2aTask,
    opening: Json,
    seq: int,
    *,
    final: bool = False,
    by: Client | None = None,
    to: str | None = None,
) -> Json:
    event = objects.status_update(task.task, objects.REJECTED) if final else task.marked_artifact()
    numbered = {"result": event, "streamId": opening["id"], "seq": seq}
    payload = {"a2a": numbered | ({"final": True} if final else {})}
    key = (by or task.responder).key
    return envelope.build("respond", key, V0_4, to=to or task.requester.id, payload=payload)


def _of(task: A2aTask, arrived: list[bytes]) -> list[bytes]:
    """The caller's key is reused between runs, so it may still be sent frames of earlier tasks."""
    return [it for it in arrived if task.id.encode() in it]
