"""Answers about a span of time and about a whole mesh, for `history`, `report` and `compare`."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from meshwatch.checks.harness.index import check_index
from meshwatch.engine import questions
from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.engine.selection import check_ids
from meshwatch.model.errors import InputError
from meshwatch.model.exchanges import exchanges
from meshwatch.model.facts import Expectations
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.summary import KEPT_DAYS, Episode, Period, Topic
from meshwatch.model.text import brief
from meshwatch.model.timeline import Marker, Tally
from meshwatch.protocol.instants import parse_instant
from meshwatch.snapshots.shapes import shapes_of
from meshwatch.store.history import History
from meshwatch.store.history_summary import LONGEST_SILENCE
from meshwatch.verdict.on_record import latest_fold

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_UNITS = {"s": 1, "m": 60, "min": 60, "h": _HOUR, "d": _DAY, "w": 7 * _DAY, "y": 365 * _DAY}
_STEPS = (
    *(_MINUTE * it for it in (1, 2, 5, 10, 20, 30)),
    *(_HOUR * it for it in (1, 2, 3, 6, 12)),
    *(_DAY * it for it in (1, 2, 4)),
)
_MOST_STEPS = 120
_TIMED_RUNS = 3


def timeline(history: History, asked: questions.Timeline) -> questions.TimelinePage:
    checks = history.checks()
    ids = check_ids(asked.only, check_index() | dict.fromkeys(checks)) or checks
    start, marker = (0, None) if asked.since is None else _start(history, asked.since)
    # A marker's place among the runs holds, even if its clock was wrong.
    since, after = (0, marker.after_run) if marker else (start, 0)
    limit = min(max(asked.limit, 1), questions.MOST_RUNS)
    runs = history.newest_runs(
        ids, limit + 1, since=since, after=after, before=asked.before, reds_only=asked.reds
    )
    markers = [it for it in history.markers(marker.id - 1 if marker else 0) if it.at >= since]
    tallies = {id: tally for id in ids if (tally := history.tally(id, since, after)).runs}
    until = _present(history)
    if thinned := [id for id in tallies if start and history.thinned_until(id, since, after)]:
        tallies |= _summed_tallies(history, thinned, start, until)
    episodes = _episodes(history, start, until)
    return questions.TimelinePage(
        tuple(runs[-limit:]),
        len(runs) > limit,
        tuple(markers),
        tuple(it for it in episodes if it.start),
        tallies,
        tuple(sorted(history.damage)),
    )


def review(history: History, since: str) -> questions.Reviewed:
    start, until = _start(history, since)[0], _present(history)
    if start > time.time():
        raise InputError(f"--since is '{brief(since, 60)}', which is in the future")
    start = min(max(start, until - KEPT_DAYS * _DAY), until)
    seconds, periods = history.periods(start, until)
    start -= start % seconds
    step = next(it for it in _STEPS if it % seconds == 0 and it * _MOST_STEPS > until - start)
    steps = [Period(start + step * it) for it in range(math.ceil((until - start) / step) or 1)]
    total = Period(start)
    for period in periods:
        total.add(period)
        timed = replace(period, runs={}, reds={}, untried={})
        steps[min(int((period.start - start) // step), len(steps) - 1)].add(timed)
    return questions.Reviewed(
        until,
        total,
        step,
        tuple(steps),
        tuple(_episodes(history, start, until)),
        tuple(it for it in history.markers() if it.at >= start and not it.automatic),
        recorded_verdict(history),
        latest_fold(history.facts(), Expectations()).agents.fleet(),
        tuple(replace(it, messages=()) for it in _latest_results(history) if it.at >= start),
        tuple(sorted(history.damage)),
    )


def traits(history: History) -> questions.MeshTraits:
    results = list(_latest_results(history))
    passes = [it for it in results if it.status is Status.PASS and it.speaks_for_target]
    return questions.MeshTraits(
        tuple(replace(it, messages=()) for it in results),
        {it.id: shapes_of(it.messages) for it in passes},
        {it.id: _fastest_trips(history, it) for it in passes},
        tuple(sorted(history.damage)),
    )


def _start(history: History, since: str) -> tuple[float, Marker | None]:
    word = since.strip().lower()
    if word == "marker":
        if marker := history.last_operator_marker():
            return marker.at, marker
        raise InputError("--since marker: this target has no marker yet")
    if age := re.fullmatch(rf"(\d{{1,9}}(?:\.\d{{1,9}})?) *({'|'.join(_UNITS)})", word):
        return max(time.time() - float(age[1]) * _UNITS[age[2]], 0), None
    if (moment := parse_instant(word)) is not None:
        return max(moment, 0), None
    raise InputError(
        f"--since is '{brief(since, 60)}': give `marker`, an age such as 30m, or an RFC 3339 time"
    )


def _present(history: History) -> float:
    """Now, or a few seconds ago if a loop is watching and has not yet reported them as watched."""
    now, summary = time.time(), history.open_summary()
    is_watched = summary.loops and 0 <= now - summary.counted_until < LONGEST_SILENCE
    return summary.counted_until if is_watched else now


def _episodes(history: History, start: float, until: float) -> list[Episode]:
    """The stored episodes, with the watched ones replaced by the gaps between them."""
    found, covered = list[Episode](), start
    for it in history.episodes(start, max(until, time.time())):
        if it.topic is not Topic.WATCHED:
            found.append(it)
            continue
        if it.start > covered:
            found.append(Episode(Topic.UNWATCHED, covered, it.start, over=True))
        covered = max(covered, it.end)
    if covered < until:
        found.append(Episode(Topic.UNWATCHED, covered, until))
    return sorted(found, key=lambda it: it.start)


def _summed_tallies(
    history: History, ids: list[str], start: float, until: float
) -> dict[str, Tally]:
    """From the start of the period that holds `start`, which each tally says."""
    total, since = Period(0), dict[str, float]()
    for period in history.periods(start, until)[1]:
        total.add(period)
        since = dict.fromkeys(period.runs, period.start) | since
    return {
        id: Tally(total.reds.get(id, 0), total.runs[id], since[id]) for id in ids if id in since
    }


def _latest_results(history: History) -> Iterator[Result]:
    runs = [run for id in history.checks() for run in history.runs(id, limit=1)]
    return filter(None, (history.evidence(it.id) for it in sorted(runs, key=lambda it: it.id)))


def _fastest_trips(history: History, latest: Result) -> dict[str, float]:
    """Load only ever adds time, so the fastest of a few runs says most about the mesh."""
    earlier = (history.evidence(it.id) for it in history.runs(latest.id, limit=_TIMED_RUNS)[:-1])
    fastest: dict[str, float] = {}
    for result in (latest, *(it for it in earlier if it and it.builds == latest.builds)):
        for part, request, sent, answer in exchanges(result.messages):
            name = f"{part} {request}"
            fastest[name] = min(fastest.get(name, math.inf), answer.at_ms - sent.at_ms)
    return fastest
