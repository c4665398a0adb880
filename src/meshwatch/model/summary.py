"""What outlasts the runs: counts for each period of time, and episodes with a start and an end."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

N = TypeVar("N", int, float)
Histogram = dict[str, int]
"""How many round trips fell in each bin. A bin is a quarter of a doubling."""

KEPT_DAYS = 400
UNKNOWN_VERDICT = "not recorded"
"""For time that an earlier release watched. It kept its runs, but not its verdicts."""
_BINS_A_DOUBLING, _LEAST_MS = 4, 0.1


@dataclass
class Period:
    start: float
    verdicts: dict[str, float] = field(default_factory=dict)
    """Seconds under each decision. Nobody watched for the rest of the period."""
    up: dict[str, float] = field(default_factory=dict)
    down: dict[str, float] = field(default_factory=dict)
    """Seconds by part. For the rest of the period, nothing is known of it."""
    latency: dict[str, Histogram] = field(default_factory=dict)
    """By part."""
    runs: dict[str, int] = field(default_factory=dict)
    reds: dict[str, int] = field(default_factory=dict)
    untried: dict[str, int] = field(default_factory=dict)
    """By check: all runs, the red ones, and those that skipped or tested only our own code."""
    incidents: int = 0
    """How many began."""

    def add(self, other: "Period") -> None:
        for name in ("verdicts", "up", "down", "runs", "reds", "untried"):
            add_counts(getattr(self, name), getattr(other, name))
        for part, histogram in other.latency.items():
            add_counts(self.latency.setdefault(part, {}), histogram)
        self.incidents += other.incidents


class Topic(StrEnum):
    WATCHED = "watched"
    UNWATCHED = "unwatched"  # never stored: it is what the watched time leaves
    VERDICT = "verdict"
    INCIDENT = "incident"
    ROLLOUT = "rollout"


@dataclass(frozen=True)
class Episode:
    topic: Topic
    start: float
    end: float
    """The last moment at which it was seen to go on, or that at which it was seen to be over."""
    name: str = ""
    """Of an incident's part, or of a rollout."""
    decision: str = ""
    kind: str = ""
    reason: str = ""
    checks: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    over: bool = False
    """False if it still goes on, or if the watching stopped first."""

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0)


@dataclass(frozen=True)
class LoopState:
    """A loop's verdict and the parts' health. Stored at each change, and every few seconds."""

    watcher: str
    at: float
    decision: str
    kind: str = ""
    reason: str = ""
    rank: int = 0
    """Of several loops' verdicts, that with the lowest stands."""
    incidents: tuple[Episode, ...] = ()
    up: tuple[str, ...] = ()
    down: tuple[str, ...] = ()
    last: bool = False
    """The loop has been paused, or is ending."""


def add_counts(total: dict[str, N], more: dict[str, N]) -> None:
    for name, number in more.items():
        total[name] = round(total.get(name, 0) + number, 3)


def bin_of(ms: float) -> str:
    return str(round(math.log2(max(ms, _LEAST_MS)) * _BINS_A_DOUBLING))


def percentile(histogram: Histogram, share: float) -> float | None:
    """In milliseconds, to within a tenth."""
    left = share * sum(histogram.values())
    for place in sorted(histogram, key=int):
        if (left := left - histogram[place]) <= 0:
            return float(f"{2 ** (int(place) / _BINS_A_DOUBLING):.2g}")
    return None
