"""The answer to "may the rollout go on?", and what to do about each answer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING

from meshwatch.model.coverage import Owed
from meshwatch.model.parts import part_in_words
from meshwatch.model.text import span

if TYPE_CHECKING:
    from meshwatch.model.timeline import Run


class Decision(StrEnum):
    PROCEED = "PROCEED"
    HOLD = "HOLD"
    ROLL_BACK = "ROLL BACK"


class Reason(StrEnum):
    CLEAN = "clean"
    FORBIDDEN = "forbidden"
    LOST = "lost"
    REGRESSED = "regressed"
    UNANSWERED = "unanswered"
    OUTAGE = "outage"
    CONCERN = "concern"
    UNUSABLE = "unusable"
    ROLL = "roll"
    BROKER_DOWN = "broker-down"
    RED = "red"
    UNRECORDED = "unrecorded"
    LOST_COVERAGE = "lost-coverage"
    DRIFT = "drift"
    NO_BASELINE = "no-baseline"
    FLAPPING = "flapping"
    SLOW = "slow"
    STALE = "stale"
    WAITING = "waiting"
    NOTHING_LIVE = "nothing-live"
    UNREAD = "witness-unread"
    AGENT_SILENT = "agent-silent"
    NOT_BACK = "agents-not-back"
    TASKS_FAIL = "tasks-fail"
    UNKNOWN = "unknown"
    TIGHTENED = "limit-tightened"
    NO_BEFORE = "no-before"
    BUSY = "busy"


class Step(Enum):
    """What a rollout has to do before its verdict can move on."""

    END_SETTLE_TIME = auto()
    TAKE_LAST_LOOK = auto()


_UNDO = "Undo the deploy, then drop a marker to count afresh."
ADVICE = {
    Reason.FORBIDDEN: f"{_UNDO} To live with it, waive its rule first.",
    Reason.LOST: "Undo the deploy and restore what was lost, then drop a marker to count afresh.",
    Reason.UNREAD: "See for yourself that the mesh has kept its data, then drop a marker.",
    Reason.AGENT_SILENT: "Bring it back or undo the deploy, then drop a marker to count afresh.",
    Reason.NOT_BACK: "Bring them back; `meshwatch fleet` lists them. A marker accepts their loss.",
    Reason.TASKS_FAIL: "Look at the agents' logs, and undo the deploy if it is the cause.",
    Reason.TIGHTENED: "Put the limit back, and see what it has removed. A marker accepts it.",
    Reason.REGRESSED: _UNDO,
    Reason.UNANSWERED: "Bring it back or undo the deploy, then drop a marker to count afresh.",
    Reason.OUTAGE: "Look at the brokers, and at the network from this machine to them.",
    Reason.UNUSABLE: "Mend it on this machine; `meshwatch doctor` says what is wrong.",
    Reason.BROKER_DOWN: "Bring that broker back.",
    Reason.RED: "Wait for its next run, which confirms or lifts this.",
    Reason.UNRECORDED: "Mend it, or record it in the baseline with `meshwatch run --update`.",
    Reason.LOST_COVERAGE: "Supply what it lacks, or lower its entry in the baseline.",
    Reason.DRIFT: "Compare the exchanges; `meshwatch snapshot accept` takes the new one.",
    Reason.NO_BASELINE: "Record one on a healthy mesh with `meshwatch run --update`.",
    Reason.FLAPPING: "Look at the failed run. If you accept it, drop a marker to count afresh.",
    Reason.SLOW: "Let that part warm up, or undo the deploy. A marker accepts the new pace.",
    Reason.STALE: "Watch again, or run `meshwatch gate --since marker`.",
    Reason.NOTHING_LIVE: "Select checks that reach the mesh, and that the baseline has passing.",
}


@dataclass(frozen=True)
class Progress:
    """How many of the checks that a go-ahead waits for are done."""

    done: int
    total: int
    seconds_left: float | None = None

    def __str__(self) -> str:
        left = f", about {span(self.seconds_left)} left" if self.seconds_left else ""
        return f"{self.done} of {self.total}{left}"


@dataclass(frozen=True)
class Slowdown:
    part: str
    request: str
    before_ms: float
    after_ms: float
    checks: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{part_in_words(self.part)} slowed from {self.before_ms:.0f} ms "
            f"to {self.after_ms:.0f} ms ({self.request})"
        )


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    checks: tuple[str, ...] = ()
    """The likely cause comes first."""
    nodes: tuple[str, ...] = ()
    final: bool = False
    """A hold that no further run can lift."""
    kind: Reason = Reason.CONCERN
    runs: tuple[Run, ...] = ()
    """The runs behind it, in the order of `checks`."""
    advice: str = ""
    """What to do now. Left out, it is the usual advice for the kind."""
    progress: Progress | None = None
    slow: tuple[Slowdown, ...] = ()
    flapping: tuple[str, ...] = ()
    coverage: tuple[Owed, ...] = ()
    """All that a rollout owes an answer for."""
    due: Step | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "advice", self.advice or ADVICE.get(self.kind, ""))

    @property
    def is_final(self) -> bool:
        return self.decision is not Decision.HOLD or self.final

    def gives_way_to(self, later: Verdict) -> bool:
        """Whether `later` replaces a gate's decision. A run that ends while the gate closes can
        take a PROCEED back, but never give one, and the time for clean-up makes nothing stale."""
        worse = self.decision is Decision.PROCEED or later.decision is Decision.ROLL_BACK
        return worse and later.kind is not Reason.STALE

    def __str__(self) -> str:
        waiting = (
            f"{self.progress}: "
            if self.progress and self.checks and self.kind is Reason.WAITING
            else ""
        )
        return f"{self.decision}  {waiting}{self.reason}"


def hold(
    kind: Reason, reason: str, checks: Iterable[str] = (), *, final: bool = False, advice: str = ""
) -> Verdict:
    return Verdict(Decision.HOLD, reason, tuple(checks), final=final, kind=kind, advice=advice)


STARTING = hold(Reason.WAITING, "starting")


def because_of(runs: list[Run], decision: Decision, kind: Reason, reason: str) -> Verdict:
    """`reason` is about the first of `runs`."""
    by_check = {run.check: run for run in reversed(runs)}
    checks = tuple(dict.fromkeys(run.check for run in runs))
    behind = tuple(by_check[check] for check in checks)
    return Verdict(decision, reason, checks, runs[0].red_nodes, kind=kind, runs=behind)


def what_happened(run: Run) -> str:
    """With the broker and the check: "node-2 let in a client with no credential (c16)"."""
    said = run.headline
    nodes = ", ".join(it for it in run.red_nodes if it not in said.split())
    if nodes and said.startswith("the broker "):
        return f"{nodes}{said.removeprefix('the broker')} ({run.check})"
    return f"{said} ({run.check}{f' on {nodes}' * bool(nodes)})"
