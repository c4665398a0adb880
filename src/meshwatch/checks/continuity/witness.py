"""Making a check out of a witness's `plant` and `verify`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import registration
from meshwatch.checks.base.steps import Violation
from meshwatch.checks.check import Check, Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import audit
from meshwatch.checks.support.mailboxes import clear_mailbox
from meshwatch.checks.support.members import in_words
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Absent, Missing
from meshwatch.model.limits import tightened
from meshwatch.model.status import Cause, UnderTest
from meshwatch.model.target import OPTIONAL_PARTS
from meshwatch.model.text import brief, clock_time
from meshwatch.protocol import doors, subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest, vouch
from meshwatch.protocol.validation import misfits
from meshwatch.spec.rule import Rule
from meshwatch.store.witnesses import LIFE_SECONDS, Planted, WitnessStore
from meshwatch.wire.errors import (
    BadAnswer,
    NoResponders,
    NotGranted,
    Silence,
    Throttled,
    WireError,
)

# Seconds between reads. The first finds a loss within two minutes. The last leaves time to renew
# a witness before the server's audit objects to its mailbox.
OFTEN, NOW_AND_THEN, SELDOM = 100.0, 300.0, 1200.0
# As shares of the patience. A store that is still loading can read as empty for a moment.
_LOOK_AGAIN_AFTER = (0.1, 0.3)
_RENEWED_AT = 0.4
_KEYS_LEFT_FOR_CHECKS = 4
_POLL_SECONDS = 0.05
_TURN_SECONDS = 30
_MARK_AGAIN = "plant it anew with `meshwatch mark --before`"
_ENROLL = "get a credential with `meshwatch enroll`"


@dataclass(frozen=True)
class Loss:
    expected: object
    seen: object
    confirmed: bool = True
    """False if a cache or a service that is still loading would look the same. It is then
    reported as a silence, which a rollout gives the settle time."""


class Lapsed(Exception):
    """The witness has ended as the mesh said it would. That is no loss, and no proof."""


class Unplantable(Missing):
    def __init__(self, why: str, remedy: str) -> None:
        super().__init__(f"{why}; {remedy}")


Findings = dict[Rule, Loss | None]
Plant = Callable[[Context], Awaitable[Json]]
"""Gives the details for `verify`. Among them, `lasts` is the seconds for which the mesh says it
keeps the thing. It raises Unplantable or a WireError if it cannot plant."""
Verify = Callable[[Context, Json], Awaitable[Findings]]
"""Raises a WireError unless the mesh has clearly said what it holds, or Lapsed. A member that it
sets in the details is kept for the next time."""
Control = Callable[[Context, Json], Awaitable[bool]]
"""Whether the store is shown to be ready, so that what it lacks from now on is lost."""
Summary = Callable[[Context, Json, str], str]
"""Notes the rules that this planting does not try, and gives a pass's line from the usual one."""


@dataclass(frozen=True)
class _Witness:
    plant: Plant
    verify: Verify
    control: Control | None
    summary: Summary | None
    part: str | None
    """The optional part that holds it."""


def witness(
    id: str,
    title: str,
    plant: Plant,
    verify: Verify,
    *,
    held_by: Sequence[Rule] = (),
    control: Control | None = None,
    summary: Summary | None = None,
    needs_also: Sequence[needs.Need] = (),
    costs: Mapping[Quota, int],
    every: float,
    **declared: Any,
) -> Check:
    """Declare a witness. `declared` is as for `check`.

    held_by: rules without which the mesh stores no such thing
    every:   seconds between reads, at the quiet pace too
    """
    part = next((rule.part for rule in held_by if rule.part in OPTIONAL_PARTS), None)
    declaration = _Witness(plant, verify, control, summary, part)

    async def body(ctx: Context) -> str:
        store = WitnessStore(ctx.target)
        give_up = time.monotonic() + _TURN_SECONDS
        while (turn := store.try_turn(id)) is None:
            if time.monotonic() > give_up:
                raise Throttled("another meshwatch is reading this witness")
            await asyncio.sleep(_POLL_SECONDS)
        with turn:
            try:
                return await _tend(ctx, store, declaration)
            except NotGranted as error:
                raise Unplantable(str(error), _ENROLL) from None

    body.__module__ = plant.__module__  # Which gives the check its suite and its notes.
    # A part that the mesh does not have needs no credential, so that is asked first.
    needed = [*map(_binds, held_by), *needs.MESH, *needs_also]
    return check(
        id,
        title,
        under_test=UnderTest.SERVICE,
        needs=list(dict.fromkeys(needed)),
        footprint=Footprint.METERED,
        every=every,
        costs=costs,
        deadline=90,
        **declared,
    )(body)


