"""Whether what exploring has found is new. A new seed may find a defect that was always there."""

from collections import defaultdict, deque

from meshwatch.model.result import FIXED_PART
from meshwatch.model.timeline import Run

RUNS_KEPT = 4
"""Of each check. A run repeats the seed of the one before, so older ones do not come again."""

Passed = dict[str, frozenset[str]]
"""The sequences that passed before the operator's marker, by check."""


class Passes:
    def __init__(self) -> None:
        self._runs: defaultdict[str, deque[Run]] = defaultdict(lambda: deque(maxlen=RUNS_KEPT))

    def apply(self, run: Run) -> None:
        if run.passed:
            self._runs[run.check].append(run)

    def so_far(self) -> Passed:
        return {
            check: frozenset(it for run in runs for it in run.passed)
            for check, runs in self._runs.items()
        }


def used_to_pass(run: Run, before: Passed) -> bool:
    """The baseline speaks for a check's fixed sequences, and only the record for generated ones."""
    if not run.found:
        return run.is_required
    in_baseline = FIXED_PART in run.found and run.is_required
    return in_baseline or not before.get(run.check, frozenset()).isdisjoint(run.found)
