"""One run of one check: prerequisites, body, clean-up, and the status that all that earns."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import replace

from meshwatch.checks.access import Access
from meshwatch.checks.check import Check
from meshwatch.checks.cleanup import Cleaned, undo
from meshwatch.checks.context import Context
from meshwatch.checks.nodes import merge_nodes
from meshwatch.checks.outcome import Outcome, not_run, outcome_in_context, outcome_of
from meshwatch.checks.session import Session
from meshwatch.checks.steps import Violation
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.result import Cause, Result, Status, UnderTest
from meshwatch.model.text import counted
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire import errors
from meshwatch.wire.waiting import end_tasks

_LEASE_POLL_SECONDS = 0.02
_LEASE_SECONDS = 180


_CANCELLED = Outcome(Status.ERROR, "cancelled", Cause.CANCELLED)


async def attempt(check: Check, session: Session, cancel: asyncio.Event | None = None) -> Result:
    """Run `check` once. Setting `cancel` ends it early, with its clean-up and partial trace."""
    cancel = cancel or asyncio.Event()
    if not (check.per_node and len(session.urls) > 1):
        return await _attempt_at(check, session, None, cancel)
    urls = list(session.urls)
    results = await asyncio.gather(*(_attempt_at(check, session, url, cancel) for url in urls))
    return merge_nodes(dict(zip(urls, results, strict=True)), session.servers)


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


async def _attempt_at(
    check: Check, session: Session, url: str | None, cancel: asyncio.Event
) -> Result:
    identities: list[KeyPair] = []
    with ExitStack() as leases:
        outcome = obstacle(check, session)
        if outcome is None:
            outcome = await _lease(check, session, identities, leases, cancel)
        began = time.time()
        context = Context(check, session, url, identities, leases)
        try:
            async with context:
                outcome = outcome or await _run_body(context, cancel)
                # Agents stop first, or they could register again behind the clean-up.
                await context.resources.aclose()
        except Exception as error:
            outcome = outcome_of(error)
        finally:
            cleaned = await _clean_up(context)
    assert outcome is not None
    if context.tap.dropped:
        context.remark(f"{counted(context.tap.dropped, 'later message')} did not fit the evidence")
    if failed := cleaned.failed:
        context.add_step("clean-up leaves nothing", False, "all removed", "; ".join(failed))
        if outcome.status is Status.PASS and len(cleaned.throttled) == len(failed):
            outcome = outcome_of(cleaned.throttled[0])  # The journal keeps it for later.
        elif outcome.status is Status.PASS:
            outcome = Outcome(Status.ERROR, f"clean-up failed: {failed[0]}", Cause.CLEANUP)
    detail = session.target.in_own_terms(context.tap.scrub(outcome.detail))
    return replace(
        not_run(check, replace(outcome, detail=detail)),
        at=began,
        duration_ms=context.tap.elapsed_ms,
        steps=tuple(context.steps),
        messages=tuple(context.tap.messages),
        builds=_builds(context),
        cases=context.cases,
        sent=context.tap.sent,
    )


async def _lease(
    check: Check,
    session: Session,
    identities: list[KeyPair],
    leases: ExitStack,
    cancel: asyncio.Event,
) -> Outcome | None:
    """Take all of the check's identities at once, so that two checks cannot starve each other."""
    try:
        pool = session.pool(check.keys) if check.keys else None
        if pool is None:
            identities += (KeyPair.generate() for _ in range(check.keys))
            return None
        give_up = time.monotonic() + _LEASE_SECONDS
        while (keys := session.keyring.lease_from(pool, check.keys, leases)) is None:
            if cancel.is_set():
                return _CANCELLED
            if time.monotonic() > give_up:
                raise errors.Throttled("every key of the pool stayed in use")
            await asyncio.sleep(_LEASE_POLL_SECONDS)
        identities += keys
    except Exception as error:
        return outcome_of(error)
    return None


async def _run_body(context: Context, cancel: asyncio.Event) -> Outcome:
    body = asyncio.ensure_future(context.check.body(context))
    cancelled = asyncio.ensure_future(cancel.wait())
    try:
        await asyncio.wait(
            [body, cancelled], timeout=context.check.deadline, return_when=asyncio.FIRST_COMPLETED
        )
        finished = body.done()
    finally:
        cancelled.cancel()
        await end_tasks([body])
    error = None if body.cancelled() else body.exception()
    if not finished:
        awaited = f" while waiting for {context.tap.interrupted}" if context.tap.interrupted else ""
        if cancel.is_set():
            context.remark(f"cancelled{awaited}")
            return replace(_CANCELLED, detail=f"cancelled{awaited}")
        detail = f"ran out of its {context.check.deadline:g} s{awaited}"
        context.add_step("the check ends in time", False, "a verdict", detail)
        return Outcome(Status.ERROR, detail, Cause.SILENCE)
    if error is None:
        if not any(step.ok for step in context.steps):
            return Outcome(Status.ERROR, "the check asserted nothing", Cause.BUG, "meshwatch")
        return Outcome(Status.PASS, body.result())
    outcome = await outcome_in_context(error, context)
    if outcome.status.is_red and not isinstance(error, Violation):
        context.add_step("the exchange completes", False, "an answer", outcome.detail)
    return outcome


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
        facts = context.session.facts
        builds[UnderTest.SERVICE.value] = facts.release or f"wire {facts.dialect.name}"
    return builds | context.builds
