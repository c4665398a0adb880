"""The keys and names that play a sequence's roles, and what each key may still spend."""

import re
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.explore.steps import MOST_AT_ONCE, PLACEHOLDER, STRANGER, Sequence, calls_in
from meshwatch.model.check_info import CALLS_A_MINUTE, MOST_CALLS_A_KEY, Quota
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Throttled
from meshwatch.wire.link import Link

# For a key's clean-up, and for a call that is too large for the evidence to name its sender.
_SPARE = 2
# Seconds until a key may call again: the mesh counts by the minute.
_RATE_WINDOW, _LAB_WINDOW = 60, 2
_COPIES_A_CALL = 8
_MOST_BYTES = 5 * 2**20
# A run makes no call after this much of its deadline, which a slow mesh must not run into.
_DEADLINE_SHARE = 0.8
# What a placeholder is filled with: a key, a UUID, or a name from `ctx.stable`.
_FILLED = re.compile(r"U[A-Z2-7]{55}|[0-9a-f]{8}-[0-9a-f-]{27}|mw[0-9a-f]{16}")
LEASED = ("a", "b", "c", "d")


class OutOfBudget(Exception):
    """The run may make no further call. The message names what is used up."""


class Roles:
    def __init__(self, ctx: Context, link: Link, keys: int, calls: int) -> None:
        self.link = link
        self.leased = [ctx.identity() for _ in range(keys)]
        self.calls = 0
        self.most_calls = calls
        self.until = time.monotonic() + _DEADLINE_SHARE * ctx.check.deadline
        self.waits = True
        """Whether a key that has reached the mesh's rate limit waits for the next minute."""
        self._ctx = ctx
        self._calls_a_stranger = MOST_CALLS_A_KEY
        self._spent: Counter[str] = Counter()
        self._before = {it.public: self._spent_lately(it) for it in self.leased}
        self._keys: dict[str, KeyPair] = {}
        self._values: dict[str, str] = {}

    def fits(self, steps: Sequence, calls: int) -> bool:
        """Whether the run has spent at most `calls`, and each key would stay within its share."""
        wanted = [count for _, count in self._calls_by_role(steps)]
        spent = sorted(self._spent[it.public] for it in self.leased)
        # One more for each key, which the driver's `reset` spends to undo the last sequence.
        most = max((sum(it) + 1 for it in zip(wanted, spent, strict=False)), default=0)
        return self.calls + len(wanted) <= calls and most <= MOST_CALLS_A_KEY - _SPARE

    def begin(self, steps: Sequence) -> None:
        """Give the busiest role to the key that has spent least."""
        by_spending = sorted(self.leased, key=lambda it: self._spent[it.public])
        roles = dict.fromkeys([*(role for role, _ in self._calls_by_role(steps)), *LEASED])
        self._keys = dict(zip(roles, by_spending, strict=False))
        self._values = {}
        for role in self._keys:
            self.fill(f"<key:{role}>")

    def key(self, role: str) -> KeyPair:
        if role not in self._keys:
            if role in LEASED:
                raise ValueError(f"{self._ctx.check.id} leases no key for the role {role}")
            self._keys[role] = KeyPair.generate()
            self._values[f"<key:{role}>"] = self._keys[role].public
        return self._keys[role]

    def node(self, public: str) -> KeyPair:
        """The key that a `<node:…>` was filled in with."""
        return self._ctx.node(self.unfill(public).removeprefix("<node:").removesuffix(">"))

    async def caller(self, role: str) -> Client:
        """The role's client, for one call to a service. Raises OutOfBudget."""
        if role == STRANGER and self._spent[self.key(role).public] >= self._calls_a_stranger:
            del self._keys[role]  # A stranger owns nothing, so a new key can take over.
        return await self.client(self.key(role))

    def sender(self, role: str, copies: int = 1) -> Client:
        """The role's client, for messages that draw no answer. Only the run's total counts them,
        and counts many as several calls, so that shrinking them stays bounded."""
        self._require_room()
        self.calls += 1 + copies // _COPIES_A_CALL
        return Client(self.link, self.key(role), self._ctx.dialect)

    async def client(self, key: KeyPair) -> Client:
        """Like `caller`, for any key."""
        self._require_room()
        if self._spent[key.public] + self._before.get(key.public, 0) >= CALLS_A_MINUTE - _SPARE:
            await self._wait_for_next_window()
        self.calls += 1
        self._spent[key.public] += 1
        return _RetryingClient(self.link, key, self._ctx.dialect, self._wait_out)

    async def _wait_out(self, refusal: Throttled) -> None:
        """The mesh's rate limit is lower than the usual one, which we keep to."""
        if self.calls == 1:
            raise refusal  # Not our doing, so the whole run is better tried later.
        self._calls_a_stranger = MOST_AT_ONCE
        await self._wait_for_next_window(refusal.retry_after or 0)

    async def _wait_for_next_window(self, at_least: float = 0) -> None:
        seconds = max(at_least, _LAB_WINDOW if self._ctx.target.lab_unpaced else _RATE_WINDOW)
        if not self.waits or time.monotonic() + seconds > self.until:
            raise OutOfBudget("time to wait for the mesh's rate limit")
        await self._ctx.grace(seconds, "the mesh's rate limit")
        self._spent.clear()
        self._before.clear()

    def _require_room(self) -> None:
        if time.monotonic() > self.until:
            raise OutOfBudget("time")
        if self.calls >= self.most_calls or self._ctx.tap.sent_bytes > _MOST_BYTES:
            raise OutOfBudget("calls")

    def fill(self, value: Any) -> Any:
        """Put this sequence's real keys and names in place of its placeholders."""
        return _each_text(value, partial(PLACEHOLDER.sub, self._value_of))

    def unfill(self, value: Any) -> Any:
        """The reverse of `fill`."""
        known = {real: it for it, real in self._values.items()}
        return _each_text(value, partial(_FILLED.sub, lambda it: known.get(it[0], it[0])))

    def _value_of(self, placeholder: re.Match[str]) -> str:
        makers: dict[str, Callable[[str], str]] = {
            "key": lambda role: self.key(role).public,
            "node": lambda role: self._ctx.node(role).public,
            "name": self._ctx.stable,
            "new": lambda _: str(uuid.uuid4()),
        }
        if placeholder[0] not in self._values:
            self._values[placeholder[0]] = makers[placeholder[1]](placeholder[2])
        return self._values[placeholder[0]]

    def _calls_by_role(self, steps: Sequence) -> list[tuple[str, int]]:
        """How many calls each role with a leased key makes, the busiest first."""
        return Counter(it.by for it in calls_in(steps) if it.by in LEASED).most_common()

    def _spent_lately(self, key: KeyPair) -> int:
        standing = self._ctx.session.keyring.spending(key)
        return sum(it.amount for it in standing if it.quota == Quota.SERVICE)


class _RetryingClient(Client):
    """Repeats a call that drew RATE_LIMITED, once. The refused call has changed nothing."""

    def __init__(
        self,
        link: Link,
        key: KeyPair,
        dialect: Dialect,
        wait: Callable[[Throttled], Awaitable[None]],
    ) -> None:
        super().__init__(link, key, dialect)
        self._wait = wait

    async def call(self, subject: str, payload: Any, kind: str = "request", **members: Any) -> Json:
        try:
            return await super().call(subject, payload, kind, **members)
        except Throttled as refusal:
            await self._wait(refusal)
        return await super().call(subject, payload, kind, **members)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: _each_text(it, change) for name, it in value.items()}
    return [_each_text(it, change) for it in value] if isinstance(value, list) else value
