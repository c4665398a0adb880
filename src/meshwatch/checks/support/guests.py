"""Leasing a sandbox credential at the guest door, and handing it back."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from meshwatch.checks import needs
from meshwatch.checks.base.holdings import holding
from meshwatch.checks.context import Context
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.protocol import doors
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec import rules
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import BadAnswer, Throttled, WireError
from meshwatch.wire.http import Response

NO_SUCH_DOOR = (404, 410)
_IDLE_SECONDS = 3600
_SHORTEST_SECONDS = 45  # Longer than a check, so that a skewed clock cannot prevent a release.
_NO_SANDBOX = "the mesh has no sandbox: its guest endpoint answers 404 or 410"


def _sandbox(session: Session) -> None:
    if "sandbox" in session.target.lacks:
        needs.part("sandbox").verify(session)
    if session.survey.parts.get("sandbox") is False and not session.target.sandbox:
        raise Missing(_NO_SANDBOX)


SANDBOX = needs.Need("a sandbox", _sandbox)


@dataclass(frozen=True)
class Guest:
    credential: Credential
    grant: Json = field(repr=False)
    entry: Entry


@holding("lease", lapses_after=_IDLE_SECONDS)
async def lease(access: Access, key: KeyPair, details: Json) -> None:
    """The key returns to a shared pool, so once the lease is over it may be someone else's."""
    if time.time() > details["until"]:
        return
    if details["registered"]:
        # Leases are scarce, so a dead registry must not keep this one. It reaps guests itself.
        with suppress(WireError, Missing, Unusable):
            await (await access.janitor(key)).deregister()
    clock = access.session.clock
    known = clock.offset is not None
    answer = await release(access, doors.guest_release(key.public, key, clock.now()))
    if not (answer.ok or known) and clock.problem:  # The refusal has shown us the door's time.
        answer = await release(access, doors.guest_release(key.public, key, clock.now()))
    if not answer.ok and answer.status not in NO_SUCH_DOOR:
        raise BadAnswer(f"the release was answered with {answer}", "sandbox")


async def release(access: Access, body: Json) -> Response:
    answer = await access.http.post(access.api + doors.GUEST_RELEASE, body, part="sandbox")
    access.session.clock.read_date(answer.date)
    return answer


async def knock(ctx: Context, *, will_register: bool = False) -> tuple[Response, Guest | None]:
    """Ask at the guest door. A lease, if one comes, is journalled at once."""
    answer = await ctx.http.post(ctx.api + doors.GUEST, part="sandbox")
    try:
        credential = Credential.from_parts(answer.json.get("jwt"), answer.json.get("seed"))
    except BadCredential:
        return answer, None
    ctx.session.clock.read_date(answer.date)
    now = ctx.session.clock.now()
    left = (parse_instant(answer.json.get("expires_at")) or now + _IDLE_SECONDS) - now
    until = time.time() + min(max(left, _SHORTEST_SECONDS), _IDLE_SECONDS)
    entry = ctx.hold(lease, credential.key, until=until, registered=will_register)
    return answer, Guest(credential, answer.json, entry)


async def lease_guest(ctx: Context, *, will_register: bool = False) -> Guest:
    answer, guest = await knock(ctx, will_register=will_register)
    if answer.status in NO_SUCH_DOOR and not ctx.target.sandbox:
        raise Missing(_NO_SANDBOX)
    # A proxy with nothing behind it answers 503 too, but gives no such reason.
    if answer.status == 503 and any(it in answer.body for it in (b"pool_exhausted", b"global_cap")):
        raise Throttled("the sandbox's pool is busy")
    lent = answer.ok and guest is not None
    ctx.expect(
        rules.SANDBOX_LENDS_CREDENTIALS,
        lent,
        expected="a JWT and its seed",
        seen="a JWT and its seed" if lent else repr(answer),
        part="sandbox",
    )
    assert guest is not None
    return guest
