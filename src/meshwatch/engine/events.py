"""All that a running monitor tells its readers: the view, the reports and the metrics."""

from dataclasses import dataclass
from enum import StrEnum

from meshwatch.model.mesh import MeshFacts, Server
from meshwatch.model.result import Result, Traffic
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.baseline import Baseline
from meshwatch.store.history import History


class Decision(StrEnum):
    PROCEED = "PROCEED"
    HOLD = "HOLD"
    ROLL_BACK = "ROLL BACK"


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    checks: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    final: bool = False
    """A hold that no further run can lift."""

    def __str__(self) -> str:
        return f"{self.decision}  {self.reason}"


@dataclass(frozen=True)
class Incident:
    """Reds that are likely to have one cause."""

    part: str
    checks: tuple[str, ...]
    nodes: tuple[str, ...]
    detail: str

    def __str__(self) -> str:
        who = "our credential" if self.part == "credential" else self.part
        where = f" on {', '.join(self.nodes)}" if self.nodes else ""
        reds = f" ({', '.join(self.checks)})" if self.checks else ""
        return f"{who}{where}{reds}: {self.detail}"


@dataclass(frozen=True)
class Started:
    target: Target


@dataclass(frozen=True)
class HistoryOpened:
    """Sent again, with a history in memory, if the file fails."""

    history: History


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
    """Throttled by the mesh, or held back by a quota or the budget. It gave no result."""

    id: str
    reason: str


@dataclass(frozen=True)
class SweepFinished:
    number: int
    duration_ms: float
    at: float


@dataclass(frozen=True)
class MeshSurveyed:
    facts: MeshFacts


@dataclass(frozen=True)
class BrokersSeen:
    servers: tuple[Server, ...]
    down: tuple[str, ...]
    """The names of the brokers that cannot be reached."""
    outage: str | None
    """Why none can."""
    at: float


@dataclass(frozen=True)
class Marked:
    marker: Marker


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
class Paused:
    paused: bool


@dataclass(frozen=True)
class Notice:
    """Something about meshwatch itself. It stands until one of its topic has no text."""

    topic: str
    text: str | None
    warning: bool = True
    """False for news that need not stay on the screen."""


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
    | VerdictChanged
    | IncidentsChanged
    | Spent
    | Paused
    | Notice
)
