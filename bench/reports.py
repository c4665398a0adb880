"""A year's report beside a day's, and the room that 400 days of summaries take."""

import os
import random
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from bench.figure import Figure
from bench.headless import MESHWATCH
from bench.record import LAB, processor_time
from meshwatch.model.facts import Phase, PhaseBegan, RolloutPlan, StoredFact
from meshwatch.model.parts import PARTS
from meshwatch.model.status import Status
from meshwatch.model.summary import KEPT_DAYS, Episode, LoopState, Topic
from meshwatch.model.timeline import Run
from meshwatch.store.history import History, history_path
from meshwatch.store.history_summary import KEPT_PERIODS, PERIOD_SECONDS, Summariser

_DAY = 86400
_TIMED = PARTS[:9]
_MOST_MB = 15


def year() -> Iterator[Figure]:
    subprocess.run([MESHWATCH, "run", "--lab"], capture_output=True)
    with closing(History(history_path(LAB))) as history:
        checks = history.checks()
    sizes = [_megabytes()]
    now = time.time()
    for end in (now - KEPT_DAYS * _DAY, now):
        _sum_up(checks, end)
        sizes.append(_megabytes())
    first, second = (it - sizes[0] for it in sizes[1:])
    yield Figure("Summaries of 400 days", first, _MOST_MB, "MB", 1)
    yield Figure("Summaries after 800 days, beside 400", second, first, "MB", 1.1)
    for form in ("text", "html"):
        report = ["report", "--format", form, "--since"]
        seconds = [
            processor_time([*report, it], os.environ["XDG_DATA_HOME"]) for it in ("1y", "1d")
        ]
        yield Figure(f"A year's report as {form}, beside a day's", *seconds, "s", 3)


def _sum_up(checks: list[str], end: float) -> None:
    """Every check runs in each period that is kept, and the rows of every topic reach their cap.
    More runs would only make the same counts larger."""
    dice = random.Random(0)
    moments = {end - 20 - size * it for size in PERIOD_SECONDS for it in range(KEPT_PERIODS)}
    with closing(sqlite3.connect(history_path(LAB))) as db, db:
        summariser = Summariser(db)
        for at in sorted(it for it in moments if it > end - KEPT_DAYS * _DAY):
            for check in checks:
                trips = {f"{dice.choice(_TIMED)} {it}": dice.lognormvariate(2, 1) for it in "ab"}
                run = Run(check, at, Status.PASS, 100, "", trips=trips)
                summariser.add_fact(StoredFact(run, at=at))
            why = "nothing answers on mesh.registry.register: c03 went unanswered for over 60 s"
            incident = Episode(Topic.INCIDENT, 0, 0, "registry", reason=why, checks=("c03", "c14"))
            fine = LoopState("a", at, "PROCEED", "clean", "107 passed", up=_TIMED)
            broken = LoopState("a", at + 5, "ROLL BACK", "unanswered", why, incidents=(incident,))
            for state in (fine, broken, replace(fine, at=at + 10, last=True)):
                summariser.add_state(state)
            decided = PhaseBegan(Phase.DECIDED, str(at), "clean", "PROCEED", "107 passed")
            for fact in (RolloutPlan(str(at), "0.6.2"), decided):
                summariser.add_fact(StoredFact(fact, at=at))
        summariser.save()


def _megabytes() -> float:
    """Without the free pages, which later rows take."""
    with closing(sqlite3.connect(history_path(LAB))) as db:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, size = (db.execute(f"PRAGMA {it}").fetchone()[0] for it in names)
    return (pages - free) * size / 1e6
