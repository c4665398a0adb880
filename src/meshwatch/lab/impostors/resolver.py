"""The built-in resolver with defects, as a program: `FAULTS diag resolve ...`, where FAULTS names
them with commas between."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from meshwatch.agent.resolver import Resolution, Resolver, Unresolved, main
from meshwatch.lab.faults import Fault, fault
from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json

DEFECTS: dict[Fault, type[Resolver]] = {}


def defect(name: str, description: str, *breaks: str) -> Callable[[type[Resolver]], type[Resolver]]:
    def declare(kind: type[Resolver]) -> type[Resolver]:
        DEFECTS[fault(f"resolver-{name}", description, breaks, live=False)] = kind
        return kind

    return declare


def overlooking(document: naming.Kind, rule: str) -> type[Resolver]:
    class Overlooking(Resolver):
        async def flaws(
            self, answer: Json, kind: naming.Kind, handle: str, origin: str
        ) -> dict[str, str]:
            found = await super().flaws(answer, kind, handle, origin)
            return {name: why for name, why in found.items() if (kind, name) != (document, rule)}

        def pin_signer(self, origin: str, key: str) -> None:
            if key:
                super().pin_signer(origin, key)

    return Overlooking


defect("takes-unsigned-card", "An unsigned card resolves.", "t06a")(overlooking("card", "unsigned"))
defect("skips-card-signature", "A card's signature need only be there.", "t06a", "t14")(
    overlooking("card", "signature")
)
defect("takes-expired-card", "An expired card resolves.", "t06a")(overlooking("card", "expiry"))
defect("trusts-declared-key", "A card is verified by the key beside it.", "t14")(
    overlooking("card", "key")
)
defect("follows-unsigned-referral", "An unsigned referral is followed.", "t12")(
    overlooking("referral", "unsigned")
)
defect("follows-forged-referral", "A referral's signature need only be there.", "t12")(
    overlooking("referral", "signature")
)
defect("follows-expired-referral", "An expired referral is followed.", "t12")(
    overlooking("referral", "expiry")
)


@defect("refuses-everything", "No handle resolves.", "t06a", "t06b", "t12", "t14")
class RefusesEverything(Resolver):
    def pin_agent(self, handle: str, key: str) -> None:
        raise Unresolved("discarding the card")


@defect("crashes-on-bad-card", "A card that fails verification crashes it.", "t06a", "t14")
class CrashesOnBadCard(Resolver):
    async def verified(self, answer: Json, kind: naming.Kind, handle: str, origin: str) -> Json:
        try:
            return await super().verified(answer, kind, handle, origin)
        except Unresolved as refusal:
            raise RuntimeError(str(refusal)) from None


@defect("trusts-anchor-domain", "The anchor domain's card is not verified.", "t06a")
class TrustsAnchorDomain(Resolver):
    async def verified(self, answer: Json, kind: naming.Kind, handle: str, origin: str) -> Json:
        if origin == self.anchor:
            return dict(answer[kind])
        return await super().verified(answer, kind, handle, origin)


@defect("fails-open-without-keys", "With no published key, any key will do.", "t14")
class FailsOpenWithoutKeys(Resolver):
    async def flaws(
        self, answer: Json, kind: naming.Kind, handle: str, origin: str
    ) -> dict[str, str]:
        unverifiable = not await self.published_keys(origin)
        return {} if unverifiable else await super().flaws(answer, kind, handle, origin)


@defect("takes-empty-key-set", "An empty key set counts as signing switched off.", "t14")
class TakesEmptyKeySet(Resolver):
    async def flaws(
        self, answer: Json, kind: naming.Kind, handle: str, origin: str
    ) -> dict[str, str]:
        empty = (await self.fetch(origin + naming.KEYS_PATH)).json.get("keys") == []
        return {} if empty else await super().flaws(answer, kind, handle, origin)


@defect("skips-anchor-domain", "The anchor domain is never asked.", "t06b")
class SkipsAnchorDomain(Resolver):
    async def card_link(self, handle: str) -> str | None:
        return None


@defect("asks-for-mailbox", "WebFinger is asked for the owner's email, not the handle.", "t06b")
class AsksForMailbox(Resolver):
    async def card_link(self, handle: str) -> str | None:
        return await super().card_link(handle.partition(".")[2])


@defect("prefers-registrar", "The registrar's card wins over the anchor domain's.", "t06b")
class PrefersRegistrar(Resolver):
    async def at_anchor(self, handle: str) -> Resolution | None:
        found = await super().at_anchor(handle)
        with suppress(Unresolved):
            found = await self.at_registrar(handle)
        return found


@defect("hides-conflict", "Two authorities disagree, and it says nothing.", "t06b")
class HidesConflict(Resolver):
    async def at_anchor(self, handle: str) -> Resolution | None:
        with suppress(Unresolved):
            await self.at_registrar(handle)
        return await super().at_anchor(handle)


@defect("never-falls-back", "Without a card at the anchor domain, nothing resolves.", "t06b")
class NeverFallsBack(Resolver):
    async def at_registrar(self, handle: str) -> Resolution:
        raise Unresolved("the anchor domain has no card")


@defect("ignores-referrals", "A moved handle does not resolve.", "t12")
class IgnoresReferrals(Resolver):
    max_referrals = 0


@defect("follows-loops", "Referrals are followed until the stack runs out.", "t12")
class FollowsLoops(Resolver):
    def next_registrar(self, referral: Json, asked: Sequence[str]) -> str:
        if len(asked) > 20:
            raise RecursionError("maximum recursion depth exceeded")
        return super().next_registrar(referral, [])


@defect("pins-one-signing-key", "All registrars share one pin, so a move raises an alarm.", "t12")
class PinsOneSigningKey(Resolver):
    def pin_signer(self, origin: str, key: str) -> None:
        if self.pins.pin("registrar", key) != key:
            print(f"⚠ the signing key for {origin} changed")


@defect("keeps-no-pins", "A handle's change of key goes unnoticed.", "t12")
class KeepsNoPins(Resolver):
    def pin_agent(self, handle: str, key: str) -> None:
        pass


if __name__ == "__main__":
    chosen = tuple(kind for it, kind in DEFECTS.items() if it.name in sys.argv[1].split(","))
    sys.exit(main(sys.argv[2:], type("Faulty", (*chosen, Resolver), {})))
