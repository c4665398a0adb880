"""The limits that our credential can read, for a rollout to compare before and after the deploy:
the broker's, the account's, those of a mailbox that is made now, the artifact store's quota, what
the capabilities offer, and those of every stream that we may ask about.

It plants nothing, and judges nothing but that they can be read. The other witnesses add the limits
of what they stand in: a mailbox from before, a reader, a room and an artifact. Other agents'
mailboxes come and go, so they count as one, with the tightest of each limit.
"""

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import limits, streams, witness
from meshwatch.checks.continuity.witness import Findings, Unplantable
from meshwatch.checks.support.artifacts import ask_store
from meshwatch.model.limits import as_limit, room_under
from meshwatch.model.text import counted
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.jsontext import Json, dig, list_in
from meshwatch.spec import rules
from meshwatch.wire import jetstream
from meshwatch.wire.errors import Silence
from meshwatch.wire.link import Link

_KNOWN_STREAMS = ("MESH_EVENTS", "MESH_TASKS", "MESH_FEED", "MESH_METERING", "MESH_TRACE")
_MAILBOXES, _ROOMS = subjects.mailbox_stream(""), "rooms_"


async def plant(ctx: Context) -> Json:
    return {}


async def verify(ctx: Context, details: Json) -> Findings:
    if ctx.limits:  # It is being renewed, and has just read them.
        return {}
    agent = await witness.register(ctx, "limits", for_mail=True, own_node=True)
    registration = ctx.held[-1]
    limits.note(ctx, "the broker's", {"max_payload": agent.link.server.max_payload})
    if "mailboxes" not in ctx.target.lacks:
        await read_new_mailbox(ctx, agent, was_read=bool(details))
    await read_account(ctx, agent.link)
    await read_streams(ctx, agent.link)
    await read_artifact_quota(ctx, agent)
    await read_capabilities(ctx)
    witness.payload_of(await agent.deregister(), "deregistering", "registry")
    registration.settle()
    return {}


def summary(ctx: Context, details: Json, usual: str) -> str:
    read = counted(len(ctx.limits), "limit")
    ctx.expect("the mesh's limits can be read", bool(ctx.limits), expected="some", seen=read)
    return f"{read} read, for a rollout to compare"


def may_ask(ctx: Context, verb: str) -> bool:
    return ctx.session.credential().permits("publish", f"$JS.API.{verb}")


async def read_new_mailbox(ctx: Context, agent: Client, *, was_read: bool) -> None:
    try:
        box = await streams.new_mailbox(ctx, agent)
    except Unplantable as exhausted:
        if was_read:
            raise Silence(str(exhausted), "mailboxes") from None
        raise
    limits.note(ctx, "a new mailbox's", limits.of_stream(box))


async def read_account(ctx: Context, link: Link) -> None:
    if not may_ask(ctx, "INFO") or "error" in (account := await jetstream.call(link, "INFO")):
        return
    # An account with limits for each number of replicas has none of its own.
    if isinstance(tiers := account.get("tiers"), dict) and tiers:
        for name, tier in tiers.items():
            limits.note(ctx, f"the account's {name}", limits.of_account(tier))
    else:
        limits.note(ctx, "the account's", limits.of_account(account))


async def read_streams(ctx: Context, link: Link) -> None:
    if may_ask(ctx, "STREAM.LIST"):
        found = await jetstream.listed(link, "STREAM.LIST")
    else:
        verbs = (f"STREAM.INFO.{name}" for name in _KNOWN_STREAMS)
        answers = [await jetstream.call(link, it) for it in verbs if may_ask(ctx, it)]
        found = list(filter(None, map(jetstream.described, answers)))
    mailboxes = []
    for stream in found:
        name, settings = str(dig(stream, "config", "name")), limits.of_stream(stream)
        if name.startswith(_MAILBOXES):
            mailboxes.append(settings)
        elif not name.startswith(_ROOMS):
            limits.note(ctx, f"the stream {name}'s", settings)
    for name in mailboxes[0] if mailboxes and "mailboxes" not in ctx.target.lacks else ():
        limits.note(ctx, "the tightest mailbox's", {name: tightest(name, mailboxes)})


def tightest(name: str, mailboxes: list[Json]) -> object:
    setting = name.rpartition(" ")[2]
    values = (it[name] for it in mailboxes)
    return min(values, key=lambda it: room_under(setting, as_limit(setting, it) or 0))


async def read_artifact_quota(ctx: Context, agent: Client) -> None:
    granted = ctx.session.credential().permits("publish", subjects.artifacts("usage"))
    if granted and not ctx.session.exemption(rules.ARTIFACT_LASTS):
        usage = witness.payload_of(await ask_store(agent, "usage"), "usage", "artifacts")
        quota = {name: value for name, value in usage.items() if name.startswith("max_")}
        limits.note(ctx, "an owner's artifacts'", quota)


async def read_capabilities(ctx: Context) -> None:
    if ctx.target.api is None or not ctx.dialect.has_credential_doors:
        return
    response = await ctx.http.get(f"{ctx.api}{doors.CAPABILITIES}")
    if response.status >= 500:
        raise Silence(f"the capabilities answered {response!r}", "door")
    limits.note(ctx, "the mesh's", limits.of_service(response.json.get("limits")))
    services = response.json.get("services")
    for name, requests in services.items() if isinstance(services, dict) else ():
        if offered := len(list_in(requests)):
            limits.note(ctx, f"the {name} service's", {"number of requests": offered})


LIMITS = witness.witness(
    "w11",
    "The mesh's limits can be compared",
    plant,
    verify,
    sections=["16.4", "18.3"],
    part="broker",
    summary=summary,
    every=witness.SELDOM,
    costs={Quota.SERVICE: 6, Quota.HTTP: 1},
    keys=1,
    leaves="a presence entry for each key that it has used",
)
