"""Results, their evidence and markers, in one SQLite file for each target.

Any thread and any number of processes may use it. Retention is counted for each check, and for
its reds apart from its other runs, so that nothing common evicts something rare.
"""

import json
import sqlite3
import statistics
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from meshwatch.model.errors import InputError
from meshwatch.model.records import dump, load
from meshwatch.model.result import Result, Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run, Tally
from meshwatch.store import places
from meshwatch.store.files import folder_lock

FORMAT = 1
KEPT_RUNS = 2000
KEPT_EVIDENCE = {False: 5, True: 20}  # by whether the run was red
KEPT_REGRESSIONS = 100
KEPT_MARKERS = 1000
_LATENCY_SAMPLE = 50

_SCHEMA = (
    """CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, check_id TEXT NOT NULL,
       red INTEGER NOT NULL, at REAL NOT NULL, record TEXT NOT NULL)""",
    "CREATE INDEX runs_by_check ON runs (check_id, id)",
    "CREATE INDEX runs_by_colour ON runs (check_id, red, id)",
    """CREATE TABLE evidence (run INTEGER PRIMARY KEY, check_id TEXT NOT NULL,
       red INTEGER NOT NULL, result BLOB NOT NULL)""",
    "CREATE INDEX evidence_by_colour ON evidence (check_id, red, run)",
    """CREATE TABLE regressions (bad INTEGER PRIMARY KEY, good INTEGER NOT NULL,
       check_id TEXT NOT NULL)""",
    "CREATE INDEX regressions_by_check ON regressions (check_id, bad)",
    """CREATE TABLE latest (check_id TEXT PRIMARY KEY, good INTEGER, regressed INTEGER NOT NULL)""",
    """CREATE TABLE markers (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL,
       text TEXT NOT NULL, automatic INTEGER NOT NULL, key TEXT UNIQUE, latencies TEXT NOT NULL)""",
)
# The runs that outlive retention: both ends of each regression, and the latest pass.
_PINNED = """(SELECT bad FROM regressions WHERE check_id = :check
    UNION ALL SELECT good FROM regressions WHERE check_id = :check
    UNION ALL SELECT good FROM latest WHERE check_id = :check AND good IS NOT NULL)"""


class HistoryError(InputError):
    """The history cannot be used. Its file is left as it is."""


def history_path(target: Target) -> Path:
    return places.target_dir(target) / "history.db"


