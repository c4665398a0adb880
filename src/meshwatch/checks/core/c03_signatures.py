"""The registry refuses a registration with a forged vouch and one altered after signing, and takes
the same manifest when it is genuine. The agent runs no handler for a request that is unsigned,
altered, signed by another key or, from wire 0.3 on, signed without the tag, and it still answers
afterwards.

Upstream counts a dead registry as refusing, forges a manifest that is invalid for other reasons
too, and lets an agent pass that the forgeries crashed. Here the registry must answer with a
refusal, and a genuine request follows the forgeries as a marker.

Ruling: §5.3 names `IDENTITY_MISMATCH`, but the SDKs drop a bad envelope without a word, as §22.7
advises, so an agent may do either. The real registry answers a bad vouch with `UNAUTHORIZED`.
"""

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.agents import AgentUnderTest, expect_echo, launch_agent
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.holdings import registration
from meshwatch.model.result import UnderTest
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.protocol.signing import NO_TAG, VOUCH_TAG, sign_document

NAME = "c03-target"
BAD_ENVELOPE = ("IDENTITY_MISMATCH", "INVALID_ENVELOPE")
BAD_VOUCH = ("UNAUTHORIZED", "IDENTITY_MISMATCH", "INVALID_MANIFEST")


@check(
    "c03",
    "Forged envelopes are refused",
    sections=["4.4", "4.5", "5.3"],
    under_test=UnderTest.SERVICE,
    needs=needs.MESH,
    footprint=Footprint.METERED,
    every=60,
    costs={Quota.SERVICE: 9},
    keys=2,
    part="registry",
)
async def signatures(ctx: Context) -> str:
    key = ctx.identity()
    sender = await ctx.client("sender")
    entry = ctx.hold(registration, key)
    await try_registry(ctx, Client(sender.link, key, ctx.dialect))
    agent = await launch_agent(ctx, key)
    agent.holdings[registration.kind] = entry
    await agent.register(NAME)
    tried = await try_agent(ctx, agent, sender)
    return f"the registry refused 2 forgeries and the agent {tried}; genuine ones got through"


async def try_registry(ctx: Context, client: Client) -> None:
    genuine = manifest(client.id, ctx.node(), NAME, ctx.dialect)
    vouch = sign_document(genuine["node"]["attestation"], KeyPair.generate(), VOUCH_TAG)
    answer = await client.register(genuine | {"node": genuine["node"] | {"attestation": vouch}})
    expect_refusal(ctx, "a vouch that its node did not sign", answer, BAD_VOUCH)
    altered = client.build("register", genuine | {"name": "c03-before"}) | {"payload": genuine}
    answer = await client.exchange(subjects.REGISTER, altered)
    expect_refusal(ctx, "a registration altered after signing", answer, BAD_ENVELOPE)
    ctx.expect_registered("the same manifest, genuine", await client.register(genuine))


def expect_refusal(ctx: Context, what: str, answer: Json, codes: tuple[str, ...]) -> None:
    ctx.expect(
        f"the registry refuses {what}",
        envelope.error_code(answer) in codes,
        expected=codes[0],
        seen=envelope.error_code(answer) or dig(answer, "payload", "status"),
        forbidden="error" not in answer,
        part="registry",
    )


async def try_agent(ctx: Context, agent: AgentUnderTest, sender: Client) -> int:
    def request(number: int) -> Json:
        return sender.build_request(agent.id, "echo", {"n": number})

    forgeries = {
        "an unsigned request": {name: it for name, it in request(2).items() if name != "sig"},
        "a request altered after signing": request(3) | {"payload": request(-3)["payload"]},
        "a request signed by another key": envelope.sign(request(4), KeyPair.generate()),
    }
    if not ctx.dialect.tolerates_untagged:
        forgeries["an untagged signature"] = sign_document(request(5), sender.key, NO_TAG)

    talk = await sender.converse()
    control, marker = request(1), request(6)
    await expect_echo(ctx, talk, control, "control: a genuine request is answered")
    for forgery in forgeries.values():
        await talk.send(forgery)
    await expect_echo(ctx, talk, marker, "it still answers after the forgeries")
    await agent.until_quiet(marker)
    for what, forgery in forgeries.items():
        codes = [envelope.error_code(it.envelope) for it in talk.heard(forgery)]
        taken = agent.runs(forgery) > 0 or None in codes
        ctx.expect(
            f"the agent refuses {what}",
            not taken and all(code in BAD_ENVELOPE for code in codes),
            expected=f"silence or {BAD_ENVELOPE[0]}",
            seen="it was taken" if taken else codes or "silence",
            forbidden=taken,
            part="agent",
        )
    return len(forgeries)
