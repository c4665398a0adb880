"""Making a check out of a witness's `plant` and `verify`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks import needs
from meshwatch.checks.base.holdings import registration
from meshwatch.checks.base.steps import Violation
from meshwatch.checks.check import Check, Footprint, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.support.mailboxes import clear_mailbox
from meshwatch.checks.support.members import misfits
from meshwatch.model.errors import Missing
from meshwatch.model.status import Cause, UnderTest
from meshwatch.model.text import brief, clock_time
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest, vouch
from meshwatch.spec.rule import Rule
from meshwatch.store.witnesses import LIFE_SECONDS, Planted, WitnessStore
from meshwatch.wire.errors import BadAnswer, Silence, Throttled

# As shares of the patience. A store that is still loading can read as empty for a moment.
_LOOK_AGAIN_AFTER = (0.1, 0.3)
_RENEWED_AT = 0.4
_KEYS_LEFT_FOR_CHECKS = 4
_POLL_SECONDS = 0.05
_TURN_SECONDS = 30


@dataclass(frozen=True)
class Loss:
    expected: object
    seen: object


Findings = dict[Rule, Loss | None]
Plant = Callable[[Context], Awaitable[Json]]
"""Gives the facts for `verify`. Among them, `lasts` is the seconds for which the mesh says it
keeps the thing. It raises Missing or a WireError if it cannot plant."""
Verify = Callable[[Context, Json], Awaitable[Findings]]
"""Raises a WireError unless the mesh has clearly said what it holds."""


def witness(
    id: str,
    title: str,
    plant: Plant,
    verify: Verify,
    *,
    needs_also: Sequence[needs.Need] = (),
    costs: Mapping[Quota, int],
    every: float = 1800,
    **declared: Any,
) -> Check:
    """Declare a witness. `declared` is as for `check`."""

    async def body(ctx: Context) -> str:
        store = WitnessStore(ctx.target)
        give_up = time.monotonic() + _TURN_SECONDS
        while (turn := store.try_turn(id)) is None:
            if time.monotonic() > give_up:
                raise Throttled("another meshwatch is reading this witness")
            await asyncio.sleep(_POLL_SECONDS)
        with turn:
            return await _tend(ctx, store, plant, verify)

    body.__module__ = plant.__module__  # Which gives the check its suite and its notes.
    return check(
        id,
        title,
        under_test=UnderTest.SERVICE,
        needs=list(dict.fromkeys([*needs.MESH, *needs_also])),
        footprint=Footprint.METERED,
        every=every,
        costs=costs,
        deadline=90,
        **declared,
    )(body)


async def register(ctx: Context, name: str, *, for_mail: bool = False, **members: Any) -> Client:
    """An agent that stays registered. The reaper does not probe an agent whose node is offline, and
    with no availability declared only its vouch, which outlasts the witness, can end it."""
    pool = ctx.session.pool(1)
    if pool and sum(not ctx.session.keyring.is_reserved(it.public) for it in pool) <= (
        _KEYS_LEFT_FOR_CHECKS
    ):
        raise Missing("the pool has no key to spare; `meshwatch enroll --keys` gets more")
    agent, node = await ctx.client(name), ctx.node()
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


def unsealed(ctx: Context, facts: Json) -> KeyPair:
    if (key := ctx.session.keyring.unseal(str(facts.get("key")))) is None:
        raise Missing("not covered: this machine's master key has changed since it was planted")
    return key


def payload_of(answer: Json, what: str, part: str) -> Json:
    """An error is never taken for a loss."""
    if "error" in answer or not isinstance(answer.get("payload"), dict):
        said = f"{what} drew {brief(answer.get('error') or answer.get('payload'))}"
        raise (Silence if dig(answer, "error", "retryable") is True else BadAnswer)(said, part)
    return dict(answer["payload"])


def first_loss(before: object, after: object) -> Loss | None:
    """The first thing in `before` that `after` lacks or has otherwise. Members may be added."""
    return next((Loss(*misfit.in_words()) for misfit in misfits(after, before)), None)


async def _tend(ctx: Context, store: WitnessStore, plant: Plant, verify: Verify) -> str:
    id, planted = ctx.check.id, store.get(ctx.check.id)

    def may_plant() -> bool:
        return store.is_kept() and not store.awaits_gate()

    if planted is None or (time.time() > planted.until and not planted.lost):
        if not may_plant():
            raise Missing(
                "not covered: it is too old to count on"
                if planted
                else "not covered: `rollout`, `mark --before`, `watch` and the view plant it"
            )
        _note(ctx, await _plant(ctx, store, plant, verify))
        return "planted now, and it reads back"
    findings = await _read_back(ctx, planted, verify)
    if (lost := any(findings.values())) != planted.lost and store.get(id) == planted:
        store.put(id, replace(planted, lost=lost))
    _note(ctx, findings)
    if time.time() > planted.at + _RENEWED_AT * (planted.until - planted.at) and may_plant():
        try:
            await _plant(ctx, store, plant, verify)
        except Missing as error:
            ctx.remark(f"not renewed: {error}")
    return f"it is as it was planted at {clock_time(planted.at)}"


async def _plant(ctx: Context, store: WitnessStore, plant: Plant, verify: Verify) -> Findings:
    began = time.time()
    try:
        facts = await plant(ctx)
        findings = await ctx.eventually(
            "it to read back", lambda: verify(ctx, facts), lambda it: not any(it.values()), looks=5
        )
    except (Missing, Silence, BadAnswer) as error:
        raise Missing(f"not covered, as it could not be planted: {error}") from None
    if store.awaits_gate():
        raise Missing("not covered: the deploy began while it was being planted")
    life = min(LIFE_SECONDS, 0.8 * (facts.get("lasts") or 2 * LIFE_SECONDS))
    entries = [entry for entry in ctx.held if not entry.lock.closed]
    for entry in entries:
        if entry.kind == registration.kind and (
            key := ctx.session.keyring.unseal(entry.sealed_key)
        ):
            ctx.session.keyring.reserve(key.public, began + 2 * LIFE_SECONDS)
    store.adopt(ctx.check.id, Planted(facts, began, began + life), entries)
    return findings


async def _read_back(ctx: Context, planted: Planted, verify: Verify) -> Findings:
    findings = await verify(ctx, planted.facts)
    for share in () if planted.lost else _LOOK_AGAIN_AFTER:
        if any(findings.values()):
            await ctx.grace(share * ctx.tap.patience, "another look")
            findings = await verify(ctx, planted.facts)
    return findings


def _note(ctx: Context, findings: Findings) -> None:
    for rule, loss in findings.items():
        if loss is None:
            ctx.expect(rule, True, expected="as planted", seen="as planted")
            continue
        step = ctx.add_step(rule.text, False, loss.expected, loss.seen, rule, Cause.LOST)
        ctx.violations.append(Violation(rule.broken, step))
    if any(findings.values()):
        raise ctx.violations[-1]
