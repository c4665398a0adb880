"""One pass over the checks, side by side, as `run` makes it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meshwatch.checks.attempt import attempt, obstacle
from meshwatch.checks.check import Check, Footprint
from meshwatch.checks.outcome import Outcome, not_run
from meshwatch.checks.session import Session
from meshwatch.engine import discovery
from meshwatch.engine.events import Event
from meshwatch.engine.pacing import OverQuota, Pacer
from meshwatch.engine.schedule import costs_of
from meshwatch.engine.standards import Standards
from meshwatch.engine.upkeep import Upkeep
from meshwatch.model.mesh import MeshFacts
from meshwatch.model.result import Cause, Result, Status
from meshwatch.model.target import Target

_NOT_ALLOWED = Outcome(
    Status.SKIP, "it changes the mesh for good: allow that with --allow-lasting", Cause.MISSING
)


@dataclass(frozen=True)
class Sweep:
    results: list[Result]
    duration_ms: float
    facts: MeshFacts | None
    """None if the checks needed none."""
    interrupted: bool


def barrier_to(check: Check, session: Session, *, allow_lasting: bool) -> Outcome | None:
    """Why a single run of `check` would not take place."""
    allowed = allow_lasting or _lasting_is_implied(check, session.target)
    barred = check.footprint is Footprint.LASTING and not allowed
    return obstacle(check, session) or (_NOT_ALLOWED if barred else None)


async def sweep_once(
    session: Session,
    checks: Sequence[Check],
    standards: Standards,
    *,
    allow_lasting: bool = False,
    discover_nodes: bool = False,
    cancel: asyncio.Event | None = None,
    on_event: Callable[[Event], None] = lambda event: None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Sweep:
    pacer = Pacer(session.target)
    upkeep = Upkeep(session, checks, pacer)
    told = await upkeep.keep_credential()
    if discover_nodes and upkeep.touches_target:
        await discovery.discover_nodes(session)
    surveyed, tidied = await asyncio.gather(upkeep.survey(paced=False), upkeep.tidy(paced=False))
    for event in (*told, *surveyed, *tidied):
        on_event(event)

    async def run(check: Check) -> Result:
        if barrier := barrier_to(check, session, allow_lasting=allow_lasting):
            return not_run(check, barrier)
        try:
            costs = costs_of(check, len(session.urls))
            ticket = pacer.admit(costs, check.deadline, budget_only=True)
        except OverQuota as over:
            return not_run(check, Outcome(Status.SKIP, f"throttled: {over}", Cause.THROTTLED))
        result = await attempt(check, session, cancel)
        pacer.settle(ticket, result.sent)
        return result

    async def report(check: Check) -> Result:
        on_result(result := standards.judge(await run(check)))
        return result

    began = time.monotonic()
    results = await asyncio.gather(*map(report, checks))
    duration_ms = round((time.monotonic() - began) * 1000, 1)
    if upkeep.touches_target:
        pacer.spent_today()  # Writes this sweep's traffic down.
    return Sweep(
        results, duration_ms, session.facts if surveyed else None, bool(cancel and cancel.is_set())
    )


def _lasting_is_implied(check: Check, target: Target) -> bool:
    """Naming two test registrars is upstream's way of allowing the moves."""
    moves_allowed = bool(target.registrar_a and target.registrar_b)
    return target.is_lab or (check.profile == "naming" and moves_allowed)
