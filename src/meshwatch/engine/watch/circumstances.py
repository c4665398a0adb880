"""What was going on around a run, which decides how much its red weighs."""

from meshwatch.checks.check import Check
from meshwatch.engine import clock
from meshwatch.engine.record.record import Record
from meshwatch.engine.run.runner import Runner
from meshwatch.engine.run.stalls import Stalls
from meshwatch.engine.watch.brokers import BrokerWatch
from meshwatch.engine.watch.services import ServiceWatch
from meshwatch.engine.watch.sweeper import Start
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, UnderTest
from meshwatch.model.timeline import Run


class Circumstances:
    def __init__(
        self,
        record: Record,
        runner: Runner,
        brokers: BrokerWatch,
        services: ServiceWatch,
        stalls: Stalls,
        patience: float,
    ) -> None:
        self._record, self._runner, self._stalls = record, runner, stalls
        self._brokers, self._services, self._patience = brokers, services, patience
        self._last_result: dict[str, float] = {}

    def as_fact(self, check: Check, result: Result, start: Start) -> Run:
        fold, brokers = self._record.fold, self._brokers
        if not fold.terms.loops:
            # A single sweep has no standing connections, and cannot time a silence.
            disturbed = fold.was_disturbed(start.last_fact, clock.now() - result.duration_ms / 1000)
            return self._runner.as_fact(
                result, start.last_fact, disturbed=disturbed, unsettled=True
            )
        last = self._last_result.get(check.id, start.at)
        if result.counts:
            self._last_result[check.id] = clock.now()
        deploying = fold.was_deploying(start.last_fact)
        restarted = brokers.disturbed_since(start.at) or (
            check.under_test is not UnderTest.BROKER and self._services.disturbed_since(start.at)
        )
        # Each broker of a roll may silence a check in turn. Where the check has a result for each
        # broker, those silences are timed apart anyway.
        rolled = not result.nodes and brokers.changed_since(last)
        red = [node.url for node in result.nodes if node.status.is_red]
        only_ours = result.cause is Cause.UNREACHABLE and not brokers.are_down(red)
        suspended = self._stalls.longest(last) >= self._patience
        return self._runner.as_fact(
            result,
            start.last_fact,
            disturbed=check.needs_target and (deploying or restarted),
            in_outage=bool(self._record.activity.outage),
            unsettled=deploying
            or rolled
            or only_ours
            or suspended
            or brokers.rolling.is_draining(),
        )
