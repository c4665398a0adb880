"""What a watcher can be asked. Each question names the type of its answer."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from meshwatch.model.fleet import Fleet
from meshwatch.model.result import Drift, Result
from meshwatch.model.summary import Episode, Period
from meshwatch.model.timeline import Marker, Run, Tally
from meshwatch.protocol.jsontext import Json
from meshwatch.store.baseline import Proposal
from meshwatch.verdict.decision import Verdict

T = TypeVar("T")


class Question(Generic[T]):
    pass


@dataclass(frozen=True)
class Evidence(Question[Result | None]):
    """A result with its messages, or None if those are no longer kept."""

    check: str
    at: float
    """When the run began. A cancelled run has no id to ask by."""


@dataclass(frozen=True)
class LatestRed(Question[Result | None]):
    """With its messages. One that a restart explains is given only if there is no other."""

    check: str


@dataclass(frozen=True)
class Past:
    runs: tuple[Run, ...]
    """Oldest first."""
    has_older: bool
    older_reds: tuple[Run, ...]
    markers: tuple[Marker, ...]
    """Those among `runs`."""
    tally: Tally
    """Since the marker that was asked about, as is the latency."""
    latency_ms: float | None
    latency_before_ms: float | None


@dataclass(frozen=True)
class PastRuns(Question[Past]):
    check: str
    limit: int
    marker: Marker | None


@dataclass(frozen=True)
class Regression:
    good: Result
    bad: Result
    earlier_passes: tuple[Result, ...]
    """From just before the good run, so that the mesh was the same."""


@dataclass(frozen=True)
class LastRegression(Question[Regression | None]):
    """The last good and the first bad run, when the check last turned red."""

    check: str


@dataclass(frozen=True)
class LatestMarkers(Question[tuple[Marker, ...]]):
    limit: int


class Sample(NamedTuple):
    at: float
    ms: float


@dataclass(frozen=True)
class PartPast:
    up: float
    down: float
    """Seconds in the last day. For the rest of it, nothing is known of the part."""
    latency: tuple[Sample, ...]
    """The median round trip of each minute in the last hour."""


@dataclass(frozen=True)
class PartsLately(Question[dict[str, PartPast]]):
    until: float | None = None
    """Left out, it is now."""


@dataclass(frozen=True)
class BundleText(Question[str]):
    """The record as a bundle, for the reader to write where it likes."""


@dataclass(frozen=True)
class LabState(Question[Json]):
    """As `RemoteLab.state` gives it."""


@dataclass(frozen=True)
class RolloutUnderway(Question[str | None]):
    """The name of the rollout during which a marker is only a note, if there is one."""


@dataclass(frozen=True)
class BaselineOffer:
    id: str
    file: str
    """The baseline's name, without its folder."""
    proposals: tuple[Proposal, ...]
    waivable: tuple[str, ...]
    waived: tuple[str, ...]


@dataclass(frozen=True)
class BaselineChanges(Question[BaselineOffer]):
    """What the latest results could change in the baseline."""


@dataclass(frozen=True)
class DriftOffer:
    id: str
    drifts: dict[str, Drift]
    """By check."""


@dataclass(frozen=True)
class Drifts(Question[DriftOffer]):
    """The latest passes that differ from their wire snapshots."""


@dataclass(frozen=True)
class RollCallAnswer:
    fleet: Fleet | None
    trouble: str = ""
    """Why there is none."""


@dataclass(frozen=True)
class CallRoll(Question[RollCallAnswer]):
    """The operator's agents as they are now."""


MOST_RUNS = 5000


@dataclass(frozen=True)
class TimelinePage:
    runs: tuple[Run, ...]
    """Oldest first."""
    has_older: bool
    markers: tuple[Marker, ...]
    episodes: tuple[Episode, ...]
    tallies: dict[str, Tally]
    damage: tuple[str, ...]
    """The tables in which a malformed row was passed over."""


@dataclass(frozen=True)
class Timeline(Question[TimelinePage]):
    """The newest runs of a span, `MOST_RUNS` at most, and all else that happened in it."""

    since: str | None = None
    """As `--since` takes it, so that an age counts from the watcher's clock."""
    only: tuple[str, ...] = ()
    reds: bool = False
    limit: int = MOST_RUNS
    before: int | None = None
    """The id of a run, for the page before it."""


@dataclass(frozen=True)
class Reviewed:
    until: float
    total: Period
    step: float
    steps: tuple[Period, ...]
    """The total in pieces of `step` seconds, without the counts of runs."""
    episodes: tuple[Episode, ...]
    markers: tuple[Marker, ...]
    verdict: Verdict
    fleet: Fleet | None
    results: tuple[Result, ...]
    """Each check's latest, without its messages."""
    damage: tuple[str, ...]


@dataclass(frozen=True)
class Review(Question[Reviewed]):
    """The summaries from `since` until now."""

    since: str


@dataclass(frozen=True)
class MeshTraits:
    results: tuple[Result, ...]
    """Each check's latest, without its messages."""
    shapes: dict[str, dict[str, dict[str, tuple[str, ...]]]]
    trips: dict[str, dict[str, float]]
    """Both by check and request, for the checks that passed."""
    damage: tuple[str, ...]


@dataclass(frozen=True)
class Traits(Question[MeshTraits]):
    """The mesh's results, message shapes and timings, for `compare`."""


AnyQuestion = (
    Timeline
    | Review
    | Traits
    | Evidence
    | LatestRed
    | PastRuns
    | LastRegression
    | LatestMarkers
    | PartsLately
    | BundleText
    | LabState
    | CallRoll
    | RolloutUnderway
    | BaselineChanges
    | Drifts
)
