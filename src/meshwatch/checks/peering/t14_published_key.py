"""The resolver accepts a card only under a key that its registrar publishes. It refuses a card
signed by another key, one that names the published key without its signature, and a sound card
whose registrar publishes an empty key set or none.

Upstream takes a crash or a timeout for a refusal, and tries neither the wrong signature nor the
empty set. Each case has a resolver with no pins, so that a pin cannot do the key set's work.
"""

from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.checks.peering.authorities import Authority, forged, new_handle, signed_by_stranger
from meshwatch.checks.peering.resolvers import ResolverUnderTest
from meshwatch.model.result import UnderTest
from meshwatch.protocol.keys import KeyPair


@check(
    "t14",
    "A card's key must be published",
    sections=["naming 5.3"],
    under_test=UnderTest.RESOLVER,
    deadline=90,
)
async def published_key(ctx: Context) -> str:
    registrar, domain = await Authority.start(ctx), await Authority.start(ctx)
    handle, agent = new_handle(ctx), KeyPair.generate().public
    sound, listed = registrar.card(handle, agent), [registrar.key.public]

    registrar.answers[handle] = sound
    control = "control: a card signed by the published key resolves"
    await ResolverUnderTest(ctx, domain).expect_key(control, handle, registrar.url, agent)

    for what, answer, published in (
        ("signed by a key that is not published", signed_by_stranger(sound, "card"), listed),
        ("that names the published key without its signature", forged(sound, "card"), listed),
        ("from a registrar with no key set", sound, None),
        ("from a registrar whose key set is empty", sound, []),
    ):
        registrar.answers[handle], registrar.published = answer, published
        registrar.served.clear()
        await ResolverUnderTest(ctx, domain).expect_refusal(
            f"a card {what} is discarded", handle, registrar.url, registrar
        )
    return "only the card signed by the published key resolved"
