"""A caller without an account finds no way in. The broker refuses a bare key and a JWT from a
self-made account, the credential door refuses keys that no tenant holds, and the guest door is
closed. Given a credential, the broker must admit that one.

Upstream takes any answer without a JWT from the credential door as a refusal, even none. Here it
must be 403, which the door gives only after it has verified the signatures; a mesh that issues no
credentials (501, or wire 0.2) is noted. The guest door is judged only where the target is not
declared to have a sandbox, since a sandbox is an optional part. A lease that it hands out is
released.
"""

from meshwatch.checks import guests, needs
from meshwatch.checks.check import Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.logins import expect_ours_admitted, expect_refused
from meshwatch.checks.minting import MINTING_OFF, NOT_ENROLLED, expect_status
from meshwatch.model.result import UnderTest
from meshwatch.protocol import doors
from meshwatch.protocol.credentials import Credential, mint_jwt
from meshwatch.protocol.dialect import V0_2
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.wire.http import Response


@check(
    "c19",
    "No account, no way in",
    sections=["4.1", "4.8", "6.2"],
    under_test=UnderTest.SERVICE,
    needs=[needs.BROKER, needs.API],
    footprint=Footprint.METERED,
    every=60,
    costs={Quota.HTTP: 3},
    part="door",
)
async def no_account(ctx: Context) -> str:
    stranger = KeyPair.generate()
    await expect_refused(ctx, "a bare key", stranger)
    claims = {"type": "user", "subs": -1, "data": -1, "payload": -1}
    jwt = mint_jwt(KeyPair.generate(KeyKind.ACCOUNT), stranger.public, claims)
    await expect_refused(ctx, "a JWT from a self-made account", Credential(jwt, stranger))
    held = ["the broker refused strangers"]

    request = doors.credential_request(KeyPair.generate(), [stranger])
    answer = await ctx.http.post(ctx.api + doors.NODE_CREDENTIAL, request)
    expect_no_credential(ctx, "the credential door", answer)
    if answer.status == MINTING_OFF or (ctx.dialect is V0_2 and answer.status == 404):
        ctx.remark("the credential door was not judged: this mesh issues no credentials there")
    else:
        expect_status(ctx, "keys that no tenant holds are refused", answer, NOT_ENROLLED)
        held.append("so did the credential door")

    if ctx.target.sandbox:
        ctx.remark("the guest door was not judged: the target is declared to have a sandbox")
    else:
        answer, _ = await guests.knock(ctx)
        closed = "the guest door is closed (if it is meant to be open, set MESHWATCH_SANDBOX)"
        expect_status(ctx, closed, answer, *guests.NO_SUCH_DOOR)
        expect_no_credential(ctx, "the guest door", answer)
        held.append("the guest door is closed")

    await expect_ours_admitted(ctx)
    return ", ".join(held)


def expect_no_credential(ctx: Context, door: str, answer: Response) -> None:
    given = [name for name in ("jwt", "seed", "creds") if answer.json.get(name)]
    ctx.expect_equal(f"{door} hands a stranger nothing", given, [])
