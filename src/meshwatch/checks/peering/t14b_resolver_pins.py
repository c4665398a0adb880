"""A resolver refuses a registrar that has replaced its signing key, however often it is asked, and
still takes the old key afterwards. It does not silently follow a handle that was renamed.

The new key is the only one that the registrar publishes, so this is no rotation with an overlap.
"""

from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.checks.peering.authorities import NamingAuthority, long_ago, new_handle
from meshwatch.checks.peering.resolvers import ResolverUnderTest
from meshwatch.model.status import UnderTest
from meshwatch.protocol.instants import instant
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.spec import rules


@check(
    "t14b",
    "A resolver follows no change unasked",
    sections=["naming 5.3", "naming 5.8"],
    under_test=UnderTest.RESOLVER,
    driven=True,
    deadline=120,
)
async def resolver_pins(ctx: Context) -> str:
    registrar, domain = await NamingAuthority.start(ctx), await NamingAuthority.start(ctx)
    resolver, agent = ResolverUnderTest(ctx, domain), KeyPair.generate().public

    def issue_under(key: KeyPair) -> str:
        """A new handle each time, so that no cache can answer."""
        registrar.key, registrar.published, handle = key, [key.public], new_handle(ctx)
        registrar.answers[handle] = registrar.card(handle, agent)
        return handle

    pinned, usurper = registrar.key, KeyPair.generate(KeyKind.ACCOUNT)
    renamed, former = issue_under(pinned), new_handle(ctx)
    control = await resolver.expect_key("at first sight", renamed, registrar.url, agent)

    rule = rules.RESOLVER_DOES_NOT_FOLLOW_RENAMES
    notice = {"moved_to": renamed, "stopped_at": instant(long_ago())}
    registrar.answers[former] = {"ok": False, "error": "not found"} | notice
    with ctx.apart():
        verdict = await resolver.resolve(rule, former, registrar.url)
        told = not verdict.resolved or verdict.warned
        ctx.expect(rule, told, expected="a refusal or a warning", seen=str(verdict))

    rule = rules.RESOLVER_KEEPS_ITS_SIGNER_PIN
    for about in ("a new signing key", "the same key again"):
        handle = issue_under(usurper)
        await resolver.expect_refusal(rule, about, handle, registrar.url, registrar, control)
    await resolver.expect_key("the pinned key", issue_under(pinned), registrar.url, agent, rule)
    return "it refused a new signing key, kept its pin, and did not follow a rename"
