"""Exit codes. Scripts rely on them."""

from collections.abc import Sequence
from enum import IntEnum

from meshwatch.model.result import Cause, Change, Result, Status


class Exit(IntEnum):
    OK = 0
    RED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def exit_of_run(results: Sequence[Result], *, ci: bool, strict: bool, updated: bool) -> Exit:
    if any(result.status is Status.NOT_VALIDATED for result in results):
        return Exit.RED
    if updated:
        return Exit.OK
    if any(it.change is Change.REGRESSION if ci else it.status.is_red for it in results):
        return Exit.RED
    return Exit.INCONCLUSIVE if strict and any(map(_inconclusive, results)) else Exit.OK


def _inconclusive(result: Result) -> bool:
    unrecorded = result.status.is_red and not (result.expected and result.expected.is_red)
    # A known failure never excuses a mesh that was not reached.
    untested = result.cause in (Cause.UNREACHABLE, Cause.BUG)
    return (
        unrecorded or untested or result.change is Change.LOST_COVERAGE or result.drift is not None
    )