def _binds(rule: Rule) -> needs.Need:
    def verify(session: Session) -> None:
        # The survey only infers this from a silence, which a store that is down gives too.
        is_inferred = rule.part == "artifacts" and rule.part not in session.target.lacks
        if why := session.exemption(replace(rule, part="") if is_inferred else rule):
            declared = rule.part in session.target.lacks
            raise Absent(f"{why} (MESHWATCH_LACKS)" if declared else why)

    return needs.Need(", ".join(filter(None, (rule.part, "wire 0.3" * bool(rule.wires)))), verify)


def granted(*wanted: str) -> needs.Need:
    """Subjects to publish to that every enrolled credential has."""
    need = needs.grants(publish=wanted)

    def verify(session: Session) -> None:
        try:
            need.verify(session)
        except Missing as error:
            raise Unplantable(str(error), _ENROLL) from None

    return replace(need, verify=verify)


async def door_answers(ctx: Context, details: Json) -> bool:
    """A control. The server opens its HTTP door last, once every service has loaded its store."""
    with suppress(WireError, Missing):
        response = await ctx.http.get(f"{ctx.api}{doors.CAPABILITIES}")
        return response.ok or (response.status == 404 and not ctx.dialect.has_credential_doors)
    return False


async def register(
    ctx: Context, name: str, *, for_mail: bool = False, own_node: bool = False, **members: Any
) -> Client:
    """An agent that stays registered. The reaper does not probe an agent whose node is offline, and
    with no availability declared only its vouch, which outlasts the witness, can end it.

    own_node: as the artifact store needs, which remembers a key's owner from any earlier run
    """
    agent = await ctx.client(name)
    node = agent.key if own_node else ctx.node()
    if for_mail:
        await clear_mailbox(ctx, agent)
    ctx.hold(registration, agent.key)
    about = {"description": "Shows meshwatch what a deploy keeps.", **members}
    document = manifest(agent.id, node, f"meshwatch-{name}", ctx.dialect) | about
    document["node"]["attestation"] = vouch(node, agent.id, 1.5 * LIFE_SECONDS)
    payload_of(await agent.register(document), "registering", "registry")
    # Registering marks the node online, and unanswered probes add up over the life of a key.
    host = Client(agent.link, node, ctx.dialect)
    farewell = host.build("emit", {"node": host.id, "availability": "offline"})
    await host.publish(subjects.heartbeat(host.id), farewell)
    return agent


def sealed(ctx: Context, client: Client) -> str:
    return ctx.session.keyring.seal(client.key)


def unsealed(ctx: Context, details: Json) -> KeyPair:
    if (key := ctx.session.keyring.unseal(str(details.get("key")))) is None:
        raise Lapsed("this machine's master key has changed since it was planted")
    return key


def payload_of(answer: Json, what: str, part: str) -> Json:
    """An error is never taken for a loss."""
    if "error" in answer or not isinstance(answer.get("payload"), dict):
        said = f"{what} drew {brief(answer.get('error') or answer.get('payload'))}"
        raise (Silence if dig(answer, "error", "retryable") is True else BadAnswer)(said, part)
    return dict(answer["payload"])


def first_loss(before: object, after: object) -> Loss | None:
    """The first thing in `before` that `after` lacks or has otherwise. Members may be added."""
    return next((Loss(*in_words(misfit)) for misfit in misfits(after, before)), None)


async def until_it_reads_back(ctx: Context, verify: Verify, details: Json) -> Findings:
    """For what has just been stored. Raises a Silence if it does not."""
    findings: Findings = {}

    async def flaws() -> list[str]:
        nonlocal findings
        findings = await verify(ctx, details)
        return [brief(loss.seen) for loss in findings.values() if loss]

    await ctx.eventually("it to read back", flaws, lambda it: not it, looks=5)
    return findings


