"""The mesh's limits, before and after the operator's marker.

A tighter limit can purge old data and spare a fresh witness, so the limits themselves are compared.
"""

from collections.abc import Iterator

from meshwatch.model.limits import tightened
from meshwatch.model.status import Status
from meshwatch.model.text import few
from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import Reason, Verdict, hold

ByCheck = dict[str, dict[str, float]]


class Limits:
    def __init__(self) -> None:
        self.latest: ByCheck = {}
        self._before: ByCheck = {}

    def apply(self, run: Run) -> None:
        if run.limits and run.status is Status.PASS:
            self.latest[run.check] = run.limits

    def compare_with(self, before: ByCheck) -> None:
        self._before, self.latest = before, dict(before)

    def objections(self) -> Iterator[Verdict]:
        pairs = {id: (before, self.latest[id]) for id, before in self._before.items()}
        if changes := {it: id for id, pair in pairs.items() for it in tightened(*pair)}:
            yield hold(Reason.TIGHTENED, few(changes), dict.fromkeys(changes.values()), final=True)
        if gone := {it: id for id, (old, new) in pairs.items() for it in old if it not in new}:
            reason = f"a limit could be read before the deploy, and not since: {few(gone)}"
            advice = "See for yourself that it is no tighter, then drop a marker."
            checks = dict.fromkeys(gone.values())
            yield hold(Reason.UNKNOWN, reason, checks, final=True, advice=advice)
