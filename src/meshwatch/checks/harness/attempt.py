"""One run of one check: prerequisites, body, clean-up, and the status that all that earns."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from meshwatch.checks.base.steps import Violation
from meshwatch.checks.check import Check
from meshwatch.checks.context import Context
from meshwatch.checks.harness.cleanup import Cleaned, undo
from meshwatch.checks.harness.leases import lease, note_spending, take_turn
from meshwatch.checks.harness.nodes import NodeRun, combine
from meshwatch.checks.harness.outcome import (
    CANCELLED,
    Outcome,
    not_run,
    outcome_in_context,
    outcome_of,
    with_failed_steps,
)
from meshwatch.mesh.access import Access
from meshwatch.mesh.brokers import Place
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Status, UnderTest
from meshwatch.model.text import counted
from meshwatch.spec.register import rules_of
from meshwatch.wire import errors
from meshwatch.wire.waiting import end_tasks


async def attempt(check: Check, session: Session, cancel: asyncio.Event | None = None) -> Result:
    """Run `check` once. Setting `cancel` ends it early, with its clean-up and partial trace."""
    cancel = cancel or asyncio.Event()
    if not (check.per_node and session.urls):
        return (await _attempt_at(check, session, None, cancel)).result
    urls = list(session.urls)
    behind = await asyncio.gather(*(_attempt_behind(check, session, it, cancel) for it in urls))
    return combine([run for runs in behind for run in runs], session)


def obstacle(check: Check, session: Session) -> Outcome | None:
    """Why `check` cannot run, as far as can be told without touching the mesh."""
    try:
        for need in check.needs:
            need.verify(session)
        if check.keys:
            session.pool(check.keys)
    except (Missing, Unusable) as error:
        return replace(outcome_of(error), detail=session.target.in_own_terms(str(error)))
    return None


async def _attempt_behind(
    check: Check, session: Session, url: str, cancel: asyncio.Event
) -> list[NodeRun]:
    """One run on each broker that `url` leads to. One that it stops leading to is left out."""
    worth_a_look = url not in session.down or url in session.membership.balancers
    if worth_a_look and obstacle(check, session) is None:
        scouting = asyncio.ensure_future(session.dialer.scout(url))
        cancelled = asyncio.ensure_future(cancel.wait())
        try:
            await asyncio.wait([scouting, cancelled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await end_tasks([scouting, cancelled])
    known = [place for place in session.membership.places() if place.url == url]
    for places in (known, [Place(url)]):
        runs = await asyncio.gather(*(_attempt_at(check, session, it, cancel) for it in places))
        kept = [run for run in runs if not run.turned_away]
        if kept:
            return _one_for_each_broker(kept)
    why = f"throttled: {url} does not lead to the same broker twice"
    result = not_run(check, Outcome(Status.SKIP, why, Cause.THROTTLED))
    return [NodeRun(url, None, result)]


def _one_for_each_broker(runs: list[NodeRun]) -> list[NodeRun]:
    """Those that reached none say the same thing, and say it of the address."""
    return list({run.broker and run.broker.id: run for run in runs}.values())


async def _attempt_at(
    check: Check, session: Session, place: Place | None, cancel: asyncio.Event
) -> NodeRun:
    with ExitStack() as leases:
        outcome, keys = obstacle(check, session), None
        try:
            keys = None if outcome else await lease(check, session, leases, cancel)
        except Exception as error:
            outcome = outcome_of(error)
        end_turn = (lambda: None) if keys is None else await take_turn(check, session, leases)
        if keys is None or cancel.is_set():
            outcome, keys = outcome or CANCELLED, []
        began = time.time()
        context = Context(check, session, place.url if place else None, list(keys), leases)
        if place:
            context.stay_on(place.broker)
        try:
            async with context:
                outcome = outcome or await _run_body(check, context, cancel, end_turn)
                # Agents stop first, or they could register again behind the clean-up.
                await context.resources.aclose()
        except Exception as error:
            outcome = outcome_of(error)
        finally:
            cleaned = await _clean_up(context)
            note_spending(check, session, keys, context.tap.messages)
    assert outcome is not None
    context.audit.conclude(context, rules_of(check.id))
    outcome = with_failed_steps(outcome, context)
    if context.tap.dropped:
        context.remark(f"{counted(context.tap.dropped, 'later message')} did not fit the evidence")
    if failed := cleaned.failed:
        throttled = len(cleaned.throttled) == len(failed)
        cause, left = Cause.THROTTLED if throttled else Cause.CLEANUP, "; ".join(failed)
        context.add_step(
            "clean-up leaves nothing", False, "all removed", left, None, cause, said=left
        )
        if outcome.status is Status.PASS and throttled:
            outcome = outcome_of(cleaned.throttled[0])  # The journal keeps it for later.
        elif outcome.status is Status.PASS:
            outcome = Outcome(Status.ERROR, f"clean-up failed: {failed[0]}", Cause.CLEANUP)
    reached = {step.rule for step in context.steps}
    detail, headline = (
        session.target.in_own_terms(context.in_words(it, outcome.cause))
        for it in (outcome.detail, outcome.headline)
    )
    result = replace(
        not_run(check, replace(outcome, detail=detail, headline=headline)),
        at=began,
        duration_ms=context.tap.elapsed_ms,
        steps=tuple(context.steps),
        messages=tuple(context.tap.messages),
        builds=_builds(context),
        cases=context.cases,
        limits=context.limits,
        passed=tuple(context.passed),
        found=tuple(dict.fromkeys(context.found)),
        roles=dict(context.tap.roles) if context.tap.messages else {},
        sent=context.tap.sent,
        unreached=tuple(rule.id for rule in rules_of(check.id) if rule.id not in reached),
    )
    # What it found before it was turned away still counts.
    turned_away = context.turned_away and result.cause is Cause.UNREACHABLE
    return NodeRun(place.url if place else "", context.broker, result, turned_away)


async def _run_body(
    check: Check, context: Context, cancel: asyncio.Event, end_turn: Callable[[], None]
) -> Outcome:
    async def whole() -> str:
        try:
            held = await check.body(context)
        except (Violation, errors.BadAnswer):
            await context.look_again()  # Or a known failure would hide a late forbidden one.
            raise
        end_turn()
        await context.look_again()
        return held

    body = asyncio.ensure_future(whole())
    cancelled = asyncio.ensure_future(cancel.wait())
    seconds = check.deadline + context.session.second_look
    try:
        await asyncio.wait([body, cancelled], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finished = body.done()
    finally:
        cancelled.cancel()
        await context.tap.wind_down(body)
    error = None if body.cancelled() else body.exception()
    if not finished:
        awaited = f" while waiting for {context.tap.interrupted}" if context.tap.interrupted else ""
        if cancel.is_set():
            context.remark(f"cancelled{awaited}")
            return replace(CANCELLED, detail=f"cancelled{awaited}")
        detail = f"ran out of its {context.check.deadline:g} s{awaited}"
        context.add_step(
            "the check ends in time", False, "a verdict", detail, None, Cause.SILENCE, said=detail
        )
        return Outcome(Status.ERROR, detail, Cause.SILENCE)
    if error is not None:
        return await outcome_in_context(error, context)
    if any(step.ok is not None for step in context.steps):
        return Outcome(Status.PASS, body.result())
    untested = (step.requirement for step in context.steps if step.cause is Cause.MISSING)
    if why := next(untested, None):
        return Outcome(Status.SKIP, why, Cause.MISSING)
    return Outcome(Status.ERROR, "the check asserted nothing", Cause.BUG, "meshwatch")


async def _clean_up(context: Context) -> Cleaned:
    if not context.held:
        return Cleaned()
    async with Access(context.session, context.tap) as access:
        return await undo(access, reversed(context.held))


def _builds(context: Context) -> dict[str, str]:
    builds = {}
    if versions := sorted({link.server.version for link in context.links}):
        builds[UnderTest.BROKER.value] = f"nats-server {', '.join(versions)}"
    if context.check.under_test is UnderTest.SERVICE and context.tap.messages:
        survey = context.session.survey
        builds[UnderTest.SERVICE.value] = survey.release or f"wire {survey.dialect.name}"
    return builds | context.builds
