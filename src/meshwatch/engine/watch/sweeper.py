"""Starting the checks whose turn has come, and putting their results on record."""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from meshwatch.checks import needs
from meshwatch.checks.check import Check
from meshwatch.checks.harness.outcome import Outcome
from meshwatch.engine import clock, events
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.record.record import Record
from meshwatch.engine.run.runner import Runner, barrier_to
from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.engine.watch.schedule import Schedule
from meshwatch.engine.watch.supervisor import Supervisor
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import EXPLORE, Footprint, Quota
from meshwatch.model.facts import Concern
from meshwatch.model.pace import is_constant, loops
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.model.text import few
from meshwatch.model.timeline import Run
from meshwatch.spec.register import can_find_forbidden
from meshwatch.verdict.decision import Reason
from meshwatch.verdict.judgement import checks_to_repeat
from meshwatch.verdict.rollout_status import is_run_elsewhere

# A check that the verdict asks for runs again soon, then ever later.
_FIRST_REPEAT, _LONGEST_REPEAT = 2.0, 600.0
# Our own load may have caused a stall or slowness, so most other checks wait for this long.
_BACK_OFF_SECONDS = 10.0
_TRIES = 3  # In a single sweep, for a run that our own stall has spoilt.
_QUOTA_SECONDS = 0.25
_FREE_MACHINE = "They run again by themselves. If this lasts, watch from a machine with less to do."


@dataclass(frozen=True)
class Start:
    """When a run began, by the clock and on the record."""

    at: float
    last_fact: int


@dataclass
class _Attempt:
    task: asyncio.Task[None]
    cancel: asyncio.Event
    again: bool = False


