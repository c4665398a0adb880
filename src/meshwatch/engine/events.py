"""All that a running monitor tells its readers: the view, the reports and the metrics.

A reader may be in another process, so an event is plain data and holds no secret.
"""

from dataclasses import dataclass, field

from meshwatch.engine.options import LoopOptions, Watched
from meshwatch.model.facts import Fact, StoredFact
from meshwatch.model.fleet import Fleet
from meshwatch.model.headroom import Headroom
from meshwatch.model.mesh import Cluster, Server, Survey
from meshwatch.model.result import Result, Traffic
from meshwatch.model.target import TargetInfo
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.baseline import Baseline
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.incidents import Incident
from meshwatch.verdict.rollout_status import RolloutStatus


@dataclass(frozen=True)
class Started:
    """First, and again whenever a reader has to start afresh, as after the watcher's restart."""

    target: TargetInfo
    checks: tuple[Watched, ...] = ()
    options: LoopOptions = field(default_factory=LoopOptions)
    may_order: bool = True
    """False for a reader that may only ask."""


@dataclass(frozen=True)
class HistoryOpened:
    """Sent again, with no path, if the file fails and a history in memory takes over."""

    path: str | None


@dataclass(frozen=True)
class Recalled:
    """What the history holds of a check from before this process."""

    id: str
    runs: tuple[Run, ...]
    latest: Result | None


@dataclass(frozen=True)
class BaselineLoaded:
    baseline: Baseline


@dataclass(frozen=True)
class CheckStarted:
    id: str
    at: float
    """By `engine.clock`, as in every event."""


@dataclass(frozen=True)
class CheckFinished:
    """Also for a cancelled run, whose result does not count."""

    result: Result
    run: Run
    at: float


@dataclass(frozen=True)
class CheckDeferred:
    """It gave no result: throttled, held back by a quota, or spoilt by our own stall or clock."""

    id: str
    reason: str


@dataclass(frozen=True)
class SweepFinished:
    number: int
    duration_ms: float
    at: float


@dataclass(frozen=True)
class MeshSurveyed:
    survey: Survey


@dataclass(frozen=True)
class BrokersSeen:
    servers: tuple[Server, ...]
    down: tuple[str, ...]
    """The names of the brokers that cannot be reached."""
    outage: str | None
    """Why none can."""
    at: float
    roll: str | None = None
    """How far a roll in progress has come: "node-1 back, node-2 draining"."""
    unheard: tuple[str, ...] = ()
    """Those that have neither answered nor failed yet."""
    cluster: Cluster = field(default_factory=Cluster)


@dataclass(frozen=True)
class Marked:
    marker: Marker
    cleared: Verdict | None = None
    """What stood against the mesh until this marker."""


@dataclass(frozen=True)
class FactStored:
    """For each fact on record that is not a run, whichever process stored it, and whenever."""

    entry: StoredFact[Fact]


@dataclass(frozen=True)
class FleetJudged:
    fleet: Fleet


@dataclass(frozen=True)
class RolloutMoved:
    rollout: RolloutStatus | None


@dataclass(frozen=True)
class VerdictChanged:
    verdict: Verdict


@dataclass(frozen=True)
class IncidentsChanged:
    incidents: tuple[Incident, ...]
    opened: tuple[Incident, ...]
    """Those to ring the bell for."""


@dataclass(frozen=True)
class Spent:
    today: Traffic
    """In the last 24 hours, by every meshwatch on this machine."""
    held: dict[str, int]
    """What is on the mesh now, by kind."""


@dataclass(frozen=True)
class HeadroomMeasured:
    """All that can run out, as last seen."""

    headroom: tuple[Headroom, ...]


@dataclass(frozen=True)
class Paused:
    paused: bool


@dataclass(frozen=True)
class Stopping:
    """It was told to, or has crashed. It no longer watches, though its clean-up may take long."""


@dataclass(frozen=True)
class Notice:
    """Something about meshwatch itself. It stands until one of its topic has no text."""

    topic: str
    text: str | None
    warning: bool = True
    """False for news that need not stay on the screen."""


NOTIFYING = "notify"
"""The first word in the topic of each notice about notifications."""

Event = (
    Started
    | HistoryOpened
    | Recalled
    | BaselineLoaded
    | CheckStarted
    | CheckFinished
    | CheckDeferred
    | SweepFinished
    | MeshSurveyed
    | BrokersSeen
    | Marked
    | FactStored
    | FleetJudged
    | RolloutMoved
    | VerdictChanged
    | IncidentsChanged
    | Spent
    | HeadroomMeasured
    | Paused
    | Stopping
    | Notice
)
