"""How a run ended, why, and how that stands to the baseline."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING


class Status(StrEnum):
    """From best to worst."""

    PASS = "pass"
    SKIP = "env-skip"
    NOT_VALIDATED = "not-validated"
    ERROR = "error"
    FAIL = "fail"

    @cached_property
    def is_red(self) -> bool:
        return self not in (Status.PASS, Status.SKIP)

    @property
    def severity(self) -> int:
        return list(Status).index(self)

    @property
    def glyph(self) -> str:
        return "✓○?!✗"[self.severity]


class Change(StrEnum):
    UNCHANGED = "unchanged"
    NEW = "new"
    IMPROVED = "improved"
    REGRESSION = "regression"
    LOST_COVERAGE = "lost-coverage"

    @classmethod
    def between(cls, expected: Status | None, status: Status) -> "Change":
        if expected is None:
            return cls.NEW
        if expected is not Status.PASS:
            return cls.IMPROVED if status is Status.PASS else cls.UNCHANGED
        if status in (Status.FAIL, Status.ERROR):
            return cls.REGRESSION
        return cls.UNCHANGED if status is Status.PASS else cls.LOST_COVERAGE


class UnderTest(StrEnum):
    BROKER = "broker"
    SERVICE = "service"
    REGISTRAR = "registrar"
    AGENT = "agent"
    ADAPTER = "adapter"
    RESOLVER = "resolver"
    OFFLINE = "offline"


class Cause(StrEnum):
    """Why a result is not a pass. The rollout verdict weighs these differently."""

    FORBIDDEN = "forbidden"  # something that must be refused was seen to succeed
    VIOLATION = "violation"  # a wrong answer
    STALE = "stale"  # the answer was still old or wrong when our wait for a change ended
    SILENCE = "silence"
    UNREACHABLE = "unreachable"
    UNUSABLE = "unusable"  # our own credential, SDK or adapter
    MISSING = "missing"
    ABSENT = "absent"  # of a witness only: the user or the mesh says that there is no such part
    THROTTLED = "throttled"
    CANCELLED = "cancelled"
    STALLED = "stalled"  # this machine was suspended or starved meanwhile
    CLOCK = "clock"  # this machine's clock is too far from the mesh's
    CLEANUP = "cleanup"
    BUG = "bug"
    LOST = "lost"  # something that was on the mesh before a deploy is gone or changed


class Condition(StrEnum):
    """A reason for a skip or an error that the engine acts on."""

    OUT_OF_DESCRIPTORS = "out-of-descriptors"
    WINDOW_CLOSED = "window-closed"  # the mesh has stopped taking tasks on wire 0.3


# A run that ends in one of these says nothing about the target.
NO_VERDICT = (Cause.CANCELLED, Cause.THROTTLED, Cause.STALLED, Cause.CLOCK)
# Failures of the mesh, rather than of our side. The gravest comes first.
OF_THE_MESH = (Cause.FORBIDDEN, Cause.LOST, Cause.VIOLATION, Cause.STALE, Cause.SILENCE)
# A service that is only slow or still starting fails in these ways, so it gets the settle time.
UNSETTLED = (Cause.STALE, Cause.SILENCE)
TIMEOUTS = (*UNSETTLED, Cause.UNREACHABLE, Cause.CLEANUP)
OUR_OWN = (Cause.UNUSABLE, Cause.BUG)
_RECORDABLE = (Cause.VIOLATION, *UNSETTLED, Cause.CLEANUP, Cause.MISSING)


@dataclass(frozen=True, slots=True)
class Failure:
    """One way in which a run fell short."""

    rule: str | None
    cause: Cause

    def is_among(self, known: tuple["Failure", ...]) -> bool:
        """Baselines from before `stale` was a cause have such a failure as a silence."""
        as_silence = self.cause is Cause.STALE and Failure(self.rule, Cause.SILENCE) in known
        return self in known or as_silence


class Judged:
    """How a result, or a run, stands to the baseline that it was held against."""

    __slots__ = ()
    status: Status
    cause: Cause | None
    expected: Status | None
    known: tuple[Failure, ...]
    """The failures that a red entry stands for. An entry that names none stands for any."""
    waived: tuple[str, ...]
    """The rules that it broke and that the operator has waived."""

    if TYPE_CHECKING:

        @property
        def failures(self) -> tuple[Failure, ...]: ...

    @property
    def new_failures(self) -> tuple[Failure, ...]:
        """Those that are neither known nor waived."""
        if not self.status.is_red or self.cause is None:
            return ()
        failures = self.failures or (Failure(None, self.cause),)
        return tuple(failure for failure in failures if not self._excuses(failure))

    @property
    def is_waived(self) -> bool:
        """Whether it is red, a waiver covers some of that, and nothing in it is new."""
        return bool(self.waived) and not self.new_failures

    @property
    def is_known(self) -> bool:
        """Whether it is red just as the baseline records."""
        recorded = self.expected is not None and self.expected.is_red
        return self.status.is_red and recorded and not (self.new_failures or self.waived)

    @property
    def is_new_red(self) -> bool:
        return self.status.is_red and not (self.is_known or self.is_waived)

    @property
    def is_required(self) -> bool:
        """Whether the baseline has it passing, wholly or but for the failures that it names."""
        return self.expected is Status.PASS or bool(self.known)

    def _excuses(self, failure: Failure) -> bool:
        if failure.cause is Cause.FORBIDDEN:
            return failure.rule in self.waived
        if self.expected is None or not self.expected.is_red:
            return failure.cause is Cause.MISSING and self.expected is not Status.PASS
        return failure.cause in _RECORDABLE and (not self.known or failure.is_among(self.known))
