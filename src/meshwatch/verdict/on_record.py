"""The verdict for a reader that runs no check: `status`, `mark` and `export`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from meshwatch.model.facts import Expectations, Fact, StoredFact, WatchBegan, WatchEnded, is_a
from meshwatch.model.text import span
from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import Decision, Reason, Verdict, hold
from meshwatch.verdict.fold import NOBODY, Fold
from meshwatch.verdict.judgement import gravest_objection, verdict_of

# For how long the verdict of a loop that has ended still stands, so that `gate && status` agree.
_GRACE_SECONDS = 25.0
_MERE_WAITS = (Reason.WAITING, Reason.STALE, Reason.NO_BASELINE, Reason.NOTHING_LIVE)


class Precedence(IntEnum):
    """Of several loops' verdicts, the lowest stands. The history stores these numbers."""

    ROLL_BACK = 0
    OBJECTION = 1
    """A HOLD for something that was found."""
    PROCEED = 2
    WAIT = 3
    """A HOLD for want of results."""


def verdict_on_record(
    entries: Sequence[StoredFact[Fact]], expectations: Expectations, uptime: float, at: float
) -> Verdict:
    """The verdict of the loops that are watching, or else of the last one that did.

    Where they differ in their checks or their baselines, what one has against the mesh outweighs
    another's go-ahead. `expectations` is for a record that names no baseline.
    """
    watches = {it.watcher: it.fact for it in entries if isinstance(it.fact, WatchBegan)}
    last = {it.watcher: it for it in entries if it.watcher in watches}
    newest = sorted(last.values(), key=lambda it: it.number, reverse=True)
    mesh = watches[newest[0].watcher].mesh if newest else ""
    newest = [it for it in newest if watches[it.watcher].mesh == mesh]
    loops = [it for it in newest if watches[it.watcher].loops]
    live = [
        it
        for it in loops[1:]
        if not isinstance(it.fact, WatchEnded) and _age(it, uptime, at) < _GRACE_SECONDS
    ]
    verdicts = [
        _as_seen_by(
            it, watches.get(it.watcher, NOBODY), entries, expectations, _age(it, uptime, at)
        )
        for it in [*(loops or newest)[:1], *live] or [StoredFact(WatchEnded(), watcher="nobody")]
    ]
    return min(verdicts, key=precedence)


def _as_seen_by(
    last: StoredFact[Fact],
    terms: WatchBegan,
    entries: Sequence[StoredFact[Fact]],
    expectations: Expectations,
    age: float,
) -> Verdict:
    fold = _folded(last.watcher, terms, entries, expectations)
    ended = isinstance(last.fact, WatchEnded)
    recorded = fold.readiness.expectations
    if ended and expectations != recorded and expectations.path == recorded.path:
        fold.apply(replace(last, fact=expectations))  # The file has changed since.
    # The time that its clean-up took must not age what it saw.
    runs = (it.uptime for it in reversed(entries) if isinstance(it.fact, Run) and it.watcher)
    verdict = verdict_of(fold, next(runs, last.uptime) if ended else last.uptime + age)
    since = f"for {span(age)}" if age < math.inf else "since this machine started"
    if verdict.decision is Decision.ROLL_BACK:
        return verdict
    objects = precedence(verdict) is Precedence.OBJECTION
    if terms is NOBODY:
        return verdict if objects else hold(Reason.STALE, "no recent results are on record")
    if objects or verdict.kind is Reason.NO_BASELINE:
        old = f"; nothing has watched {since}" if age > _GRACE_SECONDS else ""
        return replace(verdict, reason=verdict.reason + old)
    if not terms.loops:
        return hold(Reason.STALE, "no loop has watched this mesh, and one run is no go-ahead")
    if age > _GRACE_SECONDS or (ended and verdict.kind is Reason.WAITING):
        stale = hold(Reason.STALE, f"stale results: nothing has watched {since}")
        return replace(stale, progress=verdict.progress)
    return verdict


def _age(entry: StoredFact[Fact], uptime: float, at: float) -> float:
    """The older of what the two clocks say: one starts again at a boot, the other can be set."""
    return max(uptime - entry.uptime, at - entry.at) if uptime >= entry.uptime else math.inf


def precedence(verdict: Verdict) -> Precedence:
    if verdict.decision is Decision.HOLD:
        return Precedence.WAIT if verdict.kind in _MERE_WAITS else Precedence.OBJECTION
    return Precedence.ROLL_BACK if verdict.decision is Decision.ROLL_BACK else Precedence.PROCEED


def cleared_by_last_marker(
    entries: Sequence[StoredFact[Fact]], expectations: Expectations
) -> Verdict | None:
    markers = (it for it in entries if it.is_operator_marker)
    last = max((entry.number for entry in markers), default=0)
    return gravest_objection(latest_fold([it for it in entries if it.number < last], expectations))


def latest_fold(entries: Sequence[StoredFact[Fact]], expectations: Expectations) -> Fold:
    """The record on the terms of the last process that ran checks."""
    watches = [entry for entry in entries if is_a(entry, WatchBegan)]
    watcher, terms = (watches[-1].watcher, watches[-1].fact) if watches else ("nobody", NOBODY)
    return _folded(watcher, terms, entries, expectations)


def _folded(
    watcher: str, terms: WatchBegan, entries: Sequence[StoredFact[Fact]], expectations: Expectations
) -> Fold:
    fold = Fold(watcher, terms, expectations)
    for entry in entries:
        fold.apply(entry)
    return fold
