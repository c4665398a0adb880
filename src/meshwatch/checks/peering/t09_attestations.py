"""A trust attestation verifies offline, with or without this code. One that is altered, signed by
another key, expired, of an unknown type or about another node is rejected for that reason.

Upstream's independent verification reuses the library's canonical JSON, and it tries neither an
unknown type nor a wrong subject. Here the second verifier shares no code with the first, and an
attestation that Node made is the known answer. No mesh hands attestations out over the wire, so
none of the target's is examined: this tests meshwatch's own code.
"""

import time

from meshwatch.checks.check import check
from meshwatch.checks.context import Context
from meshwatch.checks.peering import second_opinion
from meshwatch.model.status import UnderTest
from meshwatch.protocol import attestation
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.protocol.signing import NO_TAG, sign_document
from meshwatch.spec import rules

HOUR = 3600


@check("t09", "Attestations are portable", sections=["9.7", "21"], under_test=UnderTest.OFFLINE)
async def attestations(ctx: Context) -> str:
    secret, known = second_opinion.known_answer("attestation")
    operator = KeyPair(secret, KeyKind.ACCOUNT)
    node, claims, then = known["subject"], known["claims"], parse_instant(known["issued_at"])
    portable = rules.ATTESTATIONS_VERIFY_ANYWHERE
    seen = attestation.flaw(known, node, then) or "verified"
    ctx.expect_equal(portable, seen, "verified", about="one that Node made")
    ours = attestation.attest(operator, node, claims, HOUR, then)
    ctx.expect_equal(portable, ours, known, about="ours of the same claims")

    fresh = attestation.attest(operator, node, claims, HOUR)
    promoted = fresh | {"claims": claims | {"role": "service"}}
    for what, document, holds in (
        ("a fresh one", fresh, True),
        ("an altered one", promoted, False),
    ):
        verified = second_opinion.verifies(document, operator.public, "")
        ctx.expect_equal(portable, verified, holds, about=f"{what}, under plain Ed25519")

    impostor = KeyPair.generate(KeyKind.ACCOUNT)
    retyped = fresh | {"type": "agentmesh-trust-attestation-v2"}
    cases = {
        "a fresh one": (fresh, "verified"),
        "an altered one": (promoted, "bad signature"),
        "one signed by another key": (sign_document(fresh, impostor, NO_TAG), "bad signature"),
        "one past its expiry": (
            attestation.attest(operator, node, claims, 1, time.time() - 60),
            "expired",
        ),
        "one of an unknown type": (sign_document(retyped, operator, NO_TAG), "unknown type"),
        "one about another node": (
            attestation.attest(operator, KeyPair.generate().public, claims, HOUR),
            "another subject",
        ),
    }
    for what, (document, verdict) in cases.items():
        seen = attestation.flaw(document, node) or "verified"
        ctx.expect_equal(rules.BAD_ATTESTATIONS_ARE_REJECTED, seen, verdict, about=what)
    return "agrees with Node and with plain Ed25519; bad attestations were each rejected"
