"""Showing the enrollment door a proof that it must refuse before it fetches any key."""

import time
from contextlib import suppress

from meshwatch.checks import needs
from meshwatch.checks.base.replies import Reply
from meshwatch.checks.context import Context
from meshwatch.checks.support.minting import MINTING_OFF, NO_CONTROL, at_door, credential
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing
from meshwatch.protocol import doors
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import BadKey, KeyPair
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import Silence


def offers(kind: str) -> list[needs.Need]:
    def verify(session: Session) -> None:
        if session.survey.parts.get(f"enroll:{kind}") is False:
            raise _not_offered(kind)

    return [needs.API, needs.CURRENT_WIRE, needs.Need(f"enrollment by {kind}", verify)]


async def _demand_offered(ctx: Context, kind: str) -> None:
    """Most meshes lack the part, so it counts only where the mesh names it. But a door that did
    not answer the survey may be down, and that is no skip."""
    if ctx.session.survey.parts.get(f"enroll:{kind}") is None:
        answer = await ctx.http.get(ctx.api + doors.CAPABILITIES)
        if answer.status >= 500:
            raise Silence(f"the mesh's capabilities were answered with {answer}", "door")
        offered = dig(answer.json, "identity", "enroll")
        if not isinstance(offered, list) or kind not in offered:
            raise _not_offered(kind)


def _not_offered(kind: str) -> Missing:
    return Missing(f"the mesh's capabilities offer no enrollment by {kind}")


def unknown_domain(ctx: Context) -> str:
    """A reserved name, which nobody can hold or serve."""
    return f"{ctx.unique()}.invalid"


def claims(ctx: Context, **more: str) -> Json:
    now = int(time.time())
    return {"sub": "meshwatch", "aud": ctx.api, "iat": now, "exp": now + 300, **more}


async def try_to_enroll(ctx: Context, **shown: object) -> Reply:
    """For a new key. A credential that comes all the same is revoked when the check ends."""
    body = {"agent_id": KeyPair.generate().public, **shown}
    answer = await ctx.http.post(ctx.api + doors.BOOTSTRAP, body)
    with suppress(BadKey):
        ctx.hold(credential, KeyPair.from_seed(str(answer.json.get("seed"))))
    if answer.status == MINTING_OFF:
        raise Missing(f"the mesh is not set up to issue credentials: {answer}")
    return at_door(answer)


async def expect_proof_refused(
    ctx: Context, rule: Rule, kind: str, token: str, reason: str, about: str = ""
) -> None:
    await _demand_offered(ctx, kind)
    reply = await try_to_enroll(ctx, proof={"kind": kind, "token": token})
    ctx.refused(rule, reply, codes={401}, reason=reason, control=NO_CONTROL, about=about)
