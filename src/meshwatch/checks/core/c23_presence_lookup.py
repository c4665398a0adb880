"""A node that nobody has heard of reads `offline` with no `last_seen`. A node's own signed
heartbeat makes it `online`, with the time in `last_seen`. No other heartbeat counts for a node:
not one signed by another key, one with a bad signature, or one that only names it in the payload.

Upstream tries the first forgery alone, and waits where this check sends a marker. It leaves a new
presence entry at each run; this check reuses one. It holds `last_seen` against the local clock;
here it is held against the answer's own time, so that a skewed clock is not blamed on the mesh.
The 0.2 specification has this lookup too, so the check runs there, though servers of that time
did not answer it.
"""

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.heartbeats import Pulse
from meshwatch.model.result import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer

_UNKNOWN = {"status": "offline", "last_seen": None}
_SLACK_SECONDS = 5
_LOOKS = 5


@check(
    "c23",
    "Presence needs a signed heartbeat",
    sections=["9.6", "10.10"],
    under_test=UnderTest.SERVICE,
    part="presence",
    needs=[*needs.MESH, needs.part("presence")],
    footprint=Footprint.METERED,
    every=120,
    costs={Quota.SERVICE: _LOOKS + 3},
    leaves="one presence entry, reused by every run",
)
async def presence_lookup(ctx: Context) -> str:
    asker = await ctx.client("asker", KeyPair.generate())
    pulse, victim = Pulse(ctx, asker.link), KeyPair.generate()
    unknown = presence_in(await look_up(asker, victim.public))
    ctx.expect_equal("a node that nobody has heard of is offline", unknown, _UNKNOWN)
    # The poll's first look, which shows whatever an earlier run left.
    with ctx.tap.look() as asked:
        before = presence_in(await look_up(asker, pulse.node.id))
    ctx.tap.set_aside(asked)

    async def look() -> Json:
        await pulse.beat_if_due("online")
        return await look_up(asker, pulse.node.id)

    def has_beaten(answer: Json) -> bool:
        now = presence_in(answer)
        return now["status"] == "online" and now["last_seen"] != before["last_seen"]

    began = pulse.now()
    forgeries = await forge_heartbeats(asker, pulse.node, Client(asker.link, victim, ctx.dialect))
    answer = await ctx.eventually("the heartbeat to count", look, has_beaten, looks=_LOOKS)
    ctx.expect(
        "a node's own heartbeat makes it online",
        has_beaten(answer),
        expected="online, and newly seen",
        seen=presence_in(answer),
    )
    expect_recent(ctx, answer, pulse.now() - began)

    after = presence_in(await look_up(asker, victim.public))
    ctx.expect(
        "no forged heartbeat counts",
        after == _UNKNOWN,
        expected="still unknown",
        seen="still unknown" if after == _UNKNOWN else forgeries.get(str(after["status"]), after),
        forbidden=True,
    )
    return "a node's own heartbeat made it online, and three forged ones did nothing"


async def look_up(asker: Client, node: str) -> Json:
    answer = await asker.call(subjects.PRESENCE_GET, {"node": node})
    if "error" in answer:
        raise BadAnswer(f"a presence lookup was refused: {brief(answer['error'])}", "presence")
    return answer


def presence_in(answer: Json) -> dict[str, object]:
    return {name: dig(answer, "payload", name) for name in _UNKNOWN}


async def forge_heartbeats(stranger: Client, neighbour: Client, victim: Client) -> dict[str, str]:
    """Each claims another status. Gives what each status would show to have counted."""

    def beat(signer: Client, availability: str) -> Json:
        return signer.build("emit", {"node": victim.id, "availability": availability})

    subject = subjects.heartbeat(victim.id)
    await stranger.publish(subject, beat(stranger, "online"))
    await stranger.publish(subject, beat(stranger, "degraded") | {"from": victim.id})
    await stranger.publish(subjects.heartbeat(neighbour.id), beat(neighbour, "busy"))
    return {
        "online": "one signed by another key counted",
        "degraded": "one with a bad signature counted",
        "busy": "one that names the node only in its payload counted",
    }


def expect_recent(ctx: Context, answer: Json, seconds_ago: float) -> None:
    last_seen, answered = presence_in(answer)["last_seen"], parse_instant(answer["ts"])
    recent = (
        isinstance(last_seen, int | float)
        and answered is not None
        and -_SLACK_SECONDS <= answered - last_seen / 1000 <= seconds_ago + _SLACK_SECONDS
    )
    ctx.expect(
        "`last_seen` is the heartbeat's time",
        recent,
        expected=f"epoch milliseconds, shortly before {answer['ts']}",
        seen=last_seen,
    )
