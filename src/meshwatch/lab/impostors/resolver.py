"""The built-in resolver with defects, as a program: `FAULTS diag resolve ...`, where FAULTS names
them with commas between."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from meshwatch.agent.resolver import Resolution, Resolver, Unresolved, main
from meshwatch.lab.impostors.defects import Defects
from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json
from meshwatch.spec import rules

DEFECTS = Defects("resolver")
defect = DEFECTS.declare


def overlooking(document: naming.Kind, flaw: str, description: str) -> type[Resolver]:
    class Overlooking(Resolver):
        __doc__ = description

        async def flaws(
            self, answer: Json, kind: naming.Kind, handle: str, origin: str
        ) -> dict[str, str]:
            found = await super().flaws(answer, kind, handle, origin)
            return {name: why for name, why in found.items() if (kind, name) != (document, flaw)}

        def pin_signer(self, origin: str, key: str) -> None:
            if key:
                super().pin_signer(origin, key)

    return Overlooking


defect("takes-unsigned-card", "t06a", rules=[rules.RESOLVER_VERIFIES_CARDS])(
    overlooking("card", "unsigned", "An unsigned card resolves.")
)
defect("skips-card-signature", "t06a", "t14", rules=[rules.RESOLVER_VERIFIES_CARDS])(
    overlooking("card", "signature", "A card's signature need only be there.")
)
defect("takes-expired-card", "t06a", rules=[rules.RESOLVER_DISCARDS_EXPIRED_CARDS])(
    overlooking("card", "expiry", "An expired card resolves.")
)
defect("trusts-declared-key", "t14", rules=[rules.RESOLVER_NEEDS_A_PUBLISHED_KEY])(
    overlooking("card", "key", "A card is verified by the key beside it.")
)
defect("follows-unsigned-referral", "t12", rules=[rules.RESOLVER_VERIFIES_REFERRALS])(
    overlooking("referral", "unsigned", "An unsigned referral is followed.")
)
defect("follows-forged-referral", "t12", rules=[rules.RESOLVER_VERIFIES_REFERRALS])(
    overlooking("referral", "signature", "A referral's signature need only be there.")
)
defect("follows-expired-referral", "t12", rules=[rules.RESOLVER_VERIFIES_REFERRALS])(
    overlooking("referral", "expiry", "An expired referral is followed.")
)


@defect(
    "refuses-everything",
    "t06a",
    "t06b",
    "t12",
    "t14",
    rules=[rules.RESOLVER_TAKES_SOUND_CARDS, rules.ANCHOR_DOMAIN_WINS],
)
class RefusesEverything(Resolver):
    """No handle resolves."""

    def pin_agent(self, handle: str, key: str) -> None:
        raise Unresolved("discarding the card")


@defect(
    "crashes-on-bad-card",
    "t06a",
    "t14",
    rules=[
        rules.RESOLVER_VERIFIES_CARDS,
        rules.RESOLVER_DISCARDS_EXPIRED_CARDS,
        rules.RESOLVER_NEEDS_A_PUBLISHED_KEY,
    ],
)
class CrashesOnBadCard(Resolver):
    """A card that fails verification crashes it."""

    async def verified(self, answer: Json, kind: naming.Kind, handle: str, origin: str) -> Json:
        try:
            return await super().verified(answer, kind, handle, origin)
        except Unresolved as refusal:
            raise RuntimeError(str(refusal)) from None


@defect(
    "trusts-anchor-domain",
    "t06a",
    rules=[rules.RESOLVER_VERIFIES_CARDS, rules.RESOLVER_DISCARDS_EXPIRED_CARDS],
)
class TrustsAnchorDomain(Resolver):
    """The anchor domain's card is not verified."""

    async def verified(self, answer: Json, kind: naming.Kind, handle: str, origin: str) -> Json:
        if origin == self.anchor:
            return dict(answer[kind])
        return await super().verified(answer, kind, handle, origin)


@defect("fails-open-without-keys", "t14", rules=[rules.RESOLVER_NEEDS_A_PUBLISHED_KEY])
class FailsOpenWithoutKeys(Resolver):
    """With no published key, any key will do."""

    async def flaws(
        self, answer: Json, kind: naming.Kind, handle: str, origin: str
    ) -> dict[str, str]:
        unverifiable = not await self.published_keys(origin)
        return {} if unverifiable else await super().flaws(answer, kind, handle, origin)


