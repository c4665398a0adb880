"""Whether each kind of stored data was seen to survive a rollout.

A lost witness is a red like any other. This also accounts for those that were never read back.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import StoredFact
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Run
from meshwatch.verdict.findings import began_after

# One slow answer must not leave a whole store uncovered, so a skip is tried once more.
_TRIES = 2


class WitnessRuns:
    def __init__(self) -> None:
        self._runs: defaultdict[str, deque[StoredFact[Run]]] = defaultdict(
            lambda: deque(maxlen=_TRIES)
        )
        self._lost: dict[str, StoredFact[Run]] = {}

    def apply(self, entry: StoredFact[Run], *, by_owner: bool) -> None:
        """Another process may have planted the witness afresh, so only its losses count."""
        run = entry.fact
        if any(failure.cause is Cause.LOST for failure in run.wrong_answers):
            self._lost.setdefault(run.check, entry)
        if by_owner:
            self._runs[run.check].append(entry)

    def answer(self, planned: Owed, since: float) -> Owed:
        """The state of a witness, from the runs that began after the fact numbered `since`."""
        if lost := self._lost.get(planned.check):
            return replace(planned, state=State.FAILED, detail=lost.fact.detail, pending=False)
        runs = [it.fact for it in self._runs[planned.check] if began_after(it, since)]
        if not runs or planned.state is State.LEFT_OUT:
            return planned
        last = runs[-1]
        told = replace(planned, detail=last.detail)
        if last.status is Status.PASS:
            return replace(told, state=State.SHOWN, pending=False)
        skips = sum(run.status is Status.SKIP for run in runs)
        return replace(told, pending=planned.pending and skips < _TRIES)

    def has_no_place(self, check: str) -> bool:
        """Whether the mesh, or the user's `lacks`, says that there is no such part."""
        return any(it.fact.cause is Cause.ABSENT for it in self._runs[check])

    def read_since(self, check: str, uptime: float) -> bool:
        return any(it.uptime >= uptime for it in self._runs[check])

    def needed_facts(self) -> Iterator[StoredFact[Run]]:
        yield from self._lost.values()
        for runs in self._runs.values():
            yield from runs
