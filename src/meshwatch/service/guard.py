"""Who may ask a watcher what, how much and how often."""

import hmac
import math
from collections.abc import Hashable, Mapping
from enum import IntEnum

from aiohttp import web

from meshwatch.engine import clock
from meshwatch.model.text import Secret

MAX_BODY_BYTES = 64 * 1024
PER_SECOND, BURST = 50, 500
"""Requests for each token, and for each address that shows none."""
_MOST_COUNTED = 10_000
_WORK_SHARE, _WORK_BURST_SECONDS = 0.2, 2.0


class Role(IntEnum):
    ANONYMOUS = 0
    READER = 1
    OPERATOR = 2


class Refusal(Exception):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status

    def response(self) -> web.Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
        return web.json_response(
            {"error": str(self)}, status=self.status, headers=headers.get(self.status)
        )


class RateLimit:
    """A token bucket for each sender: `burst` at once, and then `per_second`."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._full_at: dict[Hashable, float] = {}
        """When each will have its whole burst again."""

    @classmethod
    def of_cpu_time(cls) -> "RateLimit":
        """In seconds of work, for answers that take CPU time from the checks."""
        return cls(_WORK_SHARE, _WORK_BURST_SECONDS)

    def wait(self, sender: Hashable) -> float:
        """Seconds until it has some left."""
        full_at = self._full_at.get(sender, -math.inf)
        return max(full_at - self._burst / self._per_second - clock.now(), 0)

    def use(self, sender: Hashable, amount: float) -> None:
        full_at = max(self._full_at.pop(sender, -math.inf), clock.now())
        self._full_at[sender] = full_at + amount / self._per_second
        if len(self._full_at) > _MOST_COUNTED:
            del self._full_at[next(iter(self._full_at))]


class Guard:
    def __init__(self, tokens: Mapping[Role, Secret]) -> None:
        self._tokens = {role: token.reveal().encode() for role, token in tokens.items()}
        self._requests = RateLimit(PER_SECOND, BURST)

    def role_of(self, token: str) -> Role:
        shown = token.strip().encode(errors="replace")
        known = (role for role, it in self._tokens.items() if hmac.compare_digest(it, shown))
        return next(known, Role.ANONYMOUS)

    def admit(self, role: Role, needed: Role, address: str | None) -> None:
        """Raises Refusal. Requests with no token count by address, and use up no token's limit."""
        sender = role or (address, needed is Role.ANONYMOUS)
        if self._requests.wait(sender):
            raise Refusal(429, f"over {PER_SECOND} requests a second; ask less often")
        self._requests.use(sender, 1)
        if role < needed and role is Role.ANONYMOUS:
            raise Refusal(401, "the token is wrong or missing; it goes in the Authorization header")
        if role < needed:
            raise Refusal(403, "this token can only read")
