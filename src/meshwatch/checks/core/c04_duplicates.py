"""A request that reaches an agent several times runs its handler once, and the repeats draw no
answer. A new envelope with the same input runs, as does another sender's with the same id.

Upstream repeats the request without a reply subject, so an agent that ignores such messages passes
with no memory at all; here every repeat is sent exactly as the original was. Upstream also never
tries the `(from, id)` pair of §22.2. `Nats-Msg-Id` (§18.8) deduplicates only what JetStream stores,
not a live inbox, so it is not asserted.
"""

from meshwatch.checks import needs
from meshwatch.checks.agents import expect_echo, launch_agent
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.model.result import UnderTest
from meshwatch.protocol import envelope

REPEATS = 3


@check(
    "c04",
    "A repeated request runs once",
    sections=["5.5", "18.8"],
    under_test=UnderTest.AGENT,
    needs=needs.MESH,
    footprint=Footprint.METERED,
    every=120,
    costs={Quota.SERVICE: 5},
    keys=3,
)
async def duplicates(ctx: Context) -> str:
    agent = await launch_agent(ctx, ctx.identity())
    await agent.register("c04-target")
    sender, other = await ctx.client("sender"), await ctx.client("other sender")
    talk, other_talk = await sender.converse(), await other.converse()

    original = sender.build_request(agent.id, "echo", {"n": 1})
    await expect_echo(ctx, talk, original, "the first copy is answered")
    for _ in range(REPEATS):
        await talk.send(original)
    fresh = sender.build_request(agent.id, "echo", {"n": 1})
    await expect_echo(ctx, talk, fresh, "a new envelope with the same input is answered")
    namesake = other.build_request(agent.id, "echo", {"n": 2}, id=original["id"])
    await expect_echo(ctx, other_talk, namesake, "another sender's use of the same id is answered")

    await agent.until_quiet(namesake)
    runs = [agent.runs(request) for request in (original, fresh, namesake)]
    ctx.expect_equal("each of the three envelopes ran once", runs, [1, 1, 1])
    answers = [it for it in talk.heard(original) if not envelope.is_accept(it.envelope)]
    ctx.expect_equal("the repeats draw no further answer", len(answers), 1)
    return f"a request sent {REPEATS + 1} times ran once, and its look-alikes ran"
