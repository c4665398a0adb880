"""One run of one check. A run that our own stall or clock has spoilt gives no verdict."""

import asyncio
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from meshwatch.checks.check import Check
from meshwatch.checks.harness.attempt import attempt, obstacle
from meshwatch.checks.harness.outcome import Outcome, not_run
from meshwatch.engine import clock
from meshwatch.engine.run.expected import ExpectedResults
from meshwatch.engine.run.stalls import Stalls
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import Footprint
from meshwatch.model.exchanges import exchanges
from meshwatch.model.result import Result
from meshwatch.model.status import TIMEOUTS, Cause, Status, UnderTest
from meshwatch.model.text import span
from meshwatch.model.timeline import Run

# After a stall this long our request may have been late, so even a wrong answer is not trusted.
_LATE_SECONDS = 1.0
_NOT_ALLOWED = Outcome(
    Status.SKIP, "it changes the mesh for good: allow that with --allow-lasting", Cause.MISSING
)


def barrier_to(check: Check, session: Session, *, allow_lasting: bool) -> Outcome | None:
    """Why `check` would not run, as far as can be told without touching the mesh."""
    target = session.target
    # As upstream has it, naming two test registrars allows handles to be moved between them.
    moves_allowed = check.profile == "naming" and target.registrar_a and target.registrar_b
    allowed = allow_lasting or target.is_lab or moves_allowed
    barred = check.footprint is Footprint.LASTING and not allowed
    return obstacle(check, session) or (_NOT_ALLOWED if barred else None)


class Runner:
    def __init__(self, session: Session, expected: ExpectedResults, stalls: Stalls) -> None:
        self._session = session
        self._expected = expected
        self._stalls = stalls

    async def run(
        self, check: Check, cancel: asyncio.Event | None, barrier: Outcome | None = None
    ) -> Result:
        if barrier is not None:
            return self._expected.judge(not_run(check, barrier))
        self._session.waived = frozenset(self._expected.baseline.waivers)
        began = clock.now()
        with self._stalls.closely():
            result = self._expected.judge(await attempt(check, self._session, cancel))
        # Stalls count from when the body began, not from while it waited for its keys.
        began = max(began, min(self._began(result), clock.now() - result.duration_ms / 1000))
        if not result.counts or not (fault := self._our_fault(check, result, began)):
            return result
        cause, detail = fault
        detail = f"no verdict: {detail}"
        unblamed = replace(result, part=None, nodes=(), drift=None, waived=())
        return replace(unblamed, status=Status.SKIP, cause=cause, detail=detail, headline="")

    def as_fact(self, result: Result, after: int, **circumstances: Any) -> Run:
        run = Run.of(result, after=after, **circumstances)
        return run if run.is_new_red or run.disturbed else replace(run, trips=self._trips(result))

    def _our_fault(self, check: Check, result: Result, began: float) -> tuple[Cause, str] | None:
        causes = {failure.cause for failure in result.new_failures}
        if Cause.FORBIDDEN in causes and check.under_test is UnderTest.BROKER:
            return None  # Our clock being off cannot explain what a broker lets through.
        if self._stalled(check, result, causes, began):
            lost = span(self._stalls.lost(began, clock.now()))
            return Cause.STALLED, f"this machine was suspended or too busy for {lost} of the run"
        if causes and check.needs_target and (problem := self._session.clock.problem):
            return Cause.CLOCK, problem
        return None

    def _stalled(self, check: Check, result: Result, causes: set[Cause], began: float) -> bool:
        """Whether a stall of ours could account for how it ended."""
        patience, longest = self._session.target.patience, self._stalls.longest(began)
        if check.needs_target and longest >= max(patience, _LATE_SECONDS):
            return True
        if not causes or Cause.FORBIDDEN in causes:
            return False
        if not causes.issubset(TIMEOUTS):
            return check.needs_target and Cause.VIOLATION in causes and longest >= _LATE_SECONDS
        out_of_time = result.duration_ms / 1000 >= check.deadline
        lost_half = self._stalls.lost(began, clock.now()) >= check.deadline / 2
        return (out_of_time and lost_half) or self._stalls.starved(began, patience)

    def _trips(self, result: Result) -> dict[str, float]:
        """The median round trip for each kind of request, less the time that we were stalled."""
        began, times = self._began(result), defaultdict(list)
        for part, request, sent, answer in exchanges(result.messages):
            start, end = began + sent.at_ms / 1000, began + answer.at_ms / 1000
            times[f"{part} {request}"].append((end - start - self._stalls.lost(start, end)) * 1000)
        return {request: round(statistics.median(ms), 1) for request, ms in times.items()}

    def _began(self, result: Result) -> float:
        return clock.now() - (time.time() - result.at)
