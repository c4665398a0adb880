"""Rate limits, as the real server keeps them."""

import time
from collections import deque

from meshwatch.lab.switchboard import Component, Switchboard
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json

_CALLS, _SECONDS = 60, 60
# Fewer than a flood has, since on a busy machine its first calls fall out of so short a window.
_FLOOD_CALLS, _FLOOD_SECONDS = 40, 2


class RateLimit:
    def __init__(self, calls: int, seconds: float) -> None:
        self._calls = calls
        self._seconds = seconds
        self._recent: deque[tuple[float, str]] = deque()
        self._counts: dict[str, int] = {}

    def wait_for(self, caller: str) -> float:
        """Count a call and give 0, or give the seconds until `caller` may call again."""
        now = time.monotonic()
        while self._recent and self._recent[0][0] <= now - self._seconds:
            _, old = self._recent.popleft()
            self._counts[old] -= 1
            if not self._counts[old]:
                del self._counts[old]
        if self._counts.get(caller, 0) >= self._calls:
            return next(at for at, who in self._recent if who == caller) + self._seconds - now
        self._recent.append((now, caller))
        self._counts[caller] = self._counts.get(caller, 0) + 1
        return 0


class ServiceLimit(Component):
    """Sixty calls a minute for each sender, over all services. A lab that lifts its limits, so
    that checks can loop fast, still stops a sender that floods it with one and the same call."""

    def __init__(self, switchboard: Switchboard, *, lifted: bool) -> None:
        super().__init__(switchboard)
        self._limit = RateLimit(*((_FLOOD_CALLS, _FLOOD_SECONDS) if lifted else (_CALLS, _SECONDS)))
        self._lifted = lifted
        self._stopped_until: dict[str, float] = {}

    def charge(self, request: Json, subject: str) -> None:
        """Raises RATE_LIMITED for a sender that is over the limit."""
        if wait := self.wait_for(request["from"], f"{subject} {request.get('payload')}"):
            advice = int(wait * 1000) + 1
            raise ProtocolError(
                "RATE_LIMITED", "too many calls", retryable=True, retry_after_ms=advice
            )

    def wait_for(self, sender: str, call: str) -> float:
        now = time.monotonic()
        self._stopped_until = {key: end for key, end in self._stopped_until.items() if end > now}
        if sender in self._stopped_until:
            return self._stopped_until[sender] - now
        wait = self._limit.wait_for(f"{sender} {call}" if self._lifted else sender)
        if wait and self._lifted:
            self._stopped_until[sender] = now + _SECONDS
        return wait
