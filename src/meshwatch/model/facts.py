"""All that bears on a verdict. Facts are added to a target's history, and never changed.

Their order is the order of storing. A new kind is a frozen dataclass in `Fact` and `KINDS`.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Generic, NamedTuple, TypeGuard, TypeVar

from meshwatch.model.coverage import Owed
from meshwatch.model.fleet import Fleet
from meshwatch.model.mesh import Cluster
from meshwatch.model.result import Result
from meshwatch.model.roll_call import Departure, RollCallResult
from meshwatch.model.roster import Roster
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.model.timeline import Marker, Run
from meshwatch.model.traffic import TrafficCounted
from meshwatch.spec.register import all_rules

Outcome = TypeVar("Outcome", Result, Run)


@dataclass(frozen=True)
class WatchBegan:
    """A process began to run checks, and these are the terms on which it would proceed."""

    checks: tuple[str, ...] = ()
    fresh_for: dict[str, float] = field(default_factory=dict)
    """For each check that loops, the seconds until its result is stale."""
    each_sweep: tuple[str, ...] = ()
    sweeps: int = 3
    settle: float = 60.0
    max_slowdown: float = 3.0
    loops: bool = False
    """False for `run`, whose second look is too short for its passes to let a rollout go on."""
    setup: str = ""
    """The same for two processes whose passes mean the same."""
    mesh: str = ""
    """Set for a lab of the process's own, which no other's results are about."""
    max_lost: float | None = None
    each_broker: tuple[str, ...] = ()
    """The checks that must pass on every broker of the cluster."""
    one_broker: bool = False
    """The user has said that the brokers which we can reach stand for the others."""
    continuity: bool = False
    """It also keeps witnesses and calls the roll."""


@dataclass(frozen=True)
class StillWatching:
    """From a loop with nothing else to store, so that one that was killed is soon known."""


@dataclass(frozen=True)
class WatchEnded:
    pass


@dataclass(frozen=True)
class Expectations:
    """The baseline that a process holds its results against."""

    path: str = ""
    entries: dict[str, Status] = field(default_factory=dict)
    known: dict[str, tuple[Failure, ...]] = field(default_factory=dict)
    waived: tuple[str, ...] = ()

    def requires(self, check: str) -> bool:
        return self.entries.get(check) is Status.PASS or check in self.known

    def judge(self, outcome: Outcome) -> Outcome:
        check = outcome.check if isinstance(outcome, Run) else outcome.id
        expected, known = self.entries.get(check), self.known.get(check, ())
        if outcome.is_witness:  # It passed when it was planted, so it needs no entry.
            expected, known = None if outcome.status is Status.SKIP else Status.PASS, ()
        elif expected is None and outcome.found and all(map(self._knows, outcome.failures)):
            # A baseline from before exploring: this is a defect that it has under another check.
            expected, known = Status.FAIL, outcome.failures
        broken = [it.rule for it in outcome.failures if it.cause is Cause.FORBIDDEN]
        waived = tuple(rule for rule in self.waived if rule in broken)
        if (expected, known, waived) == (outcome.expected, outcome.known, outcome.waived):
            return outcome
        return replace(outcome, expected=expected, known=known, waived=waived)

    def _knows(self, failure: Failure) -> bool:
        """Whether it has the failure's rule as broken. A red that names none stands for any."""
        rule = all_rules().get(failure.rule or "")
        reds = (
            id for id in (rule.checks if rule else ()) if self.entries.get(id, Status.PASS).is_red
        )
        return any(
            id not in self.known or failure.rule in (it.rule for it in self.known[id])
            for id in reds
        )

    def changes_since(self, old: "Expectations") -> list[str]:
        """In words. Those that accept more failures come first."""
        lowered, others = list[str](), list[str]()
        for id in sorted(self.entries | old.entries):
            before, after = old.entries.get(id), self.entries.get(id)
            if before is not after:
                change = f"{id} {before or 'none'} → {after or 'none'}"
                (lowered if before is Status.PASS else others).append(change)
            elif self.known.get(id) != old.known.get(id):
                lowered.append(f"{id} has other known failures")
        lowered += (f"{rule} waived" for rule in self.waived if rule not in old.waived)
        others += (f"{rule} no longer waived" for rule in old.waived if rule not in self.waived)
        return lowered + others


