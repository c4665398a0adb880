"""What is on record from other processes, for a loop that starts and for commands that run none."""

import time
from contextlib import closing, suppress

from meshwatch.engine import clock
from meshwatch.engine.events import Recalled
from meshwatch.engine.options import RECENT_RUNS
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Expectations, StoredFact
from meshwatch.model.target import Target
from meshwatch.store.baseline import Baseline
from meshwatch.store.history import History, history_path
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.on_record import verdict_on_record


def recalled(history: History, id: str) -> Recalled:
    runs = history.runs(id, limit=RECENT_RUNS)
    return Recalled(id, tuple(runs), history.evidence(runs[-1].id) if runs else None)


def recorded_verdict(history: History, baseline: Baseline | None = None) -> Verdict:
    """The verdict on record. `baseline` is for a record that names none."""
    expectations = baseline.expectations if baseline else Expectations()
    return verdict_on_record(history.facts(), expectations, clock.now(), time.time())


def note_baseline_change(target: Target, before: Baseline, after: Baseline) -> None:
    """Put it in the timeline now. Failing that, the next process to read the file does."""
    with suppress(InputError), closing(History(history_path(target))) as history:
        history.append(
            (StoredFact(it.expectations, at=time.time()), None) for it in (before, after)
        )
