"""What ties a service's model to the wire."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from meshwatch.checks.check import Body, Check, check
from meshwatch.checks.context import Context
from meshwatch.checks.explore.roles import Roles
from meshwatch.explore.model import UNKNOWN, Model, difference
from meshwatch.explore.steps import Answer, Call, Sequence
from meshwatch.model.check_info import Quota
from meshwatch.model.status import UnderTest
from meshwatch.model.text import brief
from meshwatch.protocol import envelope
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import Silence

RESERVE = 150
"""Calls beyond a run's usual ones: for kept findings, for asking again, and for shrinking."""
_DEADLINE = 300
"""Enough for the whole fixed part on a mesh that takes a second over each answer."""
_OVER_A_LIMIT = ("QUOTA_EXCEEDED", "PAYLOAD_TOO_LARGE", "CONTEXT_TOO_LARGE")


class Driver(ABC):
    """It gets each client from `roles.caller`, which counts the calls, and journals what it creates
    with `ctx.hold`."""

    def __init__(self, ctx: Context, roles: Roles) -> None:
        self.ctx, self.roles = ctx, roles

    def cost(self, steps: Sequence) -> int:
        """The calls that a sequence takes on a sound mesh."""
        return sum(map(len, steps))

    def declined(self, call: Call, answer: Answer) -> str | None:
        """What the mesh answered, if that lawfully put the call off, so that it tested nothing."""
        return answer.error if answer.error in _OVER_A_LIMIT else None

    @abstractmethod
    async def reset(self) -> None:
        """Before each sequence: make the mesh as the model's first state has it."""

    @abstractmethod
    async def perform(self, call: Call) -> Answer:
        """Its placeholders are filled in, and will be put back into the answer."""


@dataclass(frozen=True)
class Service:
    generator: str
    """The name of its module in `meshwatch.explore.generators`, which has `fixed()`, the strategy
    `SEQUENCES` and `is_lawful(call)`."""
    model: Callable[[], Model]
    driver: Callable[[Context, Roles], Driver]
    rule: Rule
    """The one that a run without a finding has shown to be kept."""
    keys: int
    calls: int
    """What a run on a sound mesh spends, the fixed part first."""
    bytes: int
    rooms: int = 0

    def check(self, id: str, title: str, **declared: Any) -> Callable[[Body], Check]:
        """`check`, with what follows from the service filled in."""
        costs = {Quota.SERVICE: self.calls + RESERVE + self.keys, Quota.BYTES: self.bytes}
        costs |= {Quota.ROOMS: self.rooms} if self.rooms else {}
        declared |= {"costs": costs, "keys": self.keys, "deadline": _DEADLINE}
        return check(id, title, under_test=UnderTest.SERVICE, **declared)


class NotNow(Silence):
    """The service answered that it cannot serve at present."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"the service could not answer: {brief(answer.value)}")
        self.answer = answer


def answer_in(message: Json) -> Answer:
    """A service's answer. One that only says "not now", as during a restart, is a silence."""
    code = envelope.error_code(message)
    if code == "INTERNAL_ERROR" and dig(message, "error", "retryable") is True:
        raise NotNow(Answer(message["error"], code))
    if message.get("error") is not None:
        return Answer(message["error"], str(code))
    return Answer(message.get("payload"))


def label_of(seen: object, sent: Mapping[str, tuple[str, Json]]) -> str:
    """How a model is shown an envelope that came back. `sent` has ours by id, each with a label."""
    if (known := sent.get(str(dig(seen, "id")))) is None:
        return UNKNOWN
    if wrong := difference(rules.MESH_SIGNS_ENVELOPES, known[1], seen, ""):
        return f"{known[0]}, with another `{wrong.field}`"
    return known[0]
