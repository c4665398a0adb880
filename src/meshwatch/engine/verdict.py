"""May the rollout go on? The one answer that the view, `watch` and `gate` all give.

A wrong answer is a hard red: it holds until the operator's next marker, and rolls back if the
next run repeats it. A silence is a soft red: it holds while it lasts, and rolls back only when it
outlasts the settle time. While a broker restarts, the services behind it give wrong answers too,
so those count as silences.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from meshwatch.checks.check import CheckInfo, Footprint
from meshwatch.engine.board import Board, Row
from meshwatch.engine.events import Decision, Verdict
from meshwatch.engine.options import loops
from meshwatch.model.result import Cause, Status
from meshwatch.model.text import clock_time, counted, span
from meshwatch.model.timeline import FLAP_WINDOW, Run, flaps

_SILENCES = (Cause.SILENCE, Cause.UNREACHABLE, Cause.VIOLATION)
_WHOLE_MESH = ""


@dataclass
class _Track:
    """One check since the operator's last marker."""

    latest: Run | None = None
    forbidden: Run | None = None
    wrong: Run | None = None
    repeated: Run | None = None
    outlasted: Run | None = None
    wrong_streak: Run | None = None
    last_red: float = 0
    silent_since: dict[str, float] = field(default_factory=dict)
    """By node, so that a roll's three short silences are not taken for one long one."""
    reds: deque[bool] = field(default_factory=lambda: deque([False], maxlen=FLAP_WINDOW))
    """It starts as if after a pass, so that a red and then a pass is a flip."""


