"""When each check of a loop may run next. It does no I/O but the ledger's, and keeps no clock."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from meshwatch.checks.check import Check, Quota
from meshwatch.engine.options import cadence, loops
from meshwatch.engine.pacing import Costs, OverQuota, Pacer
from meshwatch.model.result import Cause, Result, Traffic
from meshwatch.model.target import Target

# A red metered check is confirmed soon, then ever later, so that a sick mesh is not hammered.
_FIRST_RECHECK = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 15.0, 900.0
# A roll drops a marker at each restart, and must not set off every metered check each time.
_LEAST_GAP = 30.0
_CLEANUP_SECONDS = 60.0
_UNMEASURED = Traffic(60, 64 * 1024)


@dataclass
class _Turn:
    began: float = -math.inf
    due: float = -math.inf
    throttled_until: float = -math.inf
    reds: int = 0
    throttles: int = 0
    ticket: str = ""
    sent: Traffic | None = None


def costs_of(check: Check, nodes: int, sent: Traffic | None = None) -> Costs:
    """The most that one run may spend. Its traffic is taken to be its largest so far."""
    if not check.needs_target:
        return {}
    runs = nodes if check.per_node else 1
    costs: dict[Quota, float] = {quota: amount * runs for quota, amount in check.costs.items()}
    expected = sent or Traffic(_UNMEASURED.messages * runs, _UNMEASURED.bytes * runs)
    for quota, amount in zip((Quota.MESSAGES, Quota.BYTES), expected, strict=True):
        costs[quota] = max(costs.get(quota, 0), amount)
    return costs


class Schedule:
    def __init__(self, checks: Iterable[Check], target: Target, pacer: Pacer) -> None:
        self._checks = {check.id: check for check in checks}
        self._turns = {id: _Turn() for id in self._checks}
        self._target = target
        self._pacer = pacer

    def due(self, now: float) -> Iterator[Check]:
        """Those whose turn has come, the longest overdue first."""
        for id, turn in sorted(self._turns.items(), key=lambda entry: entry[1].due):
            if loops(self._checks[id], self._target) and now >= max(turn.due, turn.throttled_until):
                yield self._checks[id]

    def bring_forward(self, now: float) -> None:
        for turn in self._turns.values():
            turn.due = min(turn.due, max(now, turn.began + _LEAST_GAP))

    def begin(self, check: Check, now: float, nodes: int, reserved: set[Quota]) -> None:
        """Charge for a run, or raise OverQuota.

        A quota that one check had to wait for is added to `reserved`, and later checks of the
        sweep wait too, or small spenders would starve a large one for good.
        """
        turn = self._turns[check.id]
        costs = costs_of(check, nodes, turn.sent)
        for quota in reserved & check.costs.keys():
            raise OverQuota(quota, 0)
        try:
            turn.ticket = self._pacer.admit(costs, check.deadline + _CLEANUP_SECONDS)
        except OverQuota as over:
            reserved.add(over.quota)
            raise
        turn.began, turn.due = now, now + cadence(check, self._target)

    def end(self, result: Result, now: float) -> None:
        turn = self._turns[result.id]
        self._pacer.settle(turn.ticket, result.sent)
        turn.ticket = ""
        turn.sent = Traffic(*map(max, turn.sent or Traffic(), result.sent))
        if result.cause is Cause.THROTTLED:
            backoff = min(_FIRST_BACKOFF * 2 ** min(turn.throttles, 16), _LONGEST_BACKOFF)
            turn.throttles += 1
            turn.due = now
            turn.throttled_until = now + max(backoff, result.retry_after or 0)
        elif result.counts:
            turn.throttles = 0
            turn.reds = turn.reds + 1 if result.status.is_red else 0
            if turn.reds:
                turn.due = min(turn.due, now + _FIRST_RECHECK * 2 ** min(turn.reds - 1, 16))
