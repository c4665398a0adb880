"""The one definition of flapping: a check that has failed since the marker, and passed again.

After a wrong answer it flaps until the operator's next marker. One spell of silence ages out after
the settle time, or it would hold for hours on a check that runs rarely. Two spells in its last ten
runs do not.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from meshwatch.model.facts import Expectations, StoredFact
from meshwatch.model.status import OUR_OWN
from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import (
    STARTING,
    Decision,
    Reason,
    Verdict,
    because_of,
    what_happened,
)

WINDOW = 10


class Flapping:
    def __init__(self, settle: float) -> None:
        self._settle = settle
        self._recent: defaultdict[str, deque[StoredFact[Run]]] = defaultdict(
            lambda: deque(maxlen=WINDOW)
        )

    def apply(self, entry: StoredFact[Run]) -> None:
        if entry.fact.can_flap:
            self._recent[entry.fact.check].append(entry)

    def forgive_silences(self) -> None:
        """A restart has been noticed, which explains the silences just before it."""
        for recent in self._recent.values():
            while recent and recent[-1].fact.is_new_red and not recent[-1].fact.wrong_answers:
                recent.pop()

    def checks(
        self, now: float, expectations: Expectations, answered_wrongly: Collection[str]
    ) -> dict[str, Verdict | None]:
        """Each check that flaps, with the hold for its spells. One that has `answered_wrongly`
        needs none, since that answer holds by itself."""
        found: dict[str, Verdict | None] = {}
        for id, recent in sorted(self._recent.items()):
            reds = [_is_mesh_red(it.fact, expectations) for it in recent]
            spells = sum(red for red, _ in groupby(reds))
            if id in answered_wrongly:
                # Silences before its first wrong answer, as in a restart, are another matter.
                wrong = (n for n, it in enumerate(recent) if it.fact.wrong_answers)
                if not all(reds[next(wrong, 0) :]):
                    found[id] = None
            elif spells > 1 or (spells and not reds[-1]):
                last = [it for it, red in zip(recent, reds, strict=True) if red][-1]
                if spells > 1 or 0 <= now - last.uptime < self._settle:
                    told = (
                        f"{what_happened(last.fact)}, flapping: red in {sum(reds)} of its last runs"
                    )
                    found[id] = because_of([last.fact], Decision.HOLD, Reason.FLAPPING, told)
        return found


def from_runs(runs: Sequence[Run], expectations: Expectations, settle: float, at: float) -> Verdict:
    """A verdict that only names the flapping checks, for a bundle, which may hold no facts."""
    flapping = Flapping(settle)
    for run in runs:
        flapping.apply(StoredFact(run, uptime=run.at))
    wrong = {run.check for run in runs if expectations.judge(run).wrong_answers}
    return replace(STARTING, flapping=tuple(flapping.checks(at, expectations, wrong)))


def _is_mesh_red(run: Run, expectations: Expectations) -> bool:
    """Our own mended credential or bug is no flapping of the mesh."""
    return run.status.is_red and run.cause not in OUR_OWN and expectations.judge(run).is_new_red
