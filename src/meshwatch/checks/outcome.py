"""Which status each way of ending earns, and who is to blame."""

import asyncio
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace

from meshwatch.checks.check import Check
from meshwatch.checks.context import Context
from meshwatch.checks.steps import Violation
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import Cause, Result, Status
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.wire import errors


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str
    cause: Cause | None = None
    part: str | None = None
    retry_after: float | None = None


def not_run(check: Check, outcome: Outcome) -> Result:
    """The result of a check that was kept from running."""
    return Result(
        id=check.id,
        suite=check.suite,
        title=check.title,
        status=outcome.status,
        detail=brief(outcome.detail, 600),
        sections=check.sections,
        under_test=check.under_test,
        at=time.time(),
        duration_ms=0.0,
        cause=outcome.cause,
        part=(outcome.part or check.part) if outcome.status.is_red else None,
        retry_after=outcome.retry_after,
    )


def outcome_of(error: BaseException) -> Outcome:
    detail = str(error)
    match error:
        case Violation(forbidden=forbidden, part=part):
            return Outcome(
                Status.FAIL, detail, Cause.FORBIDDEN if forbidden else Cause.VIOLATION, part
            )
        case errors.Silence(part=part):
            return Outcome(Status.FAIL, detail, Cause.SILENCE, part)
        case errors.BadAnswer(part=part) | errors.Refused(part=part):
            return Outcome(Status.FAIL, detail, Cause.VIOLATION, part)
        case errors.Throttled(retry_after=wait):
            return Outcome(Status.SKIP, f"throttled: {detail}", Cause.THROTTLED, retry_after=wait)
        case Missing() | errors.NotGranted():
            return Outcome(Status.SKIP, detail, Cause.MISSING)
        case Unusable(part=part):
            return Outcome(Status.NOT_VALIDATED, detail, Cause.UNUSABLE, part)
        case errors.WireError(part=part):
            return Outcome(Status.ERROR, detail, Cause.UNREACHABLE, part)
        case InputError() | OSError():
            return Outcome(Status.ERROR, f"on this machine: {detail}", Cause.BUG, "meshwatch")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"in {frame.name}, line {frame.lineno}"
    detail = f"a bug in meshwatch: {type(error).__name__}: {detail} ({where})"
    return Outcome(Status.ERROR, detail, Cause.BUG, "meshwatch")


async def outcome_in_context(error: BaseException, context: Context) -> Outcome:
    if isinstance(error, errors.Silence):
        return outcome_of(await _underlying(error, context))
    outcome = outcome_of(error)
    if outcome.cause is Cause.VIOLATION and _said_not_now(context):
        return replace(outcome, cause=Cause.SILENCE)
    return outcome


async def _underlying(error: Exception, context: Context) -> Exception:
    """A service is not to blame for a silence that a dead broker or a denial explains."""
    ordinary = [link for link in context.links if not link.probing]
    for link in ordinary:
        if isinstance(link.failure, errors.NotGranted):
            return link.failure
    if not isinstance(error, errors.NoResponders):
        for link in ordinary:
            if link.lost:
                return link.failure or error
        with suppress(errors.NotGranted):
            try:
                await asyncio.gather(
                    *(link.barrier() for link in ordinary if not link.closed.is_set())
                )
            except errors.Unreachable as unreachable:
                return unreachable
    return error


def _said_not_now(context: Context) -> bool:
    """Whether the last answer only says that a service is unavailable, as during a restart."""
    answers = [it for it in context.tap.messages if it.direction == "in" and it.kind != "note"]
    if not answers:
        return False
    error = dig(parse_object(answers[-1].body), "error")
    return (
        (answers[-1].kind == "http" and answers[-1].status in (502, 503, 504))
        or dig(error, "code") == 503  # JetStream's
        or (dig(error, "code") == "INTERNAL_ERROR" and dig(error, "retryable") is True)
    )
