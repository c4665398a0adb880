"""Facts, results and their evidence, in one SQLite file for each target.

Any thread and any number of processes may use it. Runs are kept by count for each check, its reds
apart from its others, so that nothing common evicts something rare. Facts are kept for as long as
a verdict could need them. Summaries outlast both.
"""

import json
import time
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshwatch.model.facts import Expectations, Fact, StoredFact
from meshwatch.model.records import load, pack
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.summary import LoopState
from meshwatch.model.target import Target
from meshwatch.model.text import few
from meshwatch.model.timeline import Marker, Run, Tally
from meshwatch.store import places
from meshwatch.store.history_format import insert_fact, note_firsts, place_markers
from meshwatch.store.history_reader import HistoryReader
from meshwatch.store.history_summary import Summariser
from meshwatch.verdict.retention import needed

KEPT_RUNS = 2000
KEPT_EVIDENCE = {False: 5, True: 20}  # by whether the run was red
KEPT_REGRESSIONS = 100
KEPT_MARKERS = 1000
# Facts are thinned out this often. The newest are spared, so that a running reader misses none.
THIN_EVERY, SPARED_FACTS = 2000, 500

# The runs that outlive retention: both ends of each regression, the latest pass, and the firsts.
_PINNED = """(SELECT bad FROM regressions WHERE check_id = :check
    UNION ALL SELECT good FROM regressions WHERE check_id = :check
    UNION ALL SELECT good FROM latest WHERE check_id = :check AND good IS NOT NULL
    UNION ALL SELECT run FROM firsts WHERE check_id = :check)"""


def history_path(target: Target) -> Path:
    return places.target_dir(target) / "history.db"


def existing_history(target: Target) -> "History":
    """The target's history for reading, which is empty if there is no file."""
    path = history_path(target)
    return History(path if path.exists() else None)


