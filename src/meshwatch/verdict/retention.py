"""Which facts may be dropped without changing any verdict, now or after further facts."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from meshwatch.model.facts import (
    KINDS,
    BrokerStates,
    Concern,
    Fact,
    LookedAway,
    StoredFact,
    WatchBegan,
    WatchEnded,
    is_a,
)
from meshwatch.model.status import Status
from meshwatch.model.timeline import Run
from meshwatch.verdict import flapping
from meshwatch.verdict.agents import FleetJudge
from meshwatch.verdict.concerns import Concerns
from meshwatch.verdict.findings import Findings, began_after, is_clean
from meshwatch.verdict.fold import NOBODY
from meshwatch.verdict.novelty import RUNS_KEPT, Passes
from meshwatch.verdict.rollout import Rollouts
from meshwatch.verdict.slowness import RUNS_BEFORE

# Passes are of use only to a loop that still runs, so those of the last few set-ups will do.
_SETUPS = 8
WatchedRun = tuple[StoredFact[Run], WatchBegan]


def needed(entries: Sequence[StoredFact[Fact]], spared: int = 0) -> set[int]:
    """The numbers of the facts to keep, among them the newest `spared`."""
    watches = {it.watcher: it.fact for it in entries if isinstance(it.fact, WatchBegan)}
    by_watch = [(entry, watches.get(entry.watcher, NOBODY)) for entry in entries]
    setups = [*dict.fromkeys(watch.setup for _, watch in reversed(by_watch))][:_SETUPS]
    meshes = {"", *(watch.mesh for watch in watches.values() if watch.setup in setups)}
    markers = [it for it in entries if it.is_operator_marker]
    marked = markers[-1].number if markers else 0
    runs = [(entry, watch) for entry, watch in by_watch if is_a(entry, Run)]
    since = [(it, watch) for it, watch in runs if it.number > marked and began_after(it, marked)]
    lately = [(entry, watch) for entry, watch in since if watch.setup in setups]
    timed = ((watch.mesh, it) for it, watch in runs if it.fact.trips and watch.mesh in meshes)
    explored = ((watch.mesh, it) for it, watch in runs if it.fact.passed and watch.mesh in meshes)
    most = max((watch.sweeps for watch in watches.values()), default=0)

    kept: list[StoredFact[Fact]] = [
        *markers[-1:],
        *entries[max(len(entries) - spared, 0) :],
        *(it for mesh in meshes for it in _findings(by_watch, mesh, marked)),
        *(it for mesh in meshes for it in _of_agents_and_rollouts(by_watch, mesh)),
        *_shared_concerns(entries),
        *_last(1, (((watch.mesh, it.number > marked), it) for it, watch in runs if it.fact.limits)),
        *_last(RUNS_KEPT, (((mesh, it.number > marked), it) for mesh, it in explored)),
        *_last(1, ((watch.setup, it) for it, watch in lately)),
        *_last(1, ((watch.setup, it) for it, watch in lately if _is_not_a_plain_pass(it.fact))),
        *_last(most + 1, ((watch.setup, it) for it, watch in lately if watch.loops)),
        *_last(2 * flapping.WINDOW, ((watch.setup, it) for it, watch in _flapping_runs(lately))),
        *_last(RUNS_BEFORE, (((key, it.number > marked), it) for key, it in timed)),
    ]
    for kind, (_, count) in KINDS.items():
        kept += [it for it in entries if type(it.fact) is kind][-count:] if count else []
    numbers = {entry.number for entry in kept}
    numbers |= _endings(since, numbers)
    watchers = {entry.watcher for entry in entries if entry.number in numbers}
    ended = {entry.watcher for entry in entries if isinstance(entry.fact, WatchEnded)}
    paused = [watcher for watcher in watches if watcher not in ended][-_SETUPS:]
    return numbers | _latest_states(entries, {*watchers, *paused})


def _findings(
    by_watch: list[tuple[StoredFact[Fact], WatchBegan]], mesh: str, marked: int
) -> Iterator[StoredFact[Fact]]:
    passes = Passes()
    for entry, watch in by_watch:
        if is_a(entry, Run) and watch.mesh == mesh and entry.number < marked:
            passes.apply(entry.fact)
    findings = Findings(before=passes.so_far())
    for entry, watch in by_watch:
        fact = entry.fact
        if isinstance(fact, LookedAway) or (isinstance(fact, BrokerStates) and fact.outage):
            findings.forget_silences(entry.watcher)
        elif is_a(entry, Run) and watch.mesh == mesh and began_after(entry, marked):
            findings.apply(entry, watch)
    return findings.needed_facts()


def _of_agents_and_rollouts(
    by_watch: list[tuple[StoredFact[Fact], WatchBegan]], mesh: str
) -> Iterator[StoredFact[Fact]]:
    """What the roll call and the rollouts rest on."""
    agents, rollouts = FleetJudge(NOBODY), Rollouts()
    for entry, watch in by_watch:
        if watch.mesh == mesh or (entry.is_operator_marker and not mesh):
            agents.apply(entry)
            rollouts.apply(entry)
    yield from (*agents.needed_facts(), *rollouts.needed_facts())


def _shared_concerns(entries: Sequence[StoredFact[Fact]]) -> Iterable[StoredFact[Fact]]:
    concerns = Concerns()
    for entry in entries:
        concerns.apply(entry)
    return concerns.standing.values()


def _flapping_runs(runs: list[WatchedRun]) -> list[WatchedRun]:
    """The runs that can show flapping, of the checks that have been red."""
    red = {entry.fact.check for entry, _ in runs if entry.fact.status.is_red}
    return [
        (entry, watch) for entry, watch in runs if entry.fact.check in red and entry.fact.can_flap
    ]


def _is_not_a_plain_pass(run: Run) -> bool:
    """Whether it may have started the count of clean sweeps again."""
    return run.status is not Status.PASS or run.drifted


def _last(count: int, runs: Iterable[tuple[object, StoredFact[Run]]]) -> Iterator[StoredFact[Fact]]:
    """The last runs of each check in each group."""
    groups: defaultdict[object, deque[StoredFact[Run]]] = defaultdict(lambda: deque(maxlen=count))
    for group, entry in runs:
        groups[group, entry.fact.check].append(entry)
    return (entry for entries in groups.values() for entry in entries)


def _endings(runs: list[WatchedRun], kept: set[int]) -> set[int]:
    """What ended the streak or the silence of each kept red, or it would run on into the next."""
    endings = set()
    open_streaks: set[tuple[str, str]] = set()
    last_red: dict[tuple[str, str], Run] = {}
    for entry, watch in runs:
        run = entry.fact
        track, own = (watch.setup, run.check), (entry.watcher, run.check)
        if is_clean(run) and track in open_streaks:
            open_streaks.remove(track)
            endings.add(entry.number)
        if (red := last_red.get(own)) and (run.unsettled or run.in_outage or _unlike(red, run)):
            del last_red[own]
            endings.add(entry.number)
        if run.is_new_red and (entry.number in kept or entry.number in endings):
            open_streaks.add(track)
            last_red[own] = run
    return endings


def _unlike(red: Run, run: Run) -> bool:
    outcome = attrgetter("new_failures", "wrong_answers", "red_nodes")
    return outcome(red) != outcome(run)


def _latest_states(entries: Sequence[StoredFact[Fact]], watchers: set[str]) -> set[int]:
    """The latest state fact of each of these processes on each subject."""
    last = {
        (it.watcher, it.fact.topic if isinstance(it.fact, Concern) else type(it.fact)): it.number
        for it in entries
        if it.watcher in watchers and not isinstance(it.fact, Run)
    }
    return set(last.values())
