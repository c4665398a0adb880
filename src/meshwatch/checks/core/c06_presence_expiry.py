"""Discovery shows the status that a node's heartbeat gives. A heartbeat keeps the node online for
most of the timeout (60 s), past the time when the one before it runs out. When the heartbeats
stop, the node goes offline within twice the timeout and leaves the `online` filter, while its
agent stays registered with the same manifest.

Upstream passes a mesh that discards every heartbeat, since registering marks a node online, and
one that expires nodes far too early. Its filter has no control, and an error from the filter
counts as a pass. Its agent is public; this one is unlisted. An early expiry is judged by measured
times: if this machine is too slow to ask in time, the check gives no verdict. A run takes about a
minute and a half.
"""

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.heartbeats import Pulse
from meshwatch.checks.listings import Directory
from meshwatch.model.result import UnderTest
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire.errors import Throttled

# Times are fractions of the timeout. The first two add up to more than one.
_SECOND_BEAT = 0.45
_STILL_ONLINE = 0.6
_EXPIRY_LOOKS = (0.45, 0.75, 1.4)
_ROUNDS = 3
_LOOKS = 4


@check(
    "c06",
    "Presence expires, manifests stay",
    sections=["8.4", "9.5", "9.6"],
    under_test=UnderTest.SERVICE,
    part="presence",
    needs=[*needs.MESH, needs.part("presence")],
    footprint=Footprint.METERED,
    every=600,
    costs={Quota.SERVICE: _LOOKS + 2 * _ROUNDS + len(_EXPIRY_LOOKS) + 4},
    keys=1,
    deadline=300,
    leaves="one presence entry, reused by every run",
)
async def presence_expiry(ctx: Context) -> str:
    agent = await ctx.client("agent")
    pulse, directory = Pulse(ctx, agent.link), Directory(ctx.node(), [agent])
    await ctx.register(agent, "c06-presence")

    async def while_busy() -> Json | None:
        await pulse.beat_if_due("busy")
        return (await directory.find()).get(agent.id)

    live = await ctx.eventually(
        "the heartbeat to count", while_busy, lambda it: status(it) == "busy", looks=_LOOKS
    )
    ctx.expect_equal("discovery finds the agent", live is not None, True, part="registry")
    ctx.expect_equal("it has the status that its node's heartbeat gave", status(live), "busy")

    await expect_kept_online(ctx, pulse, directory, agent.id)

    confirmed = pulse.now()
    for wait in _EXPIRY_LOOKS:
        await ctx.pause_until(confirmed + wait * pulse.timeout, "the silent node to expire")
        with ctx.tap.look() as asked:
            silent = (await directory.find()).get(agent.id)
        if status(silent) != "online":
            break
        ctx.tap.set_aside(asked)
    kept = "gone" if silent is None else "kept" if manifest(silent) == manifest(live) else "changed"
    ctx.expect_equal("a silent node's agent keeps its manifest", kept, "kept", part="registry")
    ctx.expect_equal("the silent node goes offline", status(silent), "offline")
    seen = "listed" if agent.id in await directory.find(availability="online") else "left out"
    ctx.expect_equal("the `online` filter leaves its agent out", seen, "left out", part="registry")
    return "heartbeats kept the node online; without them it went offline and its manifest stayed"


async def expect_kept_online(ctx: Context, pulse: Pulse, directory: Directory, agent: str) -> None:
    for _ in range(_ROUNDS):
        await pulse.beat_if_due("busy")
        await ctx.grace(_SECOND_BEAT * pulse.timeout, "the time for the next heartbeat")
        with ctx.tap.look() as asked:
            await pulse.beat("online")
            await ctx.grace(_STILL_ONLINE * pulse.timeout, "most of the timeout to pass")
            seen = status((await directory.find()).get(agent))
            listed = agent in await directory.find(availability="online")
        # Past the timeout, offline is the right answer and says nothing.
        if (seen == "online" and listed) or pulse.now() - pulse.sent < pulse.timeout:
            after = f"{_STILL_ONLINE * pulse.timeout:g} s after a heartbeat"
            ctx.expect_equal(f"the node is online {after}", seen, "online")
            ctx.expect_equal("control: the `online` filter finds it", listed, True, part="registry")
            return
        ctx.tap.set_aside(asked)
    raise Throttled("this machine was too slow to ask within the presence timeout")


def status(listing: Json | None) -> object:
    return dig(listing, "availability")


def manifest(listing: Json | None) -> Json:
    return {name: value for name, value in (listing or {}).items() if name != "availability"}
