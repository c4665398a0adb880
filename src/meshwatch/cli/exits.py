"""Exit codes. Scripts rely on them."""

from collections.abc import Sequence
from enum import IntEnum

from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Change, Status
from meshwatch.verdict.decision import Decision


class Exit(IntEnum):
    OK = 0
    RED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


EXITS = {Decision.PROCEED: Exit.OK, Decision.ROLL_BACK: Exit.RED, Decision.HOLD: Exit.INCONCLUSIVE}


def exit_of_run(results: Sequence[Result], *, ci: bool, strict: bool, updated: bool) -> Exit:
    if any(result.status is Status.NOT_VALIDATED for result in results):
        return Exit.RED
    is_void = any(result.cause in (Cause.STALLED, Cause.CLOCK) for result in results)
    if updated:
        return Exit.INCONCLUSIVE if is_void else Exit.OK
    if any(it.change is Change.REGRESSION if ci else it.status.is_red for it in results):
        return Exit.RED
    is_unclear = is_void or (strict and any(map(_inconclusive, results)))
    return Exit.INCONCLUSIVE if is_unclear else Exit.OK


def _inconclusive(result: Result) -> bool:
    # `run` accepts a forbidden success that the baseline records, though a gate rolls back on it.
    recorded = result.expected is not None and result.expected.is_red
    causes = {failure.cause for failure in result.new_failures}
    new = result.is_new_red and not (recorded and causes == {Cause.FORBIDDEN})
    return new or result.change is Change.LOST_COVERAGE or result.drift is not None