@defect("takes-empty-key-set", "t14", rules=[rules.RESOLVER_NEEDS_A_PUBLISHED_KEY])
class TakesEmptyKeySet(Resolver):
    """An empty key set counts as signing switched off."""

    async def flaws(
        self, answer: Json, kind: naming.Kind, handle: str, origin: str
    ) -> dict[str, str]:
        empty = (await self.fetch(origin + naming.KEYS_PATH)).json.get("keys") == []
        return {} if empty else await super().flaws(answer, kind, handle, origin)


@defect("skips-anchor-domain", "t06b", rules=[rules.RESOLVER_ASKS_THE_ANCHOR_DOMAIN])
class SkipsAnchorDomain(Resolver):
    """The anchor domain is never asked."""

    async def card_link(self, handle: str) -> str | None:
        return None


@defect("asks-for-mailbox", "t06b", rules=[rules.RESOLVER_ASKS_THE_ANCHOR_DOMAIN])
class AsksForMailbox(Resolver):
    """WebFinger is asked for the owner's email, not the handle."""

    async def card_link(self, handle: str) -> str | None:
        return await super().card_link(handle.partition(".")[2])


@defect("prefers-registrar", "t06b", rules=[rules.ANCHOR_DOMAIN_WINS])
class PrefersRegistrar(Resolver):
    """The registrar's card wins over the anchor domain's."""

    async def at_anchor(self, handle: str) -> Resolution | None:
        found = await super().at_anchor(handle)
        with suppress(Unresolved):
            found = await self.at_registrar(handle)
        return found


@defect("hides-conflict", "t06b", rules=[rules.RESOLVER_WARNS_OF_CONFLICTS])
class HidesConflict(Resolver):
    """Two authorities disagree, and it says nothing."""

    async def at_anchor(self, handle: str) -> Resolution | None:
        with suppress(Unresolved):
            await self.at_registrar(handle)
        return await super().at_anchor(handle)


@defect("never-falls-back", "t06b", rules=[rules.RESOLVER_TAKES_SOUND_CARDS])
class NeverFallsBack(Resolver):
    """Without a card at the anchor domain, nothing resolves."""

    async def at_registrar(self, handle: str) -> Resolution:
        raise Unresolved("the anchor domain has no card")


@defect("ignores-referrals", "t12", rules=[rules.RESOLVER_FOLLOWS_REFERRALS])
class IgnoresReferrals(Resolver):
    """A moved handle does not resolve."""

    max_referrals = 0


@defect("follows-loops", "t12", rules=[rules.RESOLVER_FOLLOWS_REFERRALS])
class FollowsLoops(Resolver):
    """Referrals are followed until the stack runs out."""

    def next_registrar(self, referral: Json, asked: Sequence[str]) -> str:
        if len(asked) > 20:
            raise RecursionError("maximum recursion depth exceeded")
        return super().next_registrar(referral, [])


@defect("pins-one-signing-key", "t12", rules=[rules.A_MOVE_RAISES_NO_ALARM])
class PinsOneSigningKey(Resolver):
    """All registrars share one pin, so a move raises an alarm."""

    def pin_signer(self, origin: str, key: str) -> None:
        if self.pins.pin("registrar", key) != key:
            print(f"⚠ the signing key for {origin} changed")


@defect("keeps-no-pins", "t12", rules=[rules.A_NEW_KEY_RAISES_AN_ALARM])
class KeepsNoPins(Resolver):
    """A handle's change of key goes unnoticed."""

    def pin_agent(self, handle: str, key: str) -> None:
        pass


@defect("takes-a-new-signing-key", "t14b", rules=[rules.RESOLVER_KEEPS_ITS_SIGNER_PIN])
class TakesANewSigningKey(Resolver):
    """A registrar's change of signing key earns only a warning."""

    def pin_signer(self, origin: str, key: str) -> None:
        if self.pins.pin(origin, key) != key:
            print(f"⚠ the signing key for {origin} changed")


@defect("follows-renames", "t14b", rules=[rules.RESOLVER_DOES_NOT_FOLLOW_RENAMES])
class FollowsRenames(Resolver):
    """A renamed handle resolves as its new one, without a word."""

    async def at_registrar(self, handle: str) -> Resolution:
        answer = await self.fetch(naming.resolve_url(self.registrar, handle))
        return await super().at_registrar(answer.json.get("moved_to", handle))


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:], DEFECTS.applied_to(Resolver, sys.argv[1].split(","))))
