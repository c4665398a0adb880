"""A registered agent gets a bounded mailbox, which silently holds a request sent while it is away.
Restarted, the agent runs that request once, answers at the sender's inbox with no accept, and
acknowledges the mail. A live request is then answered where the dialect says, and only there.
Deregistering removes the mailbox.

Upstream takes any error for "deleted", and checks neither the late answer's signature nor the
acknowledgement. A mesh past its cap of mailboxes (500 by default) registers agents without one,
and is red here.

Ruling: upstream demands exactly 7 days and 25 MB, but §16.4 calls those defaults and leaves the
bounds to the deployment. Here any bounds pass, and others than the defaults draw a remark.
"""

from collections.abc import Callable

from meshwatch.agent import mailbox
from meshwatch.agent.client import Conversation
from meshwatch.checks import needs
from meshwatch.checks.agents import AgentUnderTest, expect_echo, expect_echoed, launch_agent
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.model.result import UnderTest
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire import jetstream
from meshwatch.wire.link import Link

NAME = "c11-target"
DEFAULT_BOUNDS = {"max_age": 7 * 86400 * 10**9, "max_bytes": 25 * 1024 * 1024}


@check(
    "c11",
    "Mail waits for an offline agent",
    sections=["6.4", "16.4", "18.3"],
    under_test=UnderTest.SERVICE,
    needs=[*needs.MESH, needs.part("mailboxes")],
    footprint=Footprint.METERED,
    every=120,
    costs={Quota.SERVICE: 7},
    keys=2,
    deadline=45,
    part="registry",
)
async def offline_delivery(ctx: Context) -> str:
    agent = await launch_agent(ctx, ctx.identity())
    await agent.register(NAME)
    sender = await ctx.client("sender")
    talk = await sender.converse()

    async def mailbox_once(what: str, good: Callable[[Json], bool]) -> Json:
        return await ctx.eventually(what, lambda: mailbox.inspect(sender.link, agent.id), good)

    before = await mailbox_once("the mailbox", lambda it: "config" in it)
    expect_sound(ctx, before)
    await agent.close()
    mail = sender.build_request(agent.id, "echo", {"n": 1})
    await talk.send(mail)
    held = await mailbox_once("the mail to be stored", lambda it: newest(it) > newest(before))
    stored = newest(held) - newest(before)
    ctx.expect("the mailbox holds the request", stored > 0, expected="1 new", seen=f"{stored} new")

    agent = await agent.relaunch()
    await agent.register(NAME)
    await expect_echoed(ctx, talk, mail, "the held request is answered on its return")
    await expect_acknowledged(ctx, sender.link, agent.id, newest(held))
    live = sender.build_request(agent.id, "echo", {"n": 2})
    await expect_echo(ctx, talk, live, "a live request is answered")
    await agent.until_quiet(live)
    expect_answers(ctx, agent, talk, mail, live)

    await agent.deregister()
    after = await mailbox_once("the mailbox to go", lambda it: "error" in it)
    gone = jetstream.error_code(after) == jetstream.STREAM_NOT_FOUND
    seen = after.get("error", "it is still there")
    ctx.expect("deregistering removes the mailbox", gone, expected="stream not found", seen=seen)
    agent.holdings["registration"].settle()
    return "a request waited in the mailbox, ran once on the agent's return and was answered"


def newest(info: Json) -> int:
    return whole(dig(info, "state", "last_seq"))


def whole(number: object) -> int:
    return number if isinstance(number, int) else 0


def expect_sound(ctx: Context, info: Json) -> None:
    seen = info.get("error", "a mailbox")
    ctx.expect("registering creates a mailbox", "config" in info, expected="a mailbox", seen=seen)
    bounds = {name: dig(info, "config", name) for name in DEFAULT_BOUNDS}
    bounded = all(isinstance(it, int | float) and it > 0 for it in bounds.values())
    ctx.expect("it is bounded by age and size", bounded, expected=DEFAULT_BOUNDS, seen=bounds)
    if bounds != DEFAULT_BOUNDS:
        ctx.remark("its bounds are the deployment's own, not 7 days and 25 MB")
    ctx.expect_equal("when full it drops the oldest", dig(info, "config", "discard"), "old")
    ctx.expect_equal("it never answers a sender (`no_ack`)", dig(info, "config", "no_ack"), True)


async def expect_acknowledged(ctx: Context, link: Link, agent: str, sequence: int) -> None:
    """Mail that is not acknowledged would run again at the agent's next start."""
    consumer = f"{subjects.mailbox_stream(agent)}.{subjects.mailbox_consumer(agent)}"

    async def acknowledged() -> object:
        info = await jetstream.call(link, f"CONSUMER.INFO.{consumer}")
        return info.get("error") or whole(dig(info, "ack_floor", "stream_seq")) >= sequence

    seen = await ctx.eventually("the acknowledgement", acknowledged, lambda it: it is True)
    ctx.expect_equal("the agent acknowledges its mail", seen, True, part="agent")


def expect_answers(
    ctx: Context, agent: AgentUnderTest, talk: Conversation, mail: Json, live: Json
) -> None:
    def places(request: Json) -> list[str]:
        return sorted({"inbox" if it.at_inbox else "reply subject" for it in talk.heard(request)})

    runs = [agent.runs(mail), agent.runs(live)]
    ctx.expect_equal("each request ran once", runs, [1, 1], part="agent")
    accepts = sum(envelope.is_accept(it.envelope) for it in talk.heard(mail))
    ctx.expect_equal("mail draws no accept signal", accepts, 0, part="agent")
    wanted = [["inbox"], ["inbox" if ctx.dialect.answers_at_inbox else "reply subject"]]
    requirement = "the late and the live answer each go to their place"
    ctx.expect_equal(requirement, [places(mail), places(live)], wanted, part="agent")