@dataclass(frozen=True)
class BrokerStates:
    down: tuple[str, ...] = ()
    outage: str | None = None
    """Why none can be reached."""
    roll: str | None = None
    """How far a roll in progress has come."""
    unheard: tuple[str, ...] = ()
    """Those that have neither answered nor failed yet."""
    cluster: Cluster = field(default_factory=Cluster)


@dataclass(frozen=True)
class StartedOver:
    """The mesh may have changed, so every check must pass anew. No red is cleared."""


@dataclass(frozen=True)
class LookedAway:
    """The process did not watch for a while, so no silence is known to have lasted."""

    paused: bool = False


@dataclass(frozen=True)
class Concern:
    """A reason to hold that is not a check's result.

    It stands until one of its topic has no reason, or until the operator's next marker.
    """

    topic: str
    reason: str | None
    advice: str = ""
    checks: tuple[str, ...] = ()
    rolls_back: bool = False
    """Then only the operator's marker takes it back."""
    final: bool = False
    """A gate need not wait for it to lift."""
    own: bool = False
    """It is about the process that stored it: it holds no other, and outlasts a marker."""


@dataclass(frozen=True)
class Landmarks:
    """What a later look is compared with, to tell whether the mesh has been replaced."""

    release: str = ""
    """The server's name and version."""
    broker_versions: dict[str, str] = field(default_factory=dict)
    broker_ids: dict[str, str] = field(default_factory=dict)
    """By name. A broker takes a new id at each start."""
    spare_node: bool = False
    """Presence holds our spare node, which it forgets when the server restarts."""

    def changes_since(self, old: "Landmarks") -> list[str]:
        """What a process that was not watching can still tell, beside the spare node."""
        ids = self.broker_ids
        changes = [f"{it} restarted" for it, id in old.broker_ids.items() if ids.get(it, id) != id]
        if old.release and self.release not in ("", old.release):
            changes.append(f"the services are now {self.release}")
        return changes


@dataclass(frozen=True)
class RolloutPlan:
    """What a rollout owes an answer for. A later plan with the same id amends it."""

    id: str
    name: str
    witnesses: tuple[Owed, ...] = ()
    """Each as it stands until it has run: pending, left out, or beyond reach."""
    traffic: dict[str, Owed] = field(default_factory=dict)
    """Likewise, by path."""
    excused: dict[str, str] = field(default_factory=dict)
    """Paths that the user does without if they cannot be opened, with what shows that."""
    checks_left_out: str = ""
    separate: bool = False
    """The deploy is a step of its own, and a `gate` is to follow it."""
    rereads: bool = False
    """The last rollout's witnesses still stand, so finding the mesh fit reads them back."""
    max_outage: float | None = None
    version: str = ""
    """The version that has to answer."""
    by: str = ""
    """Who asked for it, if that was over the network."""


class Phase(StrEnum):
    FIT = "fit"
    BEFORE = "before"
    DEPLOY = "deploy"
    AFTER = "after"
    DECIDED = "decided"


@dataclass(frozen=True)
class PhaseBegan:
    phase: Phase
    rollout: str = ""
    """The rollout's id."""
    verdict: str = ""
    """Once it is decided, the kind of its verdict."""
    decision: str = ""
    reason: str = ""
    advice: str = ""


@dataclass(frozen=True)
class RolloutOwes:
    """A rollout's coverage as its own process sees it, for others to show. No verdict uses it."""

    rollout: str
    phase: Phase
    owed: tuple[Owed, ...] = ()


