"""Verdicts for Argo Rollouts and Flagger, which ask again and again once they have deployed."""

import asyncio
import math
from collections.abc import Hashable
from contextlib import suppress

from meshwatch.engine import clock
from meshwatch.engine.events import Event, VerdictChanged
from meshwatch.engine.watcher import Recheck
from meshwatch.model.errors import InputError
from meshwatch.service.feed import Feed
from meshwatch.verdict.decision import Decision, Verdict
from meshwatch.verdict.freshness import before_recheck

_MOST_REMEMBERED = 1000
# A question that was not asked for this long is about another deploy, though its name be the same.
_FORGOTTEN_SECONDS = 600.0
# Any reader can order rechecks, and back to back they would never let the verdict be PROCEED. So a
# recheck gets time to end, and the next waits for as long as that one took, up to a limit.
_RECHECK_SECONDS, _LONGEST_PAUSE = 300.0, 60.0
_ORDER_SECONDS = 3.0


class Promotions:
    """A PROCEED from before a deploy says nothing of it. So the first question about each deploy
    makes every check pass anew, and gets a go-ahead only after that."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._asked: dict[Hashable, tuple[float, float]] = {}
        """When each was first and last asked about."""
        self._underway: float | None = None
        """When the recheck was ordered that has yet to give a go-ahead."""
        self._next_recheck_at = -math.inf
        self._rechecked = -math.inf, -math.inf
        """When the last recheck that took effect was ordered, and when the watcher confirmed it."""
        feed.listeners.append(self._on_event)

    async def verdict(self, deploy: Hashable) -> Verdict:
        now = clock.now()
        first, last = self._asked.pop(deploy, (now, now))
        first = now if now > last + _FORGOTTEN_SECONDS else first
        self._asked[deploy] = first, now
        if len(self._asked) > _MOST_REMEMBERED:
            del self._asked[next(iter(self._asked))]
        if first > self._rechecked[0] and now > self._next_recheck_at and self._feed.is_alive:
            self._underway, self._next_recheck_at = now, now + _RECHECK_SECONDS
            with suppress(InputError, TimeoutError):  # It has stopped or hangs, which is a HOLD.
                await asyncio.wait_for(self._feed.watcher.order(Recheck()), _ORDER_SECONDS)
                self._rechecked = now, clock.now()
        verdict = self._feed.verdict()
        # The verdict that follows from the order may come only with the next batch of events.
        ordered, confirmed = self._rechecked
        is_fresh = first <= ordered and self._feed.heard_at > confirmed
        return verdict if is_fresh else before_recheck(verdict)

    def _on_event(self, event: Event) -> None:
        proceeds = isinstance(event, VerdictChanged) and event.verdict.decision is Decision.PROCEED
        if proceeds and self._underway is not None:
            now = clock.now()
            self._next_recheck_at = now + min(now - self._underway, _LONGEST_PAUSE)
            self._underway = None
