"""The resolver discards a card that is unsigned, wrongly signed or expired, whether a registrar or
the anchor domain serves it, and resolves a sound card from each.

Upstream tries only the unsigned card and has no control, so a resolver that refuses everything
passes there. Here a refusal counts only if the resolver fetched the card, and a crash or a timeout
is never one. Upstream also counts calls in the reference resolver's source, which says nothing of
any other resolver and is left out.

Ruling: naming §5.3 requires an expired card to be rejected, and naming §11 says that the reference
resolver does not do so yet. The specification stands.
"""

from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.checks.peering.authorities import NamingAuthority, forged, long_ago, new_handle
from meshwatch.checks.peering.resolvers import ResolverUnderTest
from meshwatch.model.status import UnderTest
from meshwatch.protocol import naming
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules


@check(
    "t06a",
    "Unsigned cards are discarded",
    sections=["naming 5.3"],
    under_test=UnderTest.RESOLVER,
    driven=True,
    deadline=90,
)
async def unsigned_cards(ctx: Context) -> str:
    registrar, domain = await NamingAuthority.start(ctx), await NamingAuthority.start(ctx)
    sources = {"the registrar": registrar, "the anchor domain": domain}
    resolver = ResolverUnderTest(ctx, domain)
    agent = KeyPair.generate().public

    for who, source in sources.items():
        sound, unsigned, miswritten, expired = (new_handle(ctx) for _ in range(4))
        source.answers |= {
            sound: source.card(sound, agent),
            unsigned: naming.without_signature(source.card(unsigned, agent)),
            miswritten: forged(source.card(miswritten, agent), "card"),
            expired: source.card(expired, agent, long_ago()),
        }
        control = await resolver.expect_key(f"from {who}", sound, registrar.url, agent)
        for rule, what, handle in (
            (rules.RESOLVER_VERIFIES_CARDS, "an unsigned", unsigned),
            (rules.RESOLVER_VERIFIES_CARDS, "a wrongly signed", miswritten),
            (rules.RESOLVER_DISCARDS_EXPIRED_CARDS, "an expired", expired),
        ):
            about = f"{what} card from {who}"
            await resolver.expect_refusal(rule, about, handle, registrar.url, source, control)
    return "unsigned, wrongly signed and expired cards were discarded, and sound ones resolved"
