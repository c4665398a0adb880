"""Where two meshes differ, by their latest results. What was tried on one alone is listed apart."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from meshwatch.engine.questions import MeshTraits
from meshwatch.model.limits import in_words
from meshwatch.model.parts import PARTS, part_named
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.text import brief, counted, few, span
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.document import Section, milliseconds, moment
from meshwatch.reports.review import latest_builds
from meshwatch.reports.rule_results import RuleOutcome, rule_results, rules_in_order
from meshwatch.snapshots.shapes import Shape, shape_differences

_TRIED = (RuleOutcome.KEPT, RuleOutcome.BROKEN)
_SLOWER_TIMES, _SLOWER_MS = 2.0, 20.0
_MOST_ROWS = 40


@dataclass(frozen=True)
class Side:
    name: str
    traits: MeshTraits

    @property
    def results(self) -> list[Result]:
        """Those that tried the mesh."""
        found = self.traits.results
        return [it for it in found if it.speaks_for_target and it.status is not Status.SKIP]


@dataclass(frozen=True)
class Difference:
    what: str
    first: str
    second: str
    detail: str = ""


@dataclass
class Aspect:
    same: int = 0
    differences: list[Difference] = field(default_factory=list)
    failed_on_both: list[str] = field(default_factory=list)
    """Among the same."""
    only_first: list[str] = field(default_factory=list)
    only_second: list[str] = field(default_factory=list)
    """What was seen of one side alone."""


@dataclass(frozen=True)
class Comparison:
    first: Side
    second: Side
    aspects: dict[str, Aspect]
    latency: dict[str, tuple[float, float]]
    """By part, the median milliseconds of the requests that both were asked."""

    @property
    def worse_rules(self) -> list[str]:
        """Those that the first breaks and the second keeps."""
        return [
            it.what for it in self.aspects["rules"].differences if it.first == RuleOutcome.BROKEN
        ]

    @property
    def doubt(self) -> str | None:
        """Why it cannot be said that the first keeps what the second does."""
        rules, checks = self.aspects["rules"], self.aspects["checks"]
        if not (rules.same or rules.differences):
            return "no rule was tried on both"
        if red := [it.what for it in checks.differences if it.second == Status.PASS]:
            return f"{few(red)} passed on {self.second.name}, and not on {self.first.name}"
        return None

    @property
    def conclusion(self) -> str:
        first, second, rules = self.first.name, self.second.name, self.aspects["rules"]
        if worse := self.worse_rules:
            return f"{first} breaks {counted(len(worse), 'rule')} that {second} keeps: {few(worse)}"
        if self.doubt:
            return f"Inconclusive: {self.doubt}"
        shared = counted(rules.same + len(rules.differences), "rule")
        return f"Of the {shared} tried on both, {first} breaks none that {second} keeps"


def compare(first: Side, second: Side) -> Comparison:
    sides = first, second
    latency, trips = _latency(first.traits, second.traits)
    aspects = {
        "builds": _aspect(
            *(
                {part: (it, "") for part, it in latest_builds(side.traits.results).items()}
                for side in sides
            )
        ),
        "limits": _aspect(*map(_limits, sides)),
        "rules": _aspect(*map(_rules, sides)),
        "checks": _aspect(*map(_checks, sides)),
        "shapes": _shapes(first.traits, second.traits),
        "latency": trips,
    }
    return Comparison(first, second, aspects, latency)


def comparison_json(it: Comparison, now: float) -> Json:
    def side(side: Side) -> Json:
        oldest, newest = _times(side)
        return {
            "name": side.name,
            "results": len(side.results),
            "oldest": instant(oldest),
            "newest": instant(newest),
            "age_seconds": round(now - newest),
        }

    return {
        "first": side(it.first),
        "second": side(it.second),
        "conclusion": it.conclusion,
        "broken_only_by_first": it.worse_rules,
        **{
            name: vars(aspect) | {"differences": [vars(it) for it in aspect.differences]}
            for name, aspect in it.aspects.items()
        },
        "latency_ms": {part: {"first": a, "second": b} for part, (a, b) in it.latency.items()},
    }


def comparison_sections(it: Comparison, now: float) -> list[Section]:
    names = it.first.name, it.second.name
    titles = {
        "builds": ("Builds", "Build"),
        "limits": ("Limits", "Limit"),
        "rules": ("Rules", "Rule"),
        "checks": ("Checks", "Check"),
        "shapes": ("Shape of answers", "Field"),
    }
    timed = it.aspects["latency"]
    slower = {found.what: found.detail for found in timed.differences}
    return [
        Section(
            " and ".join(names), [f"{it.conclusion}.", _age(it.first, now), _age(it.second, now)]
        ),
        *(_section(*titles[name], it.aspects[name], names) for name in titles),
        Section(
            "Latency",
            list(_counts(timed, names)),
            ("Part", *names, "Detail"),
            [
                (part, *map(milliseconds, ms), slower.get(part, ""))
                for part, ms in it.latency.items()
            ],
        ),
    ]


def _section(title: str, noun: str, aspect: Aspect, names: tuple[str, str]) -> Section:
    found = aspect.differences
    width = 4 if any(it.detail for it in found) else 3
    more = [f"JSON has the other {len(found) - _MOST_ROWS}."] * (len(found) > _MOST_ROWS)
    rows = [(it.what, it.first, it.second, it.detail)[:width] for it in found[:_MOST_ROWS]]
    return Section(title, [*_counts(aspect, names), *more], (noun, *names, "Detail")[:width], rows)


def _counts(aspect: Aspect, names: tuple[str, str]) -> Iterator[str]:
    compared = f"{aspect.same} alike, {len(aspect.differences)} different."
    yield compared if aspect.same or aspect.differences else "Nothing was seen on both."
    if aspect.failed_on_both:
        yield f"Alike in that both fail: {few(aspect.failed_on_both, 6)}."
    for name, only in zip(names, (aspect.only_first, aspect.only_second), strict=True):
        if only:
            yield f"Not compared, as seen only on {name}: {few(only, 6)}."


def _times(side: Side) -> tuple[float, float]:
    return min(it.at for it in side.results), max(it.at for it in side.results)


def _age(side: Side, now: float) -> str:
    oldest, newest = _times(side)
    ages = " to ".join(dict.fromkeys(span(max(now - it, 1)) for it in (newest, oldest)))
    results = counted(len(side.results), "result")
    return f"{side.name}: {results}, {ages} old (the newest at {moment(newest, zone=True)})."


Seen = Mapping[str, tuple[str, str]]
"""By name, a value and, if that is a failure, what went wrong."""


def _aspect(first: Seen, second: Seen) -> Aspect:
    def alone(ours: Seen, theirs: Seen) -> list[str]:
        """The broken first, so that a list which is cut short keeps them."""
        names = sorted((it for it in ours if it not in theirs), key=lambda it: not ours[it][1])
        return [f"{it} ({ours[it][0]})" if ours[it][1] else it for it in names]

    shared = [name for name in first if name in second]
    differences = [
        Difference(name, first[name][0], second[name][0], first[name][1] or second[name][1])
        for name in shared
        if first[name][0] != second[name][0]
    ]
    same = len(shared) - len(differences)
    failed = [name for name in shared if first[name][0] == second[name][0] and first[name][1]]
    return Aspect(same, differences, failed, alone(first, second), alone(second, first))


def _limits(side: Side) -> Seen:
    found = (it for result in side.results for it in result.limits.items())
    return {name: (in_words(name, value), "") for name, value in found}


def _rules(side: Side) -> Seen:
    found = rule_results(rules_in_order(), side.traits.results)
    return {
        id: (it.outcome, brief(it.why, 200) if it.outcome is RuleOutcome.BROKEN else "")
        for id, it in found.items()
        if it.outcome in _TRIED
    }


def _checks(side: Side) -> Seen:
    results = sorted(side.results, key=lambda it: it.id)
    return {it.id: (it.status, brief(it.detail, 200) * it.status.is_red) for it in results}


def _shapes(first: MeshTraits, second: MeshTraits) -> Aspect:
    """By request, over the checks that passed on both: another may have asked for other things."""

    def merged(traits: MeshTraits, shared: list[tuple[str, str]]) -> dict[str, Shape]:
        found: defaultdict[str, Shape] = defaultdict(dict)
        for id, request in shared:
            for path, kinds in traits.shapes[id][request].items():
                found[request][path] = tuple(sorted({*kinds, *found[request].get(path, ())}))
        return found

    asked = [{(id, it) for id, of in side.shapes.items() for it in of} for side in (first, second)]
    shared = sorted(asked[0] & asked[1])
    ours, theirs = merged(first, shared), merged(second, shared)
    aspect = Aspect()
    aspect.only_first, aspect.only_second = (
        sorted({request for _, request in it} - ours.keys()) for it in asked
    )
    for request in sorted(ours):
        found = list(shape_differences(ours[request], theirs[request]))
        aspect.same += not found
        aspect.differences += (Difference(f"{request}: {path}", *rest) for path, *rest in found)
    return aspect


def _latency(
    first: MeshTraits, second: MeshTraits
) -> tuple[dict[str, tuple[float, float]], Aspect]:
    def part(request: str) -> str:
        return part_named(request.partition(" ")[0])

    pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for id, trips in first.trips.items():
        for request in trips.keys() & second.trips.get(id, {}).keys():
            pairs[part(request)].append((trips[request], second.trips[id][request]))
    aspect, medians = Aspect(), {}
    for name in filter(pairs.__contains__, PARTS):
        a, b = (round(statistics.median(it), 1) for it in zip(*pairs[name], strict=True))
        medians[name] = a, b
        if abs(a - b) >= _SLOWER_MS and max(a, b) >= _SLOWER_TIMES * min(a, b):
            detail = f"the {'first' if a > b else 'second'} is slower"
            aspect.differences.append(Difference(name, milliseconds(a), milliseconds(b), detail))
        else:
            aspect.same += 1
    aspect.only_first, aspect.only_second = (
        sorted({part(it) for trips in side.trips.values() for it in trips} - pairs.keys())
        for side in (first, second)
    )
    return medians, aspect
