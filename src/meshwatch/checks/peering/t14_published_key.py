"""The resolver accepts a card only under a key that its registrar publishes. It refuses a card
signed by another key, one that names the published key without its signature, and a sound card
whose registrar publishes an empty key set or none.

Upstream takes a crash or a timeout for a refusal, and tries neither the wrong signature nor the
empty set. Each case has a resolver with no pins, so that a pin cannot do the key set's work.
"""

from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.checks.peering.authorities import (
    NamingAuthority,
    forged,
    new_handle,
    signed_by_stranger,
)
from meshwatch.checks.peering.resolvers import ResolverUnderTest
from meshwatch.model.status import UnderTest
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules


@check(
    "t14",
    "A card's key must be published",
    sections=["naming 5.3"],
    under_test=UnderTest.RESOLVER,
    driven=True,
    deadline=90,
)
async def published_key(ctx: Context) -> str:
    registrar, domain = await NamingAuthority.start(ctx), await NamingAuthority.start(ctx)
    handle, agent = new_handle(ctx), KeyPair.generate().public
    sound, listed = registrar.card(handle, agent), [registrar.key.public]

    registrar.answers[handle] = sound
    resolver = ResolverUnderTest(ctx, domain)
    control = await resolver.expect_key("under the published key", handle, registrar.url, agent)

    unpublished, unsigned = rules.RESOLVER_NEEDS_A_PUBLISHED_KEY, rules.RESOLVER_VERIFIES_CARDS
    for rule, what, answer, published in (
        (unpublished, "another key", signed_by_stranger(sound, "card"), listed),
        (unsigned, "the published key without its signature", forged(sound, "card"), listed),
        (unpublished, "no key set", sound, None),
        (unpublished, "an empty key set", sound, []),
    ):
        registrar.answers[handle], registrar.published = answer, published
        registrar.served.clear()
        await ResolverUnderTest(ctx, domain).expect_refusal(
            rule, what, handle, registrar.url, registrar, control
        )
    return "only the card signed by the published key resolved"
