"""The light records that a history is made of."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from meshwatch.model.errors import InputError
from meshwatch.model.result import Cause, Result, Status
from meshwatch.model.text import brief, clock_time

FLAP_WINDOW = 10


@dataclass(frozen=True, slots=True)
class Run:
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

    @classmethod
    def of(cls, result: Result, **circumstances: bool) -> "Run":
        return cls(
            result.id,
            result.at,
            result.status,
            result.duration_ms,
            result.detail,
            result.cause,
            result.part,
            tuple(result.red_nodes),
            result.drift is not None,
            **circumstances,
        )


@dataclass(frozen=True, slots=True)
class Marker:
    at: float
    text: str
    automatic: bool = False
    key: str | None = None
    """The same for one automatic event, however many processes saw it."""
    id: int = 0

    @classmethod
    def by_operator(cls, text: str) -> "Marker":
        if not text.strip():
            raise InputError("a marker needs a text")
        return cls(time.time(), brief(text.strip(), 200))


@dataclass(frozen=True, slots=True)
class Tally:
    failed: int
    runs: int
    since: float

    def __str__(self) -> str:
        return f"failed {self.failed} of {self.runs} since {clock_time(self.since)[:-3]}"


def flaps(reds: Iterable[bool]) -> bool:
    """Whether a check, given by whether each run was red, lately changed sides and back."""
    recent = list(reds)[-FLAP_WINDOW:]
    return sum(before != after for before, after in pairwise(recent)) >= 2
