"""Runs and markers: the entries of a history's timeline."""

import time
from dataclasses import dataclass, field
from typing import Any

from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.status import OUR_OWN, Cause, Failure, Judged, Status, UnderTest
from meshwatch.model.text import brief, clock_time


@dataclass(frozen=True, slots=True)
class Run(Judged):
    """A result without its evidence."""

    check: str
    at: float
    status: Status
    duration_ms: float
    detail: str
    cause: Cause | None = None
    part: str | None = None
    red_nodes: tuple[str, ...] = ()
    drifted: bool = False
    disturbed: bool = False
    """A broker was down or restarting while it ran, or just before."""
    in_outage: bool = False
    """No broker at all could be reached."""
    unsettled: bool = False
    """If it was silent, the settle time starts afresh with it."""
    id: int = 0
    """Its number in the history."""
    failures: tuple[Failure, ...] = ()
    expected: Status | None = None
    known: tuple[Failure, ...] = ()
    waived: tuple[str, ...] = ()
    under_test: UnderTest | None = None
    speaks_for_target: bool = False
    after: int | None = None
    """The number of the last fact that was on record when it began."""
    trips: dict[str, float] = field(default_factory=dict, hash=False)
    """Milliseconds for a round trip, by part and kind of request: "tasks mesh.task.get"."""
    is_witness: bool = False
    brokers: tuple[str, ...] = ()
    """For a check of each broker, the names of those that it judged."""
    limits: dict[str, float] = field(default_factory=dict, hash=False)
    passed: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    """As in a `Result`."""
    lead: str = ""
    """Its result's headline."""

    @classmethod
    def of(cls, result: Result, **circumstances: Any) -> "Run":
        return cls(
            result.id,
            result.at,
            result.status,
            result.duration_ms,
            result.detail,
            result.cause,
            result.part,
            tuple(result.blamed_nodes),
            result.drift is not None,
            failures=result.failures,
            expected=result.expected,
            known=result.known,
            waived=result.waived,
            under_test=result.under_test,
            speaks_for_target=result.speaks_for_target,
            is_witness=result.is_witness,
            brokers=result.brokers,
            limits=result.limits,
            passed=result.passed,
            found=result.found,
            lead=result.headline,
            **circumstances,
        )

    @property
    def wrong_answers(self) -> tuple[Failure, ...]:
        """Its new failures that no restarting broker explains."""
        trusted = self.under_test is UnderTest.BROKER or not self.disturbed
        causes = (
            Cause.FORBIDDEN,
            *[Cause.LOST] * (not self.disturbed),
            *[Cause.VIOLATION] * trusted,
        )
        return tuple(failure for failure in self.new_failures if failure.cause in causes)

    @property
    def is_aftershock(self) -> bool:
        """Whether it is a new red that a restarting broker explains."""
        ours = self.cause in OUR_OWN
        return self.disturbed and self.is_new_red and not (self.wrong_answers or ours)

    @property
    def can_flap(self) -> bool:
        """Skips, and reds that a restarting broker explains, are no sign of flapping."""
        if self.is_new_red:
            return bool(self.wrong_answers) or not self.disturbed
        return self.status is not Status.SKIP

    def is_same_skip(self, other: "Run") -> bool:
        return self.status is other.status is Status.SKIP and all(
            getattr(self, it) == getattr(other, it) for it in ("detail", "cause", "expected")
        )

    @property
    def headline(self) -> str:
        """What happened, without the values."""
        return brief(self.lead or self.detail, 160)


@dataclass(frozen=True, slots=True)
class Marker:
    at: float
    text: str
    automatic: bool = False
    key: str | None = None
    """The same for one automatic event, however many processes saw it."""
    id: int = 0
    after_run: int = 0
    """The id of the last run that was stored before it. This orders them, whatever `at` says."""
    restarts: bool = True
    """False if the mesh is as it was, so that no check need pass anew."""
    observed: bool = True
    """False if nothing was seen to change, and only a rollout's own schedule calls for it."""
    by: str = ""
    """Who gave the order, if it came over the network."""

    @property
    def is_sign(self) -> bool:
        """Whether it tells of a change that was seen in the mesh."""
        return self.automatic and self.restarts and self.observed

    @classmethod
    def by_operator(cls, text: str, by: str = "") -> "Marker":
        if not text.strip():
            raise InputError("a marker needs a text")
        return cls(time.time(), brief(text.strip(), 200), by=by)

    def __str__(self) -> str:
        return f"{self.text} (by {self.by})" if self.by else self.text


@dataclass(frozen=True, slots=True)
class Tally:
    failed: int
    runs: int
    since: float

    def __str__(self) -> str:
        return f"failed {self.failed} of {self.runs} since {clock_time(self.since)[:-3]}"


def stored_order(event: Run | Marker) -> tuple[int, int]:
    """Not by the clock, which may have been wrong."""
    return (event.id, 0) if isinstance(event, Run) else (event.after_run, event.id)
