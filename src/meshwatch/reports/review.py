"""The report on a span of time, as plain data. It adds up what was recorded, and judges nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from meshwatch.checks.harness.index import check_index
from meshwatch.engine.questions import Reviewed
from meshwatch.model.fleet import Fleet
from meshwatch.model.parts import OFFLINE, OTHER, PARTS, part_named, part_of
from meshwatch.model.records import dump
from meshwatch.model.result import BUILT_IN, Result
from meshwatch.model.summary import Episode, Period, Topic, percentile
from meshwatch.model.timeline import Marker
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.fleet import fleet_json
from meshwatch.reports.rule_results import RuleOutcome, rule_results, rules_in_order
from meshwatch.reports.verdicts import verdict_json
from meshwatch.spec import sections
from meshwatch.verdict.decision import Verdict


@dataclass(frozen=True)
class Health:
    """Of one part, over some time."""

    availability: float | None
    """The share of the time that it was measured. None if it never was."""
    up_seconds: float
    down_seconds: float
    median_ms: float | None
    p95_ms: float | None


@dataclass(frozen=True)
class Stretch:
    """A span of time: the whole of a report's, or one step of its plots."""

    start: float
    seconds: float
    verdicts: dict[str, float]
    """Seconds under each."""
    parts: dict[str, Health]

    @property
    def watched(self) -> float:
        """Capped, since a clock that was set back records some time twice."""
        return min(sum(self.verdicts.values()), self.seconds)

    @property
    def unwatched(self) -> float:
        return round(self.seconds - self.watched, 1)


@dataclass(frozen=True)
class Chapter:
    chapter: str
    title: str
    kept: int
    broken: tuple[str, ...]
    untried: int


@dataclass(frozen=True)
class Report:
    target: str
    whole: Stretch
    steps: tuple[Stretch, ...]
    verdict: Verdict
    """As it stands now."""
    episodes: dict[Topic, list[Episode]]
    incident_count: int
    """With the short ones that are no longer listed."""
    markers: tuple[Marker, ...]
    runs: dict[str, tuple[int, int]]
    """By part: how many tried it, and how many of those were red."""
    builds: dict[str, str]
    fleet: Fleet | None
    chapters: tuple[Chapter, ...]

    @property
    def until(self) -> float:
        return self.whole.start + self.whole.seconds


def report_of(target: str, reviewed: Reviewed) -> Report:
    total, runs = reviewed.total, _runs_by_part(reviewed.total)
    parts = [it for it in PARTS if it in {*runs, *total.up, *total.down, *total.latency}]

    def stretch(period: Period, end: float) -> Stretch:
        health = {part: _health(period, part) for part in parts}
        return Stretch(
            period.start, min(end, reviewed.until) - period.start, period.verdicts, health
        )

    episodes = {topic: [it for it in reviewed.episodes if it.topic is topic] for topic in Topic}
    earlier = sum(it.start < total.start for it in episodes[Topic.INCIDENT])
    return Report(
        target,
        stretch(total, reviewed.until),
        tuple(stretch(it, it.start + reviewed.step) for it in reviewed.steps),
        reviewed.verdict,
        episodes,
        max(total.incidents + earlier, len(episodes[Topic.INCIDENT])),
        reviewed.markers,
        runs,
        latest_builds(reviewed.results),
        reviewed.fleet,
        tuple(_chapters(reviewed.results)),
    )


def latest_builds(results: Sequence[Result]) -> dict[str, str]:
    """`results` are in the order of storing."""
    return {part: it for result in results for part, it in result.builds.items() if it != BUILT_IN}


def report_json(report: Report) -> Json:
    def listed(topic: Topic) -> list[Json]:
        return [episode_json(it) for it in report.episodes[topic]]

    return {
        "since": instant(report.whole.start),
        "until": instant(report.until),
        "now": verdict_json(report.verdict),
        **_times_json(report.whole),
        "verdicts": listed(Topic.VERDICT),
        "unwatched": listed(Topic.UNWATCHED),
        "incident_count": report.incident_count,
        "incidents": listed(Topic.INCIDENT),
        "rollouts": listed(Topic.ROLLOUT),
        "markers": [{"at": instant(it.at), "text": it.text} for it in report.markers],
        "parts": [
            {"part": part, **dump(health)}
            | dict(zip(("runs", "failed"), report.runs.get(part, (0, 0)), strict=True))
            for part, health in report.whole.parts.items()
        ],
        "builds": report.builds,
        "fleet": report.fleet and fleet_json(report.fleet),
        "chapters": [dump(it) for it in report.chapters],
        "series": [
            {
                "start": instant(it.start),
                **_times_json(it),
                "parts": {part: dump(health) for part, health in it.parts.items()},
            }
            for it in report.steps
        ],
    }


def episode_json(it: Episode) -> Json:
    times = {"start": instant(it.start), "end": instant(it.end), "seconds": round(it.seconds, 1)}
    verdict = {"verdict": it.decision or None, "kind": it.kind or None, "reason": it.reason}
    incident = {"part": part_name(it), "cause": it.reason, "checks": it.checks, "nodes": it.nodes}
    told: dict[Topic, Json] = {
        Topic.VERDICT: verdict,
        Topic.ROLLOUT: {"name": it.name, **verdict},
        Topic.INCIDENT: dict(incident),
    }
    return times | {"over": it.over} | told.get(it.topic, {})


def part_name(incident: Episode) -> str:
    part = part_named(incident.name)
    if part != OTHER:
        return part
    return "our credential" if incident.name == "credential" else incident.name


def _times_json(stretch: Stretch) -> Json:
    return {
        "watched_seconds": round(stretch.watched, 1),
        "unwatched_seconds": stretch.unwatched,
        "verdict_seconds": stretch.verdicts,
    }


def _health(period: Period, part: str) -> Health:
    up, down, times = period.up.get(part, 0), period.down.get(part, 0), period.latency.get(part, {})
    availability = up / (up + down) if up + down else None
    return Health(availability, up, down, percentile(times, 0.5), percentile(times, 0.95))


def _runs_by_part(total: Period) -> dict[str, tuple[int, int]]:
    index, found = check_index(), dict[str, tuple[int, int]]()
    for id, runs in total.runs.items():
        part = part_of(index[id]) if id in index else OTHER
        if (tried := runs - total.untried.get(id, 0)) and part != OFFLINE:
            before, reds = found.get(part, (0, 0))
            found[part] = before + tried, reds + total.reds.get(id, 0)
    return found


def _chapters(results: Sequence[Result]) -> Iterator[Chapter]:
    rules = rules_in_order()
    found = rule_results(rules, results)
    for chapter, its_rules in groupby(rules, lambda rule: sections.chapter(rule.section)):
        outcomes = {rule.id: found[rule.id].outcome for rule in its_rules}
        broken = tuple(id for id, it in outcomes.items() if it is RuleOutcome.BROKEN)
        kept = sum(it is RuleOutcome.KEPT for it in outcomes.values())
        untried = len(outcomes) - kept - len(broken)
        yield Chapter(chapter, sections.title(chapter), kept, broken, untried)
