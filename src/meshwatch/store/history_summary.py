"""Keeping a history's summaries, in the transaction that stores what they sum up.

Every minute is added to a period of each size, and the newest periods of each size are kept. So a
report on any span reads about as many rows as one on any other.
"""

import json
import sqlite3
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from meshwatch.model.facts import BrokerStates, Fact, Phase, PhaseBegan, RolloutPlan, StoredFact
from meshwatch.model.parts import round_trips
from meshwatch.model.records import load, pack
from meshwatch.model.status import Status
from meshwatch.model.summary import (
    KEPT_DAYS,
    UNKNOWN_VERDICT,
    Episode,
    LoopState,
    Period,
    Topic,
    add_counts,
    bin_of,
)
from meshwatch.model.timeline import Run
from meshwatch.store.history_format import DAMAGE
from meshwatch.verdict.incidents import incidents_of

T = TypeVar("T")

PERIOD_SECONDS = (60, 600, 3600, 6 * 3600, 86400)
KEPT_PERIODS = 450
KEPT_EPISODES, SPARED_EPISODES = 1000, 200
"""Of each topic. The shortest go first, but for the newest."""
RESTATE_SECONDS = 5.0
LONGEST_SILENCE = 12.0
"""A loop that says nothing for longer was killed, suspended or starved, and did not watch."""
_MINUTE = PERIOD_SECONDS[0]
# An earlier release's loop ran something at least this often, and repeated a red sooner than this.
_OLD_SILENCE, _OLD_RED_SECONDS = 75.0, 180.0


@dataclass
class OpenSummary:
    """What is not final yet. All processes share it, so that none counts what another has."""

    minute: Period = field(default_factory=lambda: Period(0))
    counted_until: float = 0
    loops: dict[str, LoopState] = field(default_factory=dict)
    watching_since: dict[str, float] = field(default_factory=dict)
    """Both by loop."""
    episodes: dict[str, Episode] = field(default_factory=dict)


