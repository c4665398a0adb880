"""Where each check stands now, and whether enough has passed for a go-ahead."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from meshwatch.model.facts import Expectations, StoredFact, WatchBegan
from meshwatch.model.status import Cause, Status, UnderTest
from meshwatch.model.text import counted, few
from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import (
    Decision,
    Progress,
    Reason,
    Verdict,
    because_of,
    hold,
    what_happened,
)
from meshwatch.verdict.findings import is_clean
from meshwatch.verdict.freshness import is_overdue


@dataclass
class _Track:
    """One check since the operator's last marker."""

    latest: StoredFact[Run] | None = None
    current: StoredFact[Run] | None = None
    """Its last clean run that began after the mesh last changed."""
    clean_runs: int = 0
    """Clean runs in a row, since anything last stood against PROCEED."""
    brokers: set[str] = field(default_factory=set)
    """Those on which it has run clean, as the mesh is now."""


class Readiness:
    def __init__(self, terms: WatchBegan, expectations: Expectations) -> None:
        self.terms = terms
        self.expectations = expectations
        self._tracks: defaultdict[str, _Track] = defaultdict(_Track)

    @property
    def clean_sweeps(self) -> int:
        """A sweep is clean once each check that belongs to every sweep has run clean again."""
        return min(map(self._clean_runs, self.terms.each_sweep), default=self.terms.sweeps)

    def apply(self, entry: StoredFact[Run], *, is_current: bool) -> None:
        """A red counts even if the run is not current: it began before the mesh last changed."""
        run = entry.fact
        loops = run.check in self.terms.fresh_for
        if run.status is Status.SKIP and not loops:
            return
        track = self._tracks[run.check]
        # Once a restart is over, a timeout that it caused only means waiting for the next run.
        track.latest = None if loops and run.is_aftershock and not is_current else entry
        objects = _objection(self.expectations.judge(run)) is not None
        if objects or self._is_stale(track, entry.uptime):
            self.reset_clean_sweeps()
        if objects:
            track.current = None
        elif is_current and not run.in_outage:
            track.current = entry
            track.clean_runs += 1
            track.brokers.update(run.brokers)

    def began_watching(self) -> None:
        """Drop an earlier process's last results for looping checks, which are about to run
        again."""
        for id in self.terms.fresh_for:
            self._tracks[id].latest = None

    def start_over(self) -> None:
        for id, track in self._tracks.items():
            track.current, track.clean_runs, track.brokers = None, 0, set()
            if track.latest and track.latest.fact.is_aftershock and id in self.terms.fresh_for:
                track.latest = None

    def reset_clean_sweeps(self) -> None:
        for track in self._tracks.values():
            track.clean_runs = 0

    def objections(self) -> list[Verdict]:
        """What the latest runs have against a go-ahead, the likeliest cause first."""
        found = [(run, *it) for run in self._latest() if (it := _objection(run))]
        found.sort(
            key=lambda it: (
                it[1] is not Reason.UNUSABLE,
                not it[0].wrong_answers,
                not it[0].is_new_red,
                it[0].under_test is not UnderTest.BROKER,
            )
        )
        runs = [run for run, _, _ in found]
        return [because_of(runs, Decision.HOLD, kind, reason) for _, kind, reason in found[:1]]

    def objected_by_others(self, watcher: str) -> list[str]:
        entries = (it.latest for it in self._tracks.values() if it.latest)
        runs = (self.expectations.judge(it.fact) for it in entries if it.watcher != watcher)
        return [run.check for run in runs if _objection(run)]

    def waits(self, now: float) -> Iterator[Verdict]:
        if awaited := self.awaited():
            yield hold(Reason.WAITING, f"waiting for {few(awaited)}", awaited)
        required = [id for id in self.terms.fresh_for if self.expectations.requires(id)]
        if stale := [id for id in required if self._is_stale(self._tracks[id], now)]:
            yield hold(Reason.STALE, f"stale results: {few(stale)}", stale)
        current = [it.current.fact for it in self._tracks.values() if it.current]
        passed = (
            it for it in current if it.check in required or (it.is_witness and it.is_required)
        )
        if not any(run.speaks_for_target for run in passed):
            reason = "only offline and built-in checks are passing, which says nothing of the mesh"
            yield hold(Reason.NOTHING_LIVE, reason, final=self.is_complete())
        if (done := self.clean_sweeps) < (sweeps := self.terms.sweeps):
            behind = (id for id in self.terms.each_sweep if self._clean_runs(id) < sweeps)
            yield hold(Reason.WAITING, f"{done} of {counted(sweeps, 'clean sweep')}", behind)

    def awaited(self) -> list[str]:
        """Even a check that need not pass could still turn out a new red."""
        return [id for id in self.terms.fresh_for if not self._tracks[id].current]

    def is_current(self, id: str) -> bool:
        """Whether it has run clean since the mesh last changed."""
        return self._tracks[id].current is not None

    def knows_skip(self, skip: Run) -> bool:
        """Whether taking in this skip would change nothing."""
        track = self._tracks[skip.check]
        if track.latest is None or not track.latest.fact.is_same_skip(skip):
            return False
        return track.current is track.latest or self.expectations.requires(skip.check)

    def is_complete(self) -> bool:
        return not self.awaited() and self.clean_sweeps >= self.terms.sweeps

    def runs_left(self) -> dict[str, int]:
        """How often each check must still run clean."""
        sweeps = {id: self.terms.sweeps - self._clean_runs(id) for id in self.terms.each_sweep}
        return dict.fromkeys(self.awaited(), 1) | {id: n for id, n in sweeps.items() if n > 0}

    def judged_brokers(self) -> set[str] | None:
        """Those on which every check of each broker has run clean. None if no such check runs."""
        tracks = (self._tracks[id] for id in self.terms.each_broker)
        judged = [it.brokers for it in tracks if not (it.current and _is_skip(it.current))]
        return set.intersection(*judged) if judged else None

    def skips(self) -> list[Run]:
        return [run for run in self._latest() if run.status is Status.SKIP]

    def progress(self) -> Progress:
        total = len(self.terms.fresh_for)
        return Progress(total - len(self.runs_left()), total)

    def summary(self) -> str:
        """What a go-ahead rests on, and what it leaves out."""
        runs = [run for run in self._latest() if run.check in self.terms.fresh_for]
        count = Counter(run.status for run in runs)
        # Nobody has accepted these, so they are named.
        skips = (it for it in runs if it.status is Status.SKIP and not it.is_witness)
        unrecorded = ", ".join(it.check for it in skips if it.expected is None)
        named = f" (not in the baseline: {unrecorded})" if unrecorded else ""
        left_out = {
            "known red": sum(run.is_known for run in runs),
            "waived": sum(run.is_waived for run in runs),
            f"skipped{named}": count[Status.SKIP],
            "not run": len({*self.terms.checks, *self.expectations.entries}) - len(runs),
        }
        told = (f"{number} {what}" for what, number in left_out.items() if number)
        return ", ".join([f"{count[Status.PASS]} passed", *told])

    def _latest(self) -> list[Run]:
        entries = (self._tracks[id].latest for id in self.terms.checks)
        return [self.expectations.judge(entry.fact) for entry in entries if entry]

    def _clean_runs(self, id: str) -> int:
        """A skip is stored only once, and stands for every sweep until the check runs."""
        track = self._tracks[id]
        return self.terms.sweeps if track.current and _is_skip(track.current) else track.clean_runs

    def _is_stale(self, track: _Track, now: float) -> bool:
        if track.current is None or _is_skip(track.current):
            return False
        run = track.current.fact
        fresh_for = self.terms.fresh_for.get(run.check, float("inf"))
        return is_overdue(now - track.current.uptime, fresh_for, run.duration_ms)


def _is_skip(entry: StoredFact[Run]) -> bool:
    return entry.fact.status is Status.SKIP


def _objection(run: Run) -> tuple[Reason, str] | None:
    """What keeps a run from being clean, if anything."""
    if run.status is Status.NOT_VALIDATED:
        ours = "credential" if run.part == "credential" else f"{run.part} setting"
        return Reason.UNUSABLE, f"our {ours} is unusable: {run.detail}"
    if run.is_new_red:
        red = what_happened(run)
        if run.is_required or run.cause is Cause.LOST or (run.expected and run.expected.is_red):
            return Reason.RED, red
        return Reason.UNRECORDED, f"{red}, and the baseline does not record it"
    if run.is_required and not is_clean(run):
        return Reason.LOST_COVERAGE, f"{run.check} lost coverage: {run.detail}"
    if run.drifted:
        return Reason.DRIFT, f"{run.check} drifted from its wire snapshot"
    return None