class Sweeper:
    def __init__(
        self,
        checks: Iterable[Check],
        session: Session,
        options: LoopOptions,
        pacer: Pacer,
        runner: Runner,
        record: Record,
        tasks: Supervisor,
        as_fact: Callable[[Check, Result, Start], Run],
    ) -> None:
        self._checks = {check.id: check for check in checks}
        self._session, self._options, self._runner = session, options, runner
        self._record, self._tasks, self._as_fact = record, tasks, as_fact
        self._schedule = Schedule(
            self._checks.values(), session.target, pacer, slows_down=options.slows_down
        )
        self._attempts: dict[str, _Attempt] = {}
        self._repeats: dict[str, tuple[float, float]] = {}
        """When the verdict last asked for each check, and how long until it may again."""
        self._stalled: set[str] = set()
        """The checks whose last run our own stall has spoilt."""
        self._stored: dict[str, Run] = {}
        """This process's last run of each check on record, since all last had to pass anew."""
        self._constant = {id for id, it in self._checks.items() if is_constant(it, session.target)}
        self._backed_off_at = -math.inf
        self.results: dict[str, Result] = {}
        """Of a single sweep, even those that do not count."""
        self.sweeps = self.sweeps_since_change = 0
        self.cheap_only = False
        """During a deploy only the cheap checks run, which spend none of the mesh's quotas."""

    async def sweep(self) -> None:
        """Start what is due and not still running, and return when the cheap ones have ended."""
        await self._record.catch_up()  # So that a marker just dropped comes before these runs.
        began, started = clock.now(), []
        reserved: set[Quota] = set()
        self._schedule_for_verdict(began)
        suspects = self._suspects_to_rerun(began)
        # Exploring takes most of the keys' calls, which that rollout needs for its own verdict.
        rollout_elsewhere = is_run_elsewhere(self._record.fold, began)
        readiness = self._record.fold.readiness
        done = {id for id in self._constant & self._stored.keys() if readiness.is_current(id)}
        for check in (it for it in self._schedule.due(began) if it.id not in done):
            # In an outage the checks that need no credential go on, and show it as a red.
            suspended = self._record.activity.outage and needs.CREDENTIAL in check.needs
            is_cheap = check.footprint is Footprint.CHEAP and check.needs_target
            waits = suspects and not (is_cheap or check.id in suspects)
            if self.cheap_only:
                waits = not is_cheap or Quota.HTTP in check.costs
            waits = waits or (check.suite == EXPLORE and rollout_elsewhere)
            if not (suspended or waits) and check.id not in self._attempts:
                self._launch(check, reserved)
                if check.footprint is Footprint.CHEAP and check.id in self._attempts:
                    started.append(self._attempts[check.id].task)
        if started:
            await asyncio.wait(started)
        self._end_sweep(began)

    async def sweep_once(self) -> None:
        """Run every check, whatever its pace, and return when all have ended."""
        await self._record.catch_up()
        began = clock.now()
        # The longest and those with second looks first, so that they wait while the others work.
        due = sorted(
            self._checks.values(), key=lambda it: (-it.deadline, not can_find_forbidden(it.id))
        )
        for _ in range(_TRIES):
            while due := [check for check in due if not self._launch(check, set())]:
                await asyncio.sleep(_QUOTA_SECONDS)
            await self.until_idle()
            # The stall may have been the sweep's own doing, so a retry waits for the others.
            stalled = (
                self._checks[id] for id, it in self.results.items() if it.cause is Cause.STALLED
            )
            due = [check for check in stalled if check.footprint is not Footprint.LASTING]
        self._end_sweep(began)

    def start_over(self) -> None:
        """Run every check again as soon as the quotas allow."""
        self._repeats.clear()
        self._stored.clear()
        self.sweeps_since_change = 0
        self._schedule.bring_forward(clock.now())

    def make_all_due(self) -> None:
        """Make every check due at once, so that those with second looks start first."""
        for id in self._checks:
            self._schedule.request(id, -math.inf)

    async def rerun(self, id: str) -> None:
        if running := self._attempts.get(id):
            running.again = True
            return
        await self._record.catch_up()
        if id not in self._attempts:
            self._launch(self._checks[id], set())

    def cancel(self, id: str) -> None:
        if running := self._attempts.get(id):
            running.again = False
            running.cancel.set()

    async def end(self) -> None:
        """Cancel what runs, and let it clean up."""
        for id in self._attempts:
            self.cancel(id)
        await self.until_idle()

    async def until_idle(self) -> None:
        """Return once what runs now has ended."""
        if running := [it.task for it in self._attempts.values()]:
            await asyncio.wait(running)

    def _end_sweep(self, began: float) -> None:
        self.sweeps += 1
        self.sweeps_since_change += 1
        ended = clock.now()
        self._record.publish(events.SweepFinished(self.sweeps, (ended - began) * 1000, ended))

    def _suspects_to_rerun(self, now: float) -> set[str]:
        """The checks that stalled or were slow, if they should now be rerun with few others."""
        suspects = {*self._stalled, *(id for it in self._record.verdict.slow for id in it.checks)}
        if suspects and now > self._backed_off_at + 3 * _BACK_OFF_SECONDS:
            self._backed_off_at = now
        return suspects if now < self._backed_off_at + _BACK_OFF_SECONDS else set()

    def _schedule_for_verdict(self, now: float) -> None:
        fold = self._record.fold
        if self._record.verdict.kind is Reason.WAITING:
            for id in fold.readiness.runs_left().keys() & {*fold.terms.each_sweep}:
                if id not in self._attempts:
                    self._schedule.request(id, now)
        for id in {*self._stalled, *checks_to_repeat(fold, now)} - self._attempts.keys():
            if self._schedule.is_requested(id, now):
                continue  # Its previous rerun has not started yet, so do not back off further.
            called, pause = self._repeats.get(id, (now, 0))
            if now > called + 2 * _LONGEST_REPEAT:
                pause = 0
            if id in self._checks and now >= called + pause:
                self._repeats[id] = now, min(max(2 * pause, _FIRST_REPEAT), _LONGEST_REPEAT)
                self._schedule.request(id, now)

    def _launch(self, check: Check, reserved: set[Quota]) -> bool:
        """False if it has to wait for a quota."""
        if self._tasks.stopping.is_set():
            return True
        start, once = Start(clock.now(), self._record.last_fact), self._options.once
        # A loop runs a lasting check only when the operator asks for it by name.
        barrier = barrier_to(
            check, self._session, allow_lasting=self._options.allow_lasting or not once
        )
        try:
            if barrier is None:
                brokers = len(self._session.membership.places())
                self._schedule.begin(check, start.at, brokers, reserved, budget_only=once)
        except OverQuota as over:
            if not (once and over.is_daily):
                if self._record.activity.deferred.get(check.id) != str(over):
                    self._defer(check.id, str(over))
                return False
            barrier = Outcome(Status.SKIP, f"throttled: {over}", Cause.THROTTLED)
        cancel = asyncio.Event()
        task = self._tasks.spawn(self._attempt(check, barrier, start, cancel))
        self._attempts[check.id] = _Attempt(task, cancel)
        self._record.activity.running[check.id] = start.at
        self._record.activity.deferred.pop(check.id, None)
        self._record.publish(events.CheckStarted(check.id, start.at))
        return True

    async def _attempt(
        self, check: Check, barrier: Outcome | None, start: Start, cancel: asyncio.Event
    ) -> None:
        try:
            if check.suite == EXPLORE and self._session.looping and barrier is None:
                # Queue behind the other checks, and use the processor during their second looks.
                async with self._session.turns:
                    pass
            result = await self._runner.run(check, cancel, barrier)
            if barrier is None:
                paced = replace(result, cause=Cause.THROTTLED) if _was_throttled(result) else result
                self._schedule.end(paced, clock.now())
            if self._options.once:
                self.results[check.id] = result
                if result.is_new_red:  # Another process may have seen a restart that explains it.
                    await self._record.catch_up()
            if result.counts or not self._tasks.stopping.is_set():
                self._record_result(check, result, self._as_fact(check, result, start))
                await self._record.catch_up()
        finally:
            again = self._attempts.pop(check.id).again
        if again:
            self._launch(check, set())

    def _record_result(self, check: Check, result: Result, run: Run) -> None:
        causes = {result.cause, *(failure.cause for failure in result.new_failures)}
        if result.counts:
            self._stalled.discard(check.id)
        if result.counts and not self._repeats_a_skip(run):
            self._stored[check.id] = run
            self._record.add_result(result, run)
        elif result.counts or Cause.CANCELLED in causes:
            self._record.activity.running.pop(check.id)
            self._record.publish(events.CheckFinished(result, run, clock.now()))
        else:
            self._defer(check.id, "throttled" if _was_throttled(result) else result.detail)
            if Cause.STALLED in causes and loops(check, self._session.target):
                self._stalled.add(check.id)
        stalled = tuple(sorted(self._stalled))
        reason = f"this machine stalled, so {few(stalled)} gave no verdict" if stalled else None
        self._record.add_if_changed(Concern("stall", reason, _FREE_MACHINE, stalled, own=True))

    def _repeats_a_skip(self, run: Run) -> bool:
        """Whether the history has this very skip already. It is then published, but not stored."""
        fold, last = self._record.fold, self._stored.get(run.check)
        if run.is_witness and fold.rollout:  # It must be seen to be tried after the last look.
            return False
        return last is not None and last.is_same_skip(run) and fold.readiness.knows_skip(run)

    def _defer(self, id: str, reason: str) -> None:
        self._record.activity.running.pop(id, None)
        self._record.activity.deferred[id] = reason
        self._record.publish(events.CheckDeferred(id, reason))


def _was_throttled(result: Result) -> bool:
    """Whether it was throttled midway, having found only failures that the baseline knows."""
    return not result.counts and Failure(None, Cause.THROTTLED) in result.failures