async def _tend(ctx: Context, store: WitnessStore, witness: _Witness) -> str:
    id, planted = ctx.check.id, store.get(ctx.check.id)

    def may_plant() -> bool:
        return store.is_kept() and not store.awaits_gate()

    async def plant_anew(why_not: str) -> str:
        if not may_plant():
            raise Unplantable(why_not, _MARK_AGAIN)
        details, findings = await _plant(ctx, store, witness)
        return _conclude(ctx, witness, details, findings, "planted now, and it reads back")

    if planted is None:
        return await plant_anew("it has not been planted")
    details = dict(planted.details)
    try:
        findings = await _read_back(ctx, witness, details, known_lost=planted.lost)
        if any(findings.values()) and time.time() > planted.until and not planted.lost:
            raise Lapsed("it is gone, and was too old to count on")
    except Lapsed as lapse:
        return await plant_anew(str(lapse))
    if lost := any(findings.values()):
        details["was_lost"] = True
    is_due = may_plant() and not lost and await _is_due(ctx, planted, details)
    if (now := replace(planted, details=details, lost=lost)) != planted == store.get(id):
        store.put(id, now)
    usual = f"it is as it was planted at {clock_time(planted.at)}"
    held = _conclude(ctx, witness, details, findings, usual)
    if is_due:
        try:
            await _plant(ctx, store, witness)
        except Missing as error:
            ctx.remark(f"not renewed: {error}")
    return held


async def _is_due(ctx: Context, planted: Planted, details: Json) -> bool:
    """Whether to renew it. Under a tighter limit it would go sooner than it has on record."""
    age = time.time() - planted.at
    return (
        age > _RENEWED_AT * (planted.until - planted.at)
        or bool(tightened(details.get("limits", {}), ctx.limits))
        or await audit.will_object(ctx, details, age)
    )


async def _plant(ctx: Context, store: WitnessStore, witness: _Witness) -> tuple[Json, Findings]:
    began, keyring = time.time(), ctx.session.keyring
    try:
        details = await witness.plant(ctx)
        findings = await until_it_reads_back(ctx, witness.verify, details)
    except Absent:
        raise
    except Unplantable as error:
        raise Missing(f"it could not be planted: {error}") from None
    except (Missing, Lapsed, Silence, BadAnswer) as error:
        remedy = f"mend that, or leave it out with `--exclude {ctx.check.id}`"
        if isinstance(error, NoResponders) and witness.part:
            remedy = f"if the mesh runs no {witness.part}, set MESHWATCH_LACKS={witness.part}"
        why = f"it could not be planted: {brief(str(error), 400)}"
        raise Unplantable(why, remedy) from None
    if store.awaits_gate():
        raise Unplantable("the deploy began while it was being planted", _MARK_AGAIN)
    entries = [entry for entry in ctx.held if not entry.lock.closed]
    keys = (keyring.unseal(it.sealed_key) for it in entries if it.kind == registration.kind)
    agents = [key.public for key in keys if key]
    pool = ctx.session.pool(1) if agents else None
    if pool and sum(not keyring.is_reserved(it.public) for it in pool) <= _KEYS_LEFT_FOR_CHECKS:
        why = "the pool has no key to spare"
        raise Unplantable(why, "get more with `meshwatch enroll --keys 32`")
    for agent in agents:
        keyring.reserve(agent, began + 2 * LIFE_SECONDS)
    details |= {"limits": dict(ctx.limits), "unaudited": agents}
    life = min(LIFE_SECONDS, 0.8 * (details.get("lasts") or 2 * LIFE_SECONDS))
    store.adopt(ctx.check.id, Planted(details, began, began + life), entries)
    return details, findings


async def _read_back(
    ctx: Context, witness: _Witness, details: Json, *, known_lost: bool
) -> Findings:
    findings, is_ready = await witness.verify(ctx, details), witness.control is None
    for share in (0,) if known_lost else _LOOK_AGAIN_AFTER:
        if not any(findings.values()):
            break
        await ctx.grace(share * ctx.tap.patience, "another look")
        # Only a look that follows its control counts.
        is_ready = witness.control is None or await witness.control(ctx, details)
        findings = await witness.verify(ctx, details)
    if is_ready:
        return findings
    return {rule: loss and replace(loss, confirmed=False) for rule, loss in findings.items()}


def _conclude(
    ctx: Context, witness: _Witness, details: Json, findings: Findings, usual: str
) -> str:
    held = witness.summary(ctx, details, usual) if witness.summary else usual
    for rule, loss in findings.items():
        if loss is None:
            ctx.expect(rule, True, expected="as planted", seen="as planted")
            continue
        cause = Cause.LOST if loss.confirmed else Cause.SILENCE
        doubt = "" if loss.confirmed else ", unless the mesh is still loading it"
        step = ctx.add_step(
            rule.text, False, loss.expected, loss.seen, rule, cause, headline=rule.broken + doubt
        )
        ctx.violations.append(Violation(step))
    if any(findings.values()):
        raise ctx.violations[-1]
    return held