class Summariser:
    """For one transaction, which must call `save`."""

    def __init__(self, db: sqlite3.Connection, longest_silence: float = LONGEST_SILENCE) -> None:
        self._db, self._longest_silence = db, longest_silence
        self._open = self._read(OpenSummary, "SELECT record FROM open_summary") or OpenSummary()
        self._periods: dict[tuple[int, float], Period] = {}
        self._episodes: dict[tuple[Topic, str], Episode] = {}
        """Both are what `save` has to write."""
        self._grown: set[Topic] = set()

    def add_fact(self, entry: StoredFact[Fact]) -> None:
        match fact := entry.fact:
            case Run():
                self._count_run(fact, entry.at or fact.at)
            case RolloutPlan() if not self._rollout(fact.id):
                planned = Episode(Topic.ROLLOUT, entry.at, entry.at, fact.name)
                self._episodes[Topic.ROLLOUT, fact.id] = planned
                self._grown.add(Topic.ROLLOUT)
            case PhaseBegan() if rollout := self._rollout(fact.rollout):
                self._episodes[Topic.ROLLOUT, fact.rollout] = replace(
                    rollout,
                    end=entry.at,
                    decision=fact.decision,
                    kind=fact.verdict,
                    reason=fact.reason,
                    over=fact.phase is Phase.DECIDED,
                )

    def add_state(self, loop: LoopState) -> None:
        state, at, watcher = self._open, loop.at, loop.watcher
        if at < state.counted_until - self._longest_silence:  # The clock has been set back.
            state.counted_until = at
        for other, said in list(state.loops.items()):
            if abs(at - said.at) > self._longest_silence:
                del state.loops[other], state.watching_since[other]
        if not state.loops:
            state.episodes.clear()
        since = state.watching_since.setdefault(watcher, at)
        # A loop that joined later leaves the counting to one that can vouch for all of the time.
        if since <= max(state.counted_until, min(state.watching_since.values())):
            self._count_time(max(since, state.counted_until), at)
        state.loops[watcher] = loop
        self._note_episodes(at)
        if loop.last:
            del state.loops[watcher], state.watching_since[watcher]

    def save(self) -> None:
        execute = self._db.execute
        execute("REPLACE INTO open_summary VALUES (1, ?)", (pack(self._open),))
        for key, period in self._periods.items():
            query = "SELECT record FROM periods WHERE seconds = ? AND start = ?"
            period.add(self._read(Period, query, *key) or Period(0))
            execute("REPLACE INTO periods VALUES (NULL, ?, ?, ?)", (*key, pack(period)))
        # In the order of writing, so that a clock that was wrong for a while costs only that while.
        for seconds in {seconds for seconds, _ in self._periods}:
            execute(
                """DELETE FROM periods WHERE id IN (SELECT id FROM periods WHERE seconds = ?
                   ORDER BY id DESC LIMIT -1 OFFSET ?)""",
                (seconds, KEPT_PERIODS),
            )
        for (topic, id), it in self._episodes.items():
            values = topic, id, it.start, it.end, pack(it)
            execute("REPLACE INTO episodes VALUES (?, ?, ?, ?, ?)", values)
        for topic in self._grown:
            self._thin_episodes(topic)

    def _count_run(self, run: Run, at: float) -> None:
        minute, one = self._minute(at), {run.check: 1}
        add_counts(minute.runs, one)
        if run.status.is_red:
            add_counts(minute.reds, one)
        elif run.status is Status.SKIP or (run.under_test and not run.speaks_for_target):
            add_counts(minute.untried, one)
        for part, _, ms in round_trips(run):
            add_counts(minute.latency.setdefault(part, {}), {bin_of(ms): 1})

    def _count_time(self, start: float, end: float) -> None:
        loops = self._open.loops.values()
        down = {part for it in loops for part in it.down}
        up = {part for it in loops for part in it.up} - down
        while loops and start < end:
            minute = self._minute(start)
            until = min(end, minute.start + _MINUTE)
            add_counts(minute.verdicts, {self._prevailing().decision: until - start})
            add_counts(minute.up, dict.fromkeys(up, until - start))
            add_counts(minute.down, dict.fromkeys(down, until - start))
            start = until
        self._open.counted_until = max(self._open.counted_until, end)

    def _prevailing(self) -> LoopState:
        return min(self._open.loops.values(), key=lambda it: it.rank)

    def _minute(self, at: float) -> Period:
        ended, start = self._open.minute, at - at % _MINUTE
        if ended.start != start:
            for seconds in PERIOD_SECONDS if ended.start else ():
                first = ended.start - ended.start % seconds
                self._periods.setdefault((seconds, first), Period(first)).add(ended)
            self._open.minute = Period(start)
        return self._open.minute

    def _note_episodes(self, at: float) -> None:
        state, it = self._open, self._prevailing()
        verdict = Episode(Topic.VERDICT, at, at, "", it.decision, it.kind, it.reason)
        going_on = {
            "watched": Episode(Topic.WATCHED, at, at),
            f"verdict {it.decision} {it.kind}": verdict,
            **{f"incident {it.name}": it for said in state.loops.values() for it in said.incidents},
        }
        for key in state.episodes.keys() - going_on.keys():
            self._write(key, replace(state.episodes.pop(key), end=at, over=True))
        for key, now in going_on.items():
            if (known := state.episodes.get(key)) is None:
                known = replace(now, start=at)
                self._grown.add(now.topic)
                self._minute(at).incidents += now.topic is Topic.INCIDENT
            # An incident is recorded as it was when it had the most red checks.
            widest = now if len(now.checks) > len(known.checks) else known
            state.episodes[key] = replace(widest, start=known.start, end=max(at, known.end))
            self._write(key, state.episodes[key])

    def _write(self, key: str, episode: Episode) -> None:
        self._episodes[episode.topic, f"{episode.start} {key}"] = episode

    def _rollout(self, id: str) -> Episode | None:
        query = "SELECT record FROM episodes WHERE topic = ? AND id = ?"
        key = Topic.ROLLOUT, id
        return self._episodes.get(key) or self._read(Episode, query, *key)

    def _thin_episodes(self, topic: Topic) -> None:
        self._db.execute(
            """DELETE FROM episodes WHERE rowid IN (SELECT rowid FROM episodes WHERE topic = :topic
               ORDER BY rowid IN (SELECT rowid FROM episodes WHERE topic = :topic
                                  ORDER BY rowid DESC LIMIT :spared) DESC,
                        end > :oldest DESC, end - start DESC LIMIT -1 OFFSET :kept)""",
            {
                "topic": topic,
                "spared": SPARED_EPISODES,
                "kept": KEPT_EPISODES,
                "oldest": self._open.counted_until - KEPT_DAYS * 86400,
            },
        )

    def _read(self, kind: type[T], query: str, *values: object) -> T | None:
        """A malformed row is written afresh: it must not stop the facts from being stored."""
        for (record,) in self._db.execute(query, values).fetchall():
            with suppress(*DAMAGE):
                return load(kind, json.loads(record))
        return None


def summarise_old_runs(db: sqlite3.Connection) -> None:
    """Formats 1 and 2 had no summaries. Their runs give counts, incidents and the time watched."""
    summariser, reds, said = Summariser(db, _OLD_SILENCE), dict[str, Run](), 0.0
    # Only the facts kept the round trips.
    rows = """SELECT coalesce(fact, record) FROM runs LEFT JOIN (
                  SELECT json_extract(record, '$.id') AS run, record AS fact FROM facts
                  WHERE kind = 'run' AND json_valid(record) GROUP BY run) ON run = id ORDER BY id"""
    for (record,) in db.execute(rows):
        with suppress(*DAMAGE):
            run, before = load(Run, json.loads(record)), set(reds)
            at = max(run.at + run.duration_ms / 1000, 0)
            summariser.add_fact(StoredFact(run, at=at))
            # The pass that ended an old red may have been dropped.
            latest = (reds | {run.check: run}).items()
            reds = {id: it for id, it in latest if it.is_new_red and it.at > at - _OLD_RED_SECONDS}
            if before != set(reds) or abs(at - said) > RESTATE_SECONDS:
                incidents = tuple(it.episode for it in incidents_of(reds.values(), BrokerStates()))
                summariser.add_state(LoopState("", at, UNKNOWN_VERDICT, incidents=incidents))
                said = at
    summariser.save()