class History:
    def __init__(self, path: Path | None) -> None:
        """With no path, a history that lives in memory."""
        self.path = path
        self._lock = threading.RLock()
        with self._translating():
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                path or ":memory:", timeout=10, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except InputError:
            self._db.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def add(self, entries: Iterable[tuple[Run, Result | None]]) -> None:
        """Store runs, each with its evidence, in one transaction."""
        with self._writing():
            grown = set()
            for run, result in entries:
                self._add(run, result)
                grown.add((run.check, run.status.is_red))
            for check, red in sorted(grown, reverse=True):  # Reds first: that unpins passes.
                self._prune(check, red)

    def mark(self, marker: Marker, latencies: dict[str, float] | None = None) -> None:
        """Store a marker, and with it each check's latency so far, which retention would lose."""
        with self._writing():
            if latencies is None:
                latencies = {} if marker.automatic else self._latencies()
            self._db.execute(
                "INSERT OR IGNORE INTO markers VALUES (NULL, ?, ?, ?, ?, ?)",
                (marker.at, marker.text, marker.automatic, marker.key, json.dumps(latencies)),
            )
            self._db.execute(
                """DELETE FROM markers WHERE automatic = :kind AND id <= (SELECT id FROM markers
                   WHERE automatic = :kind ORDER BY id DESC LIMIT 1 OFFSET :kept)""",
                {"kind": marker.automatic, "kept": KEPT_MARKERS},
            )

    def checks(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT check_id FROM latest ORDER BY check_id")]

    def runs(
        self, check: str, *, limit: int = -1, since: float = 0, reds_only: bool = False
    ) -> list[Run]:
        """The newest `limit` runs, oldest first."""
        rows = self._rows(
            f"""SELECT id, record FROM runs WHERE check_id = ? {"AND red = 1" * reds_only}
                AND at >= ? ORDER BY id DESC LIMIT ?""",
            (check, since, limit),
        )
        with self._translating():
            return [load(Run, json.loads(record) | {"id": id}) for id, record in reversed(rows)]

    def tally(self, check: str, since: float) -> Tally:
        """How many runs were red, of how many, and since when: later than `since` if retention
        has thinned the runs out, so that the share stays true."""
        horizon = self._rows(
            """SELECT at FROM runs WHERE check_id = ? AND red = 0
               ORDER BY id DESC LIMIT 1 OFFSET ?""",
            (check, KEPT_RUNS - 1),
        )
        since = max([since, *(row[0] for row in horizon)])
        red, total, first = self._rows(
            "SELECT total(red), count(*), min(at) FROM runs WHERE check_id = ? AND at >= ?",
            (check, since),
        )[0]
        return Tally(int(red), total, since or first or 0)

    def evidence(self, run: int) -> Result | None:
        """None once retention has dropped it."""
        with self._translating():
            for (packed,) in self._rows("SELECT result FROM evidence WHERE run = ?", (run,)):
                return Result.from_json(json.loads(zlib.decompress(packed)))
        return None

    def regression(self, check: str) -> tuple[Result, Result] | None:
        """The last good and the first bad run of the check's latest regression."""
        for ids in self._rows(
            "SELECT good, bad FROM regressions WHERE check_id = ? ORDER BY bad DESC LIMIT 1",
            (check,),
        ):
            good, bad = map(self.evidence, ids)
            if good and bad:
                return good, bad
        return None

    def last_good(self, check: str) -> Result | None:
        rows = self._rows("SELECT good FROM latest WHERE check_id = ?", (check,))
        return self.evidence(rows[0][0]) if rows else None

    def markers(self, after: int = 0) -> list[Marker]:
        rows = self._rows(
            "SELECT at, text, automatic, key, id FROM markers WHERE id > ? ORDER BY id", (after,)
        )
        return [Marker(at, text, bool(automatic), key, id) for at, text, automatic, key, id in rows]

    def last_operator_marker(self) -> Marker | None:
        rows = self._rows("SELECT max(id) FROM markers WHERE NOT automatic")
        return self.markers(rows[0][0] - 1)[0] if rows[0][0] else None

    def latencies_before(self, marker: Marker) -> dict[str, float]:
        """Each check's median passing time, in milliseconds, when the marker was dropped."""
        rows = self._rows("SELECT latencies FROM markers WHERE id = ?", (marker.id,))
        with self._translating():
            return dict(json.loads(rows[0][0])) if rows else {}

    def latency(self, check: str, since: float = 0) -> float | None:
        """The median of the check's latest passes."""
        runs = self.runs(check, limit=_LATENCY_SAMPLE, since=since)
        times = [run.duration_ms for run in runs if run.status is Status.PASS]
        return statistics.median(times) if times else None

    def _latencies(self) -> dict[str, float]:
        medians = {check: self.latency(check) for check in self.checks()}
        return {check: median for check, median in medians.items() if median is not None}

    def _add(self, run: Run, result: Result | None) -> None:
        execute, red = self._db.execute, run.status.is_red
        record = json.dumps(dump(run))
        number = execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?)", (run.check, red, run.at, record)
        ).lastrowid
        if result is not None:
            packed = zlib.compress(json.dumps(result.to_json(evidence=True)).encode(), 1)
            execute("INSERT INTO evidence VALUES (?, ?, ?, ?)", (number, run.check, red, packed))
        known = execute("SELECT good, regressed FROM latest WHERE check_id = ?", (run.check,))
        good, regressed = known.fetchone() or (None, False)
        if run.status is Status.PASS:
            good, regressed = number, False
        elif red and good is not None and not regressed:
            execute("INSERT INTO regressions VALUES (?, ?, ?)", (number, good, run.check))
            regressed = True
        execute("INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", (run.check, good, regressed))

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

    def _prepare(self) -> None:
        version = self._rows("PRAGMA user_version")[0][0]
        if version > FORMAT:
            raise HistoryError(f"{self.path} is from a newer meshwatch (format {version})")
        self._rows("PRAGMA synchronous = NORMAL")
        if version == FORMAT:
            return
        # SQLite does not wait for a lock when it changes the journal mode, so we take turns.
        with folder_lock(self.path.parent) if self.path else nullcontext():
            if self._rows("PRAGMA user_version")[0][0] == FORMAT:
                return
            self._rows("PRAGMA journal_mode = WAL")
            with self._writing():
                for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                    self._db.execute(statement)

    def _rows(self, query: str, values: tuple[object, ...] = ()) -> list[Any]:
        with self._lock, self._translating():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._translating(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, zlib.error) as error:
            raise HistoryError(f"the history {self.path} cannot be used: {error}") from None