class Rollout:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._tracks: defaultdict[str, _Track] = defaultdict(_Track)
        self._passed: set[str] = set()
        self._heard: set[str] = set()
        self.clean_sweeps = 0
        self._cheap = {
            id for id, row in board.rows.items() if row.check.footprint is Footprint.CHEAP
        }
        self._swept: set[str] = set()

    def operator_marked(self) -> None:
        self._tracks.clear()
        self.restart()

    def restart(self) -> None:
        """The mesh may have changed: every check must pass anew. No red is cleared."""
        self._passed.clear()
        self._heard.clear()
        self.spoil()

    def spoil(self) -> None:
        self.clean_sweeps = 0
        self._swept.clear()

    def shaken(self) -> None:
        """A broker has gone or restarted, which explains the silences that were seen first."""
        for track in self._tracks.values():
            while track.silent_since and not track.wrong and track.reds and track.reds[-1]:
                track.reds.pop()
        self.spoil()

    def look_away(self) -> None:
        """Nobody watched for a while, so no silence is known to have lasted."""
        for track in self._tracks.values():
            track.silent_since.clear()

    def swept(self) -> None:
        """A sweep has ended. It counts once every cheap check has run anew, which takes several
        sweeps where a check is slower than the interval."""
        if self._cheap <= self._swept and not self._board.outage:
            self.clean_sweeps += 1
            self._swept.clear()

    def observe(self, run: Run, now: float, *, may_vouch: bool = True) -> None:
        """Take in a run that ended at `now`. A pass vouches only if it began since the last
        restart; its reds count either way."""
        track = self._tracks[run.check]
        track.latest = run
        if may_vouch:
            self._heard.add(run.check)
        hard = self._board.is_hard(run)
        if run.cause is Cause.FORBIDDEN:
            track.forbidden = track.forbidden or run
        if hard:
            track.wrong = track.wrong or run
            track.repeated = track.repeated or track.wrong_streak
            track.wrong_streak = track.wrong_streak or run
        elif run.status is Status.PASS:
            track.wrong_streak = None
            if may_vouch:
                self._passed.add(run.check)
        self._time_silence(track, run, now, hard)
        if self._board.may_flip(run):
            track.reds.append(run.status.is_red)
            track.last_red = now if run.status.is_red else track.last_red
        if self._objection(run):
            self.spoil()
        elif may_vouch:
            self._swept.add(run.check)

    def verdict(self, now: float) -> Verdict:
        return next(self._roll_backs(), None) or next(self._holds(now), None) or self._proceed()

    def _time_silence(self, track: _Track, run: Run, now: float, hard: bool) -> None:
        # A mesh that we cannot reach at all may be our own network's fault.
        if run.unsettled or run.in_outage:
            track.silent_since.clear()
        nodes = (run.red_nodes or (_WHOLE_MESH,)) if run.cause in _SILENCES and not hard else ()
        earlier = [track.silent_since[node] for node in nodes if node in track.silent_since]
        if earlier and now - min(earlier) >= self._board.options.settle:
            track.outlasted = track.outlasted or run
        track.silent_since = {node: track.silent_since.get(node, now) for node in nodes}

    def _objection(self, run: Run) -> str | None:
        """What keeps a run from being clean, if anything."""
        expected = self._board.expected(run.check)
        if run.status is Status.NOT_VALIDATED:
            ours = "credential" if run.part == "credential" else f"{run.part} setting"
            return f"our {ours} is unusable: {run.detail}"
        if run.status.is_red and expected is Status.PASS:
            return f"{run.check} is red{_on(run)}: {run.detail}"
        if run.status.is_red and not (expected and expected.is_red):
            return f"{run.check} is red{_on(run)} and the baseline does not record it: {run.detail}"
        if run.status is Status.SKIP and expected is Status.PASS:
            return f"{run.check} lost coverage: {run.detail}"
        if run.drifted:
            return f"{run.check} drifted from its wire snapshot"
        return None

    def _roll_backs(self) -> Iterator[Verdict]:
        tracks = [(id, self._tracks[id]) for id in self._board.rows if id in self._tracks]
        for _, track in tracks:
            if run := track.forbidden:
                yield self._about(Decision.ROLL_BACK, run, "saw a forbidden thing succeed")
        passing = [track for id, track in tracks if self._board.expected(id) is Status.PASS]
        for track in passing:
            if run := track.repeated:
                yield self._about(Decision.ROLL_BACK, run, "regressed")
        settle = span(self._board.options.settle)
        for track in passing:
            if run := track.outlasted:
                yield self._about(Decision.ROLL_BACK, run, f"went unanswered for over {settle}")

    def _holds(self, now: float) -> Iterator[Verdict]:
        board = self._board
        if board.outage:
            yield _hold(f"the mesh is unreachable: {board.outage}")
        for problem in filter(None, map(board.warnings.get, ("baseline", "snapshots"))):
            yield _hold(problem)
        tracks = [(id, self._tracks[id]) for id in board.rows if id in self._tracks]
        latest = [track.latest for _, track in tracks if track.latest]
        objections = [
            Verdict(Decision.HOLD, objection, (run.check,), run.red_nodes)
            for run in sorted(
                latest,
                key=lambda run: (run.status is not Status.NOT_VALIDATED, not run.status.is_red),
            )
            if (objection := self._objection(run))
        ]
        yield from objections
        if not (board.baseline and board.baseline.entries):
            reason = "there is no baseline: record one with `u` or `meshwatch run --update`"
            yield Verdict(Decision.HOLD, reason, final=self.clean_sweeps >= board.options.sweeps)
        if board.down:
            yield Verdict(Decision.HOLD, f"{_few(board.down)} cannot be reached", (), board.down)
        for id, track in tracks:
            if (expected := board.expected(id)) and expected.is_red:
                continue
            if track.wrong:
                yield self._about(Decision.HOLD, track.wrong, "is flapping: it failed")
            if self._is_flapping(track, now):
                yield _hold(f"{id} is flapping: red in {sum(track.reds)} of its last runs", id)
        yield from self._waits(now)

    def _waits(self, now: float) -> Iterator[Verdict]:
        board = self._board
        required = [row for row in board.rows.values() if self._is_required(row.check)]
        if waiting := [row for row in board.rows.values() if self._is_awaited(row)]:
            ids = [row.check.id for row in waiting]
            why = next((f" ({row.deferred})" for row in waiting if row.deferred), "")
            yield _hold(f"waiting for {_few(ids)}{why}", *ids)
        if stale := [row.check.id for row in required if board.is_stale(row, now)]:
            self.spoil()
            yield _hold(f"stale results{' (paused)' * board.paused}: {_few(stale)}", *stale)
        if not any(map(_speaks_for_target, required)):
            reason = "only offline and built-in checks are passing, which says nothing of the mesh"
            yield Verdict(Decision.HOLD, reason, final=self.clean_sweeps >= board.options.sweeps)
        if self.clean_sweeps < board.options.sweeps:
            yield _hold(f"{self.clean_sweeps} of {counted(board.options.sweeps, 'clean sweep')}")

    def _proceed(self) -> Verdict:
        board = self._board
        passing = sum(self._is_required(row.check) for row in board.rows.values())
        since = f' since "{board.marker.text}"' if board.marker else ""
        sweeps = counted(board.options.sweeps, "clean sweep")
        return Verdict(Decision.PROCEED, f"{counted(passing, 'check')} passed in {sweeps}{since}")

    def _is_flapping(self, track: _Track, now: float) -> bool:
        """One spell of silence ages out, or it would hold for hours on a check that runs rarely."""
        spells = sum(red for red, _ in groupby(track.reds))
        recent = now - track.last_red < self._board.options.settle
        return flaps(track.reds) and (spells > 1 or recent)

    def _is_awaited(self, row: Row) -> bool:
        if self._is_required(row.check):
            return row.check.id not in self._passed
        # The others need not pass, but one that has not ended yet could still be a new red.
        return row.check.id not in self._heard and loops(row.check, self._board.target)

    def _is_required(self, check: CheckInfo) -> bool:
        return self._board.expected(check.id) is Status.PASS and loops(check, self._board.target)

    def _about(self, decision: Decision, run: Run, what: str) -> Verdict:
        marker = self._board.marker
        after = f', {span(run.at - marker.at)} after "{marker.text}"' if marker else ""
        reason = f"{run.check} {what}{_on(run)} at {clock_time(run.at)}{after}"
        return Verdict(decision, reason, (run.check,), run.red_nodes)


def _speaks_for_target(row: Row) -> bool:
    return row.result is not None and row.result.speaks_for_target


def _hold(reason: str, *checks: str) -> Verdict:
    return Verdict(Decision.HOLD, reason, checks)


def _on(run: Run) -> str:
    return f" on {', '.join(run.red_nodes)}" if run.red_nodes else ""


def _few(names: list[str] | tuple[str, ...]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(names[:4]) + more
