"""What one run of one check found, and its JSON form."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from meshwatch.model.records import dump, load
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json

BUILT_IN = "built-in"


class Status(StrEnum):
    """From best to worst."""

    PASS = "pass"
    SKIP = "env-skip"
    NOT_VALIDATED = "not-validated"
    ERROR = "error"
    FAIL = "fail"

    @property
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
    SILENCE = "silence"
    UNREACHABLE = "unreachable"
    UNUSABLE = "unusable"  # our own credential, SDK or adapter
    MISSING = "missing"
    THROTTLED = "throttled"
    CANCELLED = "cancelled"
    CLEANUP = "cleanup"
    BUG = "bug"


class Traffic(NamedTuple):
    messages: int = 0
    bytes: int = 0


_NO_TRAFFIC = Traffic()


@dataclass(frozen=True, slots=True)
class Message:
    """One thing that passed the tap, already redacted."""

    seq: int
    at_ms: float
    direction: Literal["out", "in"]
    kind: Literal["nats", "http", "process", "note"]
    link: str
    """The connection or process that carried it."""
    subject: str
    """A NATS subject, `METHOD url`, a command line, or what a note is about."""
    body: str = ""
    size: int = 0
    reply: str | None = None
    status: int | None = None
    """An HTTP status, a NATS header status or an exit code."""
    verbatim: bool = True
    """False when `body` was redacted, clipped or not UTF-8."""
    verified: bool | None = None
    """For an envelope that is not verbatim: whether the original's signature verified."""
    incidental: bool = False
    """Sent only because time passed, like a poll's earlier looks. No snapshot holds it."""


@dataclass(frozen=True, slots=True)
class Step:
    requirement: str
    ok: bool | None
    """None for a remark that asserts nothing."""
    expected: str = ""
    seen: str = ""
    messages: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeResult:
    name: str
    url: str
    version: str
    status: Status


@dataclass(frozen=True, slots=True)
class Drift:
    """Where an exchange first leaves the nearest recorded history."""

    where: str
    expected: str
    seen: str
    history: int


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    suite: str
    title: str
    status: Status
    detail: str
    sections: tuple[str, ...]
    under_test: UnderTest
    at: float
    """When the run began, in seconds since the epoch."""
    duration_ms: float
    steps: tuple[Step, ...] = ()
    messages: tuple[Message, ...] = ()
    builds: dict[str, str] = field(default_factory=dict)
    cause: Cause | None = None
    part: str | None = None
    """The likely culprit: broker, registry, registrar, agent, credential and so on."""
    retry_after: float | None = None
    cases: int | None = None
    nodes: tuple[NodeResult, ...] = ()
    expected: Status | None = None
    drift: Drift | None = None
    sent: Traffic = _NO_TRAFFIC

    @property
    def change(self) -> Change:
        return Change.between(self.expected, self.status)

    @property
    def built_in(self) -> bool:
        """Whether meshwatch only tested its own agent, adapter or resolver."""
        return self.builds.get(self.under_test) == BUILT_IN

    @property
    def speaks_for_target(self) -> bool:
        return self.under_test is not UnderTest.OFFLINE and not self.built_in

    @property
    def counts(self) -> bool:
        """A cancelled or throttled attempt says nothing about the target."""
        return self.cause not in (Cause.CANCELLED, Cause.THROTTLED)

    @property
    def gravity(self) -> tuple[bool, int, bool]:
        """For picking the most telling of several results."""
        return self.cause is Cause.FORBIDDEN, self.status.severity, self.cause is Cause.VIOLATION

    @property
    def red_nodes(self) -> list[str]:
        return [node.name for node in self.nodes if node.status.is_red]

    def to_json(self, *, evidence: bool = False) -> Json:
        """The documented form. `evidence` adds the messages that the steps refer to."""
        document: Json = {
            "id": self.id,
            "suite": self.suite,
            "title": self.title,
            "status": self.status,
            "detail": self.detail,
            "sections": list(self.sections),
            "under_test": self.under_test,
            "builds": self.builds,
            "built_in": self.built_in,
            "expected": self.expected,
            "change": self.change,
            "cause": self.cause,
            "part": self.part,
            "at": instant(self.at),
            "duration_ms": self.duration_ms,
            "steps": [dump(step) for step in self.steps],
            "nodes": [dump(node) for node in self.nodes],
            "drift": self.drift and dump(self.drift),
        }
        if self.cases is not None:
            document["cases"] = self.cases
        if evidence:
            document["messages"] = [dump(message) for message in self.messages]
        return document

    @classmethod
    def from_json(cls, document: Json) -> "Result":
        """The reverse of `to_json`. Raises BadRecord on any other shape."""
        return load(cls, document | {"at": parse_instant(document.get("at"))})
