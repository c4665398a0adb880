"""Agents that declare `service` and `interactive` are discovered with those values, and one that
declares nothing with no such member. A style that the specification does not know never comes back
as `service`, which tells callers that they disturb nobody.

Upstream lists its agents publicly; these stay unlisted. Upstream also filters the list itself,
which tests nothing, so here the registry is asked. Section 8.3a lets callers filter on the style,
but 9.3 lists no such filter and the real registry ignores it. A registry may therefore ignore the
filter, refuse it or apply it, but not apply it wrongly. Likewise it may refuse, drop or keep an
unknown style; the real one keeps it.
"""

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.listings import Directory
from meshwatch.model.result import UnderTest
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import dig
from meshwatch.protocol.manifest import manifest

_STYLES = ("service", "interactive", "undeclared")


@check(
    "c14",
    "Interaction style is discoverable",
    sections=["8.2", "8.3a", "9.3"],
    under_test=UnderTest.SERVICE,
    part="registry",
    needs=needs.MESH,
    footprint=Footprint.METERED,
    every=300,
    costs={Quota.SERVICE: 17},
    keys=3,
    leaves="one presence entry, reused by every run",
)
async def interaction_style(ctx: Context) -> str:
    link = await ctx.connect("agents")
    agents = {style: Client(link, ctx.identity(), ctx.dialect) for style in _STYLES}
    directory = Directory(ctx.node(), list(agents.values()))
    for style, agent in agents.items():
        declared = {} if style == "undeclared" else {"interaction": style}
        await ctx.register(agent, f"c14-{style}", None, **declared)

    found = await ctx.eventually(
        "discovery to find the agents", directory.find, lambda it: len(it) == 3, looks=4
    )
    ctx.expect_equal("discovery finds all three agents", len(found), 3)
    for style, agent in agents.items():
        listing = found[agent.id]
        seen = {name: listing[name] for name in listing.keys() & {"interaction"}}
        declared = {} if style == "undeclared" else {"interaction": style}
        ctx.expect_equal(f"the {style} agent's style comes back as declared", seen, declared)

    await expect_filter_is_not_wrong(ctx, directory, agents)
    await expect_unknown_is_no_service(ctx, directory, agents["undeclared"])
    return "both styles came back as declared, and none was invented"


async def expect_filter_is_not_wrong(
    ctx: Context, directory: Directory, agents: dict[str, Client]
) -> None:
    answer = await directory.ask(interaction="service")
    if error_code(answer) == "INVALID_QUERY":
        ctx.remark("the registry refuses a filter on the style, so callers filter for themselves")
        return
    found = directory.listed_in(answer)
    seen = tuple(style for style, agent in agents.items() if agent.id in found)
    ctx.expect(
        "a filter for services is applied rightly or not at all",
        seen in (("service",), _STYLES),
        expected="the service alone, or all three",
        seen=", ".join(seen) or "nobody",
    )


async def expect_unknown_is_no_service(ctx: Context, directory: Directory, agent: Client) -> None:
    odd = manifest(agent.id, ctx.node(), "c14-unknown", ctx.dialect, interaction="unheard-of")
    answer = await agent.register(odd)
    if error_code(answer) == "INVALID_MANIFEST":
        seen = "refused"
    else:
        ctx.expect_registered("c14-unknown", answer)
        seen = dig(await directory.find(), agent.id, "interaction") or "dropped"
    ctx.expect(
        "an unknown style does not become `service`",
        seen != "service",
        expected="refused, dropped or kept",
        seen=seen,
    )
