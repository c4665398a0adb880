"""When each check of a loop may run next. It does no I/O but the ledger's, and keeps no clock."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from meshwatch.checks.check import Check
from meshwatch.checks.harness.leases import admission_lookups, service_callers
from meshwatch.engine.watch.pacing import Costs, OverQuota, Pacer
from meshwatch.model.check_info import EXPLORE, WITNESSES, Quota
from meshwatch.model.pace import ALERT_SECONDS, cadence, loops, quiet_cadence
from meshwatch.model.result import Result, Traffic
from meshwatch.model.status import Cause
from meshwatch.model.target import Target
from meshwatch.spec.register import can_find_forbidden

# A red metered check is confirmed soon, then ever later, so that a sick mesh is not hammered.
_FIRST_RECHECK = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 15.0, 900.0
# A roll drops a marker at each restart, and must not set off every metered check each time.
_LEAST_GAP = 15.0
# A check that comes and goes must not keep the loop at the alert pace.
_NEW_RED_GAP = 3600.0
_CLEANUP_SECONDS = 60.0
_UNMEASURED = Traffic(60, 64 * 1024)


@dataclass
class _Slot:
    began: float = -math.inf
    requested_at: float = -math.inf
    """When it is due whatever its cadence: after a marker, a red or a throttle."""
    last_red: float = -math.inf
    brokers: int = 1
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
    costs: dict[Quota, float] = {_quota_for(check, it): n * runs for it, n in check.costs.items()}
    expected = sent or Traffic(_UNMEASURED.messages * runs, _UNMEASURED.bytes * runs)
    for quota, amount in zip((Quota.MESSAGES, Quota.BYTES), expected, strict=True):
        costs[quota] = max(costs.get(quota, 0), amount)
    return costs


def used_by(check: Check, result: Result) -> Costs:
    """What a run was seen to spend. A program outside may have spent more than we saw."""
    if check.driven and not result.built_in:
        return {}
    calls = sum(it.direction == "out" and it.kind == "http" for it in result.messages)
    return {
        _quota_for(check, Quota.SERVICE): len(service_callers(result.messages)),
        Quota.HTTP: calls,
        Quota.LOOKUPS: admission_lookups(check, result.messages),
    }


def _quota_for(check: Check, quota: Quota) -> Quota:
    return Quota.EXPLORING if quota is Quota.SERVICE and check.suite == EXPLORE else quota


def _urgency(check: Check) -> tuple[bool, ...]:
    """Quota and keys go to those that sort first. A ROLL BACK waits for the witnesses, which are
    quick, and something forbidden causes one at once. Exploring takes the longest."""
    return check.suite != WITNESSES, check.suite == EXPLORE, not can_find_forbidden(check.id)


class Schedule:
    def __init__(
        self, checks: Iterable[Check], target: Target, pacer: Pacer, *, slows_down: bool = False
    ) -> None:
        """With `slows_down`, the pace turns quiet once nothing has happened for a while."""
        self._checks = {check.id: check for check in checks}
        self._slots = {id: _Slot() for id in self._checks}
        self._target = target
        self._pacer = pacer
        self._alert_until = None if slows_down else math.inf
        self._slows_down = slows_down

    def is_alert(self, now: float) -> bool:
        if self._alert_until is None:
            self._alert_until = now + ALERT_SECONDS
        return now < self._alert_until

    def due(self, now: float) -> Iterator[Check]:
        """Those whose turn has come: the longest overdue first, and then by urgency."""
        alert, waiting = self.is_alert(now), []
        for id, check in self._checks.items():
            slot = self._slots[id]
            pause = cadence(check, self._target)
            if not alert:
                pause = quiet_cadence(check, self._target, slot.brokers)
            due = min(slot.requested_at, slot.began + pause)
            if loops(check, self._target) and now >= max(due, slot.throttled_until):
                waiting.append((due, _urgency(check), id))
        return (self._checks[id] for *_, id in sorted(waiting))

    def bring_forward(self, now: float) -> None:
        """The mesh may have changed: make every check due, and switch to the alert pace."""
        if self._slows_down:
            self._alert_until = now + ALERT_SECONDS
        for slot in self._slots.values():
            slot.requested_at = min(slot.requested_at, max(now, slot.began + _LEAST_GAP))

    def request(self, id: str, now: float) -> None:
        """The verdict wants another run of this check, whatever its cadence."""
        self._slots[id].requested_at = min(self._slots[id].requested_at, now)

    def is_requested(self, id: str, now: float) -> bool:
        return id in self._slots and self._slots[id].requested_at <= now

    def begin(
        self,
        check: Check,
        now: float,
        nodes: int,
        reserved: set[Quota],
        *,
        budget_only: bool = False,
    ) -> None:
        """Charge for a run, or raise OverQuota.

        A quota that one check had to wait for is added to `reserved`, and later checks of the
        sweep wait too, or small spenders would starve a large one for good. Exploring has a quota
        of its own, but waits too if it would take keys that those need next.
        """
        slot = self._slots[check.id]
        # So that a rerun which has to wait is not forgotten.
        slot.requested_at = min(slot.requested_at, now)
        costs = costs_of(check, nodes, slot.sent)
        awaited = {_quota_for(check, it) for it in check.costs}
        awaited.update(check.costs if check.keys else ())
        for quota in reserved & awaited:
            raise OverQuota(quota, 0)
        try:
            slot.ticket = self._pacer.admit(
                costs, check.deadline + _CLEANUP_SECONDS, budget_only=budget_only
            )
        except OverQuota as over:
            reserved.add(over.quota)
            raise
        slot.began, slot.requested_at, slot.brokers = now, math.inf, nodes

    def end(self, result: Result, now: float) -> None:
        slot = self._slots[result.id]
        self._pacer.settle(slot.ticket, result.sent, used_by(self._checks[result.id], result))
        slot.ticket = ""
        slot.sent = Traffic(*map(max, slot.sent or Traffic(), result.sent))
        if result.cause is Cause.THROTTLED:
            backoff = min(_FIRST_BACKOFF * 2 ** min(slot.throttles, 16), _LONGEST_BACKOFF)
            slot.throttles += 1
            slot.requested_at = now
            slot.throttled_until = now + max(backoff, result.retry_after or 0)
        elif result.counts:
            slot.throttles = 0
            slot.reds = slot.reds + 1 if result.is_new_red else 0
            if not slot.reds:
                return
            if slot.reds == 1 and now - slot.last_red > _NEW_RED_GAP and not self.is_alert(now):
                self.bring_forward(now)
            slot.last_red = now
            slot.requested_at = min(
                slot.requested_at, now + _FIRST_RECHECK * 2 ** min(slot.reds - 1, 16)
            )
