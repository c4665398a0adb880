"""Keeping all the meshwatch processes on this machine inside a mesh's limits.

A run is charged its most before it starts, and the charge stands until a whole window after the
run ends. So no window can hold more calls than the charges allowed, whenever in a run they fall.
"""

import math
import os
import time
from collections.abc import Callable, Mapping

from meshwatch.model.check_info import Quota
from meshwatch.model.mesh import Survey
from meshwatch.model.result import Traffic
from meshwatch.model.target import Target
from meshwatch.model.text import span
from meshwatch.store.ledger import Charge, Ledger

HOUR, DAY = 3600, 86400
WINDOWS = {
    Quota.SERVICE: 60,
    Quota.EXPLORING: 60,
    Quota.HTTP: 60,
    Quota.ADMISSION: HOUR,
    Quota.LOOKUPS: 60,
    Quota.MESSAGES: DAY,
    Quota.BYTES: DAY,
}
_LONGEST_RUN = HOUR
BURST = 1800
"""Service calls a minute, by all our keys together."""
EXPLORING = 6000
"""Likewise for exploring, which so delays no other check. It is room for a rollout's two sweeps,
with what each may need to shrink a finding."""
LOOKUPS = 36
"""Of the 60 a minute that admission has for everyone. Past those it drops registered senders for
five minutes. This is room for a rollout's three sweeps."""
# The specification suggests 30 HTTP calls a minute for an address. The server alone sets no limit.
_PLATFORM_HTTP, _SERVER_HTTP = 28, 120

Costs = Mapping[Quota, float]


class OverQuota(Exception):
    def __init__(self, quota: Quota, wait: float) -> None:
        daily = WINDOWS[quota] == DAY
        limit = f"the daily budget of {quota}" if daily else f"the mesh's limit on {quota}"
        super().__init__(f"paced by {limit}" + (f", for {span(wait)}" if daily and wait else ""))
        self.quota, self.is_daily = quota, daily


class Pacer:
    def __init__(self, target: Target, clock: Callable[[], float] = time.time) -> None:
        self._ledger = Ledger(target)
        self._clock = clock
        self.limits: dict[Quota, float] = {}
        if not target.lab_unpaced:
            # Each key is held to its own limit when it is leased. This bounds their sum.
            self.limits = {Quota.SERVICE: BURST, Quota.HTTP: _PLATFORM_HTTP, Quota.LOOKUPS: LOOKUPS}
            self.limits[Quota.EXPLORING] = EXPLORING
        if target.daily_messages:
            self.limits[Quota.MESSAGES] = target.daily_messages
        if target.daily_bytes:
            self.limits[Quota.BYTES] = target.daily_bytes
        self._unrecorded = Traffic()

    def fit_to(self, survey: Survey) -> None:
        if Quota.HTTP in self.limits:
            alone = survey.parts.get("sandbox") is survey.parts.get("naming") is False
            self.limits[Quota.HTTP] = _SERVER_HTTP if alone else _PLATFORM_HTTP

    def admit(self, costs: Costs, seconds: float, *, budget_only: bool = False) -> str:
        """Charge for a run of up to `seconds`, and give its ticket. Raises OverQuota, but with
        `budget_only` just for a daily budget or for look-ups."""
        costs = {
            quota: amount for quota, amount in costs.items() if amount and quota in self.limits
        }
        if not costs:
            return ""
        ticket, now = os.urandom(8).hex(), self._clock()
        with self._ledger.charges() as charges:
            self._expire_and_record(charges, now)
            for quota, amount in costs.items():
                standing = [charge for charge in charges if charge.quota == quota]
                daily = WINDOWS[quota] == DAY
                over = sum(charge.amount for charge in standing) + amount > self.limits[quota]
                paced = quota is Quota.LOOKUPS or not budget_only
                if over and (daily or (standing and paced)):
                    raise OverQuota(quota, min((it.until for it in standing), default=now) - now)
            charges += (
                Charge(quota, amount, now + seconds + WINDOWS[quota], ticket)
                for quota, amount in costs.items()
            )
        return ticket

    def settle(self, ticket: str, sent: Traffic, used: Costs | None = None) -> None:
        """The run has ended. Its traffic, and what is in `used`, is now charged as measured."""
        self._unrecorded = Traffic(*map(sum, zip(self._unrecorded, sent, strict=True)))
        if not ticket:
            return
        now = self._clock()
        with self._ledger.charges() as charges:
            for charge in charges:
                if charge.ticket == ticket:
                    window = WINDOWS[Quota(charge.quota)]
                    charge.amount = (used or {}).get(Quota(charge.quota), charge.amount)
                    charge.ticket, charge.until = "", now + (0 if window == DAY else window)
            self._expire_and_record(charges, now)

    def seconds_until_room(self, quota: Quota) -> float:
        """Until all that has lately been spent of a quota could be spent again."""
        with self._ledger.charges() as charges:
            self._expire_and_record(charges, now := self._clock())
            standing = sorted((it.until, it.amount) for it in charges if it.quota == quota)
        spent, wait = sum(amount for _, amount in standing), 0.0
        over = 2 * spent - self.limits.get(quota, math.inf)
        while standing and over > 0:
            until, amount = standing.pop(0)
            over, wait = over - amount, until - now
        return min(wait, WINDOWS[quota])

    def spent_today(self) -> Traffic:
        with self._ledger.charges() as charges:
            self._expire_and_record(charges, self._clock())
            messages, size = (
                int(sum(it.amount for it in charges if it.quota == quota and not it.ticket))
                for quota in (Quota.MESSAGES, Quota.BYTES)
            )
        return Traffic(messages, size)

    def _expire_and_record(self, charges: list[Charge], now: float) -> None:
        """Drop what has lapsed, and add the measured traffic to this hour's charge."""
        charges[:] = [it for it in charges if it.until > now and it.quota in WINDOWS]
        for charge in charges:
            # A clock that was set back must not stretch a charge.
            longest = WINDOWS[Quota(charge.quota)]
            longest += _LONGEST_RUN if charge.ticket or longest == DAY else 0
            charge.until = min(charge.until, now + longest)
        until = math.ceil(now / HOUR) * HOUR + DAY
        for quota, amount in zip((Quota.MESSAGES, Quota.BYTES), self._unrecorded, strict=True):
            same = (it for it in charges if (it.quota, it.until, it.ticket) == (quota, until, ""))
            if hour := next(same, None):
                hour.amount += amount
            elif amount:
                charges.append(Charge(quota, amount, until))
        self._unrecorded = Traffic()
