"""Opening a history, and all that can be asked of it."""

import json
import math
import os
import sqlite3
import statistics
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from meshwatch.model.errors import InputError
from meshwatch.model.facts import KINDS_BY_NAME, Concern, Fact, StoredFact
from meshwatch.model.records import load
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.summary import Episode, Period
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.files import folder_lock
from meshwatch.store.history_format import (
    DAMAGE,
    FORMAT,
    MARKERS,
    read_evidence,
    read_marker,
    upgrade,
)
from meshwatch.store.history_summary import (
    KEPT_PERIODS,
    PERIOD_SECONDS,
    OpenSummary,
    summarise_old_runs,
)

T = TypeVar("T")

_LATENCY_SAMPLE = 50


class HistoryError(InputError):
    """The history cannot be used. Its file is left as it is."""


class HistoryGone(HistoryError):
    """Its path no longer leads to the file that was opened."""


class HistoryReader:
    def __init__(self, path: Path | None, last_fact: int = 0) -> None:
        """With no path, a history that lives in memory, whose facts follow `last_fact`."""
        self.path = path
        self.damage: set[str] = set()
        """The tables in which a malformed row was passed over."""
        self._lock = threading.RLock()
        with self._translating():
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                path or ":memory:", timeout=10, isolation_level=None, check_same_thread=False
            )
            self._opened = path.stat() if path else None
        self._db.text_factory = lambda data: data.decode(errors="replace")
        try:
            self._prepare()
        except InputError:
            self._db.close()
            raise
        if last_fact:
            self._rows("INSERT INTO sqlite_sequence VALUES ('facts', ?)", (last_fact,))

    def require_file(self) -> None:
        """SQLite goes on with a file that was deleted, which no other process can then see."""
        with suppress(OSError):
            if not (self.path and self._opened) or os.path.samestat(self.path.stat(), self._opened):
                return
        raise HistoryGone(f"the history {self.path} was removed or replaced")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def facts(self, after: int = 0) -> list[StoredFact[Fact]]:
        """In the order of storing. One that cannot be read comes as a reason to hold."""
        rows = self._rows("SELECT * FROM facts WHERE number > ? ORDER BY number", (after,))
        entries = []
        for number, kind, watcher, uptime, at, record in rows:
            try:
                fact: Fact = load(KINDS_BY_NAME[kind], json.loads(record))
                entries.append(StoredFact(fact, number, str(watcher), float(uptime), float(at)))
            except (KeyError, *DAMAGE):
                reason = "the history has a fact that cannot be read, and it may have been a red"
                concern = Concern("history", reason, "Drop a marker to count afresh.", final=True)
                entries.append(StoredFact(concern, number))
        return entries

    def checks(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT check_id FROM latest ORDER BY check_id")]

    def runs(
        self, check: str, *, limit: int = -1, reds_only: bool = False, after: int = 0
    ) -> list[Run]:
        """The newest `limit` runs, oldest first. `after` is a run's id, as in a marker."""
        return self._runs(
            f"""check_id = ? {"AND red = 1" * reds_only} AND id > ? ORDER BY id DESC LIMIT ?""",
            (check, after, limit),
        )[::-1]

    def newest_runs(
        self,
        checks: list[str],
        limit: int,
        *,
        since: float,
        after: int,
        before: int | None,
        reds_only: bool,
    ) -> list[Run]:
        """As `runs`, for several checks together."""
        return self._runs(
            f"""id IN (SELECT id FROM runs WHERE check_id IN (SELECT value FROM json_each(?))
                {"AND red = 1" * reds_only} AND id > ? AND id < ? AND at >= ?
                ORDER BY id DESC LIMIT ?)
                ORDER BY id""",
            (json.dumps(checks), after, float(before or math.inf), since, limit),
        )

    def runs_with_evidence(self, check: str) -> list[Run]:
        return self._runs("id IN (SELECT run FROM evidence WHERE check_id = ?)", (check,))

    def evidence(self, run: int) -> Result | None:
        """None once retention has dropped it."""
        query = "SELECT result FROM evidence WHERE run = ?"
        return next(iter(self._read("evidence", read_evidence, query, (run,))), None)

    def evidence_as_json(self, run: int) -> str | None:
        """As it was stored, which is many times quicker. zlib's checksum guards it."""
        query = "SELECT result FROM evidence WHERE run = ?"
        found = self._read("evidence", lambda it: zlib.decompress(it).decode(), query, (run,))
        return next(iter(found), None)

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
        return self._read("markers", read_marker, f"{MARKERS} WHERE id > ? ORDER BY id", (after,))

    def last_operator_marker(self) -> Marker | None:
        query = f"{MARKERS} WHERE NOT automatic ORDER BY id DESC LIMIT 1"
        return next(iter(self._read("markers", read_marker, query)), None)

    def latencies_before(self, marker: Marker) -> dict[str, float]:
        """Each check's median passing time, in milliseconds, when the marker was dropped."""

        def read(text: str) -> dict[str, float]:
            return {check: float(ms) for check, ms in json.loads(text).items()}

        query = "SELECT latencies FROM markers WHERE id = ?"
        return next(iter(self._read("markers", read, query, (marker.id,))), {})

    def latency(self, check: str, after: int = 0) -> float | None:
        """The median of the check's latest passes."""
        runs = self.runs(check, limit=_LATENCY_SAMPLE, after=after)
        times = [run.duration_ms for run in runs if run.status is Status.PASS]
        return statistics.median(times) if times else None

    def periods(self, since: float, until: float) -> tuple[int, list[Period]]:
        """The finest that reach back to `since`, oldest first, and their length in seconds."""
        reaching = (it for it in PERIOD_SECONDS if until - since <= it * (KEPT_PERIODS - 2))
        seconds = next(reaching, PERIOD_SECONDS[-1])
        first = since - since % seconds
        # One query, since a minute may end between two.
        found = self._read(
            "summaries",
            lambda record: load(Period, json.loads(record)),
            """SELECT record FROM periods WHERE seconds = ? AND start BETWEEN ? AND ?
               UNION ALL SELECT json_extract(record, '$.minute') FROM open_summary
               WHERE CASE WHEN json_valid(record) THEN json_type(record, '$.minute') END NOTNULL""",
            (seconds, first, until),
        )
        by_start: dict[float, Period] = {}
        for period in found:
            if first <= period.start <= until:
                period.start -= period.start % seconds
                if by_start.setdefault(period.start, period) is not period:
                    by_start[period.start].add(period)
        return seconds, [by_start[start] for start in sorted(by_start)]

    def episodes(self, since: float, until: float) -> list[Episode]:
        """Those that overlap the span, by their start."""
        query = "SELECT record FROM episodes WHERE end >= ? AND start <= ? ORDER BY start, rowid"
        return self._read(
            "summaries", lambda it: load(Episode, json.loads(it)), query, (since, until)
        )

    def open_summary(self) -> OpenSummary:
        query = "SELECT record FROM open_summary"
        found = self._read("summaries", lambda it: load(OpenSummary, json.loads(it)), query)
        return next(iter(found), OpenSummary())

    def _prepare(self) -> None:
        version = self._rows("PRAGMA user_version")[0][0]
        if version > FORMAT:
            raise HistoryError(f"{self.path} is from a newer meshwatch (format {version})")
        self._rows("PRAGMA synchronous = NORMAL")
        if version == FORMAT:
            return
        # SQLite does not wait for a lock when it changes the journal mode, so we take turns.
        with folder_lock(self.path.parent) if self.path else nullcontext():
            self._rows("PRAGMA journal_mode = WAL")
            with self._writing():
                if (version := self._rows("PRAGMA user_version")[0][0]) < FORMAT:
                    upgrade(self._db, version)
                    summarise_old_runs(self._db)
            if version:  # Pages that an older release had freed may hold signatures too.
                self._rows("VACUUM")

    def _runs(self, condition: str, values: tuple[object, ...]) -> list[Run]:
        def read(id: int, record: str) -> Run:
            return load(Run, json.loads(record) | {"id": id})

        return self._read("runs", read, f"SELECT id, record FROM runs WHERE {condition}", values)

    def _read(
        self, table: str, read: Callable[..., T], query: str, values: tuple[object, ...] = ()
    ) -> list[T]:
        """One malformed row must not take the others with it."""
        found = []
        for row in self._rows(query, values):
            try:
                found.append(read(*row))
            except DAMAGE:
                self.damage.add(table)
        return found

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
        except (sqlite3.Error, OSError, ValueError) as error:
            raise HistoryError(f"the history {self.path} cannot be used: {error}") from None