@dataclass(frozen=True)
class BeforeDeploy:
    """The mesh as a rollout found it. It follows that rollout's marker."""

    witnesses: tuple[str, ...] = ()
    uncovered: dict[str, str] = field(default_factory=dict)
    """Why the mesh has no place for each other witness."""
    builds: dict[str, str] = field(default_factory=dict)
    separate: bool = False
    fleet: Fleet | None = None
    """The roll call that it began with."""
    rollout: str = ""
    """The rollout's id. Format 2 had none."""
    landmarks: Landmarks = field(default_factory=Landmarks)
    brokers: int = 0
    limits: dict[str, dict[str, float]] = field(default_factory=dict)
    timings: dict[str, dict[str, float]] = field(default_factory=dict)
    """Like the limits, by the check that read them."""


@dataclass(frozen=True)
class AfterDeploy:
    """How the deploy command ended."""

    failure: str | None = None
    seconds: float = 0


@dataclass(frozen=True)
class TimeAway:
    """For how long each part of the mesh has been away during a rollout."""

    services: dict[str, float] = field(default_factory=dict)
    brokers: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LastLook:
    """All else allows a PROCEED, and the traffic has just been counted once more."""


@dataclass(frozen=True)
class Interrupted:
    """A signal has asked a rollout to end."""


Fact = (
    Run
    | Marker
    | WatchBegan
    | StillWatching
    | WatchEnded
    | Expectations
    | BrokerStates
    | StartedOver
    | LookedAway
    | Concern
    | Landmarks
    | RolloutPlan
    | PhaseBegan
    | RolloutOwes
    | BeforeDeploy
    | AfterDeploy
    | TimeAway
    | LastLook
    | Interrupted
    | RollCallResult
    | Departure
    | Roster
    | TrafficCounted
    | Fleet
)
F = TypeVar("F", bound=Fact, covariant=True)
Kind = TypeVar("Kind", bound=Fact)


class FactKind(NamedTuple):
    name: str
    """As it is stored."""
    kept: int
    """How many of the newest outlive retention, beside those that the verdict rests on."""


KINDS: dict[type[Fact], FactKind] = {
    Run: FactKind("run", 0),
    Marker: FactKind("marker", 100),
    WatchBegan: FactKind("began", 5),
    StillWatching: FactKind("alive", 0),
    WatchEnded: FactKind("ended", 5),
    Expectations: FactKind("baseline", 5),
    BrokerStates: FactKind("brokers", 100),
    StartedOver: FactKind("started-over", 100),
    LookedAway: FactKind("looked-away", 100),
    Concern: FactKind("concern", 100),
    Landmarks: FactKind("landmarks", 4),
    RolloutPlan: FactKind("plan", 4),
    PhaseBegan: FactKind("phase", 10),
    RolloutOwes: FactKind("owes", 1),
    BeforeDeploy: FactKind("before", 1),
    AfterDeploy: FactKind("after", 1),
    TimeAway: FactKind("away", 1),
    LastLook: FactKind("last-look", 1),
    Interrupted: FactKind("interrupted", 1),
    RollCallResult: FactKind("roll", 1),
    Departure: FactKind("departure", 0),
    Roster: FactKind("roster", 0),
    TrafficCounted: FactKind("traffic", 2),
    Fleet: FactKind("fleet", 0),  # Format 2's roll call.
}
KINDS_BY_NAME = {it.name: kind for kind, it in KINDS.items()}


@dataclass(frozen=True, slots=True)
class StoredFact(Generic[F]):
    """A fact, with its place on record."""

    fact: F
    number: int = 0
    watcher: str = ""
    """The process that stored it, if that ran checks."""
    uptime: float = 0
    """When, in seconds since the machine started. Setting the wall clock does not move it."""
    at: float = 0
    """When, by the wall clock. It orders nothing."""

    @property
    def is_operator_marker(self) -> bool:
        return isinstance(self.fact, Marker) and not self.fact.automatic


def is_a(entry: StoredFact[Fact], kind: type[Kind]) -> TypeGuard[StoredFact[Kind]]:
    return isinstance(entry.fact, kind)