class History(HistoryReader):
    def append(self, facts: Iterable[tuple[StoredFact[Fact], Result | None] | LoopState]) -> None:
        """Store facts, a run with its evidence, and sum them up, in one transaction."""
        with self._writing():
            grown, thin, summariser = set(), False, Summariser(self._db)
            for item in facts:
                if isinstance(item, LoopState):
                    summariser.add_state(item)
                    continue
                entry, evidence = item
                summariser.add_fact(entry)
                if isinstance(run := entry.fact, Run):
                    grown.add((run.check, run.status.is_red))
                for fact in self._add_to_timeline(entry.fact, evidence):
                    thin |= insert_fact(self._db, replace(entry, fact=fact)) % THIN_EVERY == 0
            summariser.save()
            for check, red in sorted(grown, reverse=True):  # Reds first: that unpins passes.
                self._prune(check, red)
            if thin:
                self._thin_facts()

    def add(self, entries: Iterable[tuple[Run, Result | None]]) -> None:
        """Store runs that were made outside a loop."""
        self.append((StoredFact(run, at=run.at), result) for run, result in entries)

    def mark(self, marker: Marker) -> None:
        with self._writing():
            for stored in self._add_marker(marker):
                insert_fact(self._db, StoredFact(stored, at=marker.at))

    def restore(self, entry: StoredFact[Fact] | Run | Marker, attached: Any = None) -> None:
        """Take in a part of a bundle as it is, under its own number."""
        with self._lock, self._translating():
            if isinstance(entry, StoredFact):
                insert_fact(self._db, entry)
            elif isinstance(entry, Run):
                self._add_run(entry, attached, entry.id or None)
            else:
                self._insert_marker(entry, attached)

    def order_by_clock(self) -> None:
        """Place the markers of an old bundle among its runs."""
        with self._writing():
            place_markers(self._db)

    def tally(self, check: str, since: float, after: int = 0) -> Tally:
        """How many runs were red, of how many, and since when: later than `since` if retention
        has thinned the runs out, so that the share stays true."""
        since, after = self.thinned_until(check, since, after) or (since, after)
        red, total, first = self._rows(
            """SELECT total(red), count(*), min(at) FROM runs
               WHERE check_id = ? AND id > ? AND at >= ? AND at < 2e11""",
            (check, after, since),
        )[0]
        return Tally(int(red), total, since or first or 0)

    def thinned_until(self, check: str, since: float, after: int) -> tuple[float, int] | None:
        """If retention may have dropped runs of that span, the time and id that it has reached."""
        for id, at in self._rows(
            """SELECT id, at FROM runs WHERE check_id = ? AND red = 0
               ORDER BY id DESC LIMIT 1 OFFSET ?""",
            (check, KEPT_RUNS - 1),
        ):
            if id > after and isinstance(at, float) and at >= since:
                return at, id - 1
        return None

    def _add_to_timeline(self, fact: Fact, evidence: Result | None) -> list[Fact]:
        """Put a fact in the timeline, if it belongs there. Gives the facts to store for it."""
        if isinstance(fact, Run):
            return [replace(fact, id=self._add_run(fact, evidence))]
        if isinstance(fact, Marker):
            return [*self._add_marker(fact)]
        return [*self._note_baseline(fact), fact] if isinstance(fact, Expectations) else [fact]

    def _note_baseline(self, baseline: Expectations) -> list[Marker]:
        """A marker, from whichever process is the first to see that the file has changed."""
        query = "SELECT record FROM baselines WHERE path = ?"
        old = self._read(
            "baselines", lambda it: load(Expectations, json.loads(it)), query, (baseline.path,)
        )
        if not baseline.path or old == [baseline]:
            return []
        self._db.execute("REPLACE INTO baselines VALUES (?, ?)", (baseline.path, pack(baseline)))
        if not (old and old[0].entries and (changes := baseline.changes_since(old[0]))):
            return []
        marker = Marker(time.time(), f"baseline: {few(changes)}", automatic=True, restarts=False)
        return self._add_marker(marker)

    def _add_marker(self, marker: Marker) -> list[Marker]:
        """The marker as stored; none if another process has stored the same event. The operator's
        is stored with each check's latency so far, which retention would lose."""
        latencies = {}
        if not marker.automatic:
            self._db.execute("DELETE FROM firsts")
            medians = {check: self.latency(check) for check in self.checks()}
            latencies = {check: ms for check, ms in medians.items() if ms is not None}
        marker = replace(marker, after_run=self._rows("SELECT max(id) FROM runs")[0][0] or 0)
        id = self._insert_marker(marker, latencies)
        self._db.execute(
            """DELETE FROM markers WHERE automatic = :kind AND id <= (SELECT id FROM markers
               WHERE automatic = :kind ORDER BY id DESC LIMIT 1 OFFSET :kept)""",
            {"kind": marker.automatic, "kept": KEPT_MARKERS},
        )
        return [replace(marker, id=id)] if id else []

    def _insert_marker(self, marker: Marker, latencies: dict[str, float]) -> int | None:
        cursor = self._db.execute(
            "INSERT OR IGNORE INTO markers VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (marker.at, marker.text, marker.automatic, marker.key, pack(latencies), pack(marker)),
        )
        return cursor.lastrowid if cursor.rowcount else None

    def _add_run(self, run: Run, result: Result | None, id: int | None = None) -> int:
        execute, red = self._db.execute, run.status.is_red
        record = pack(replace(run, id=0, after=None, trips={}))  # Those are for the verdict.
        number = execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?)", (id, run.check, red, run.at, record)
        ).lastrowid
        if result is not None:
            packed = zlib.compress(json.dumps(result.to_json(evidence=True)).encode(), 1)
            execute("INSERT INTO evidence VALUES (?, ?, ?, ?)", (number, run.check, red, packed))
        note_firsts(self._db, run, number)
        known = execute("SELECT good, regressed FROM latest WHERE check_id = ?", (run.check,))
        good, regressed = known.fetchone() or (None, False)
        if run.status is Status.PASS:
            good, regressed = number, False
        elif red and good is not None and not regressed:
            execute("INSERT INTO regressions VALUES (?, ?, ?)", (number, good, run.check))
            regressed = True
        execute("INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", (run.check, good, regressed))
        return number or 0

    def _thin_facts(self) -> None:
        entries = self.facts()
        kept = needed(entries, spared=SPARED_FACTS)
        dropped = [(it.number,) for it in entries if it.number not in kept]
        self._db.executemany("DELETE FROM facts WHERE number = ?", dropped)

    def _prune(self, check: str, red: bool) -> None:
        names = {"check": check, "red": red}
        if red:
            self._db.execute(
                """DELETE FROM regressions WHERE check_id = :check AND bad <= (SELECT bad FROM
                   regressions WHERE check_id = :check ORDER BY bad DESC LIMIT 1 OFFSET :kept)""",
                names | {"kept": KEPT_REGRESSIONS},
            )
        for table, key, kept in (
            ("runs", "id", KEPT_RUNS),
            ("evidence", "run", KEPT_EVIDENCE[red]),
        ):
            same = f"{table} WHERE check_id = :check AND red = :red"
            self._db.execute(
                f"""DELETE FROM {same} AND {key} NOT IN {_PINNED}
                    AND {key} <= (SELECT {key} FROM {same}
                                  ORDER BY {key} DESC LIMIT 1 OFFSET :kept)""",
                names | {"kept": kept},
            )
