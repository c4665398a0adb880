"""A rate limit over a sliding window, as the real services keep them."""

import time
from collections import deque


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
