"""What a check declares about itself."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from meshwatch.model.result import UnderTest

if TYPE_CHECKING:
    from meshwatch.checks.context import Context
    from meshwatch.checks.needs import Need

Body = Callable[["Context"], Awaitable[str]]
Profile = Literal["core", "platform", "naming"]


class Footprint(StrEnum):
    CHEAP = "cheap"
    METERED = "metered"
    LASTING = "lasting"


class Quota(StrEnum):
    """What a mesh limits over time. `engine.pacing` knows the limits."""

    SERVICE = "service calls"
    HTTP = "HTTP calls"
    ADMISSION = "admission messages"


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    sections: tuple[str, ...]
    under_test: UnderTest
    body: Body = field(repr=False)
    needs: Sequence["Need"]
    footprint: Footprint
    every: float
    costs: Mapping[Quota, int]
    keys: int
    deadline: float
    part: str
    profile: Profile
    per_node: bool
    leaves: str

    @property
    def suite(self) -> str:
        return self.body.__module__.split(".")[-2]

    @property
    def notes(self) -> str:
        """Its module's docstring: what it asserts, and how that differs from upstream."""
        return inspect.getdoc(sys.modules[self.body.__module__]) or ""


def check(
    id: str,
    title: str,
    *,
    sections: Sequence[str],
    under_test: UnderTest,
    needs: Sequence["Need"] = (),
    footprint: Footprint = Footprint.CHEAP,
    every: float = 0,
    costs: Mapping[Quota, int] | None = None,
    keys: int = 0,
    deadline: float = 30,
    part: str | None = None,
    profile: Profile = "core",
    per_node: bool = False,
    leaves: str = "nothing",
) -> Callable[[Body], Check]:
    """Declare a check. Its body returns one line that says what held.

    every:    seconds between a metered check's runs in a loop
    costs:    the most that one run spends of each quota, clean-up included
    keys:     how many identities it takes from its context
    part:     the likely culprit when it is red, unless a step or a silent service says otherwise
    per_node: run it against each broker of the target
    leaves:   what stays on the mesh after a run, and for how long
    """
    return lambda body: Check(
        id,
        title,
        tuple(sections),
        under_test,
        body,
        needs,
        footprint,
        every,
        costs or {},
        keys,
        deadline,
        part or under_test.value,
        profile,
        per_node,
        leaves,
    )
