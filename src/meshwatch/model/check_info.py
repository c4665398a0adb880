"""What can be known of a check without importing it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Literal

from meshwatch.model.status import UnderTest
from meshwatch.model.text import counted

Profile = Literal["core", "platform", "naming", "identity"]
WITNESSES = "continuity"
EXPLORE = "explore"
OWN = "own"
"""The suite of the operator's own checks. `SUITES` are those that meshwatch ships."""
SUITES = ("core", "peering", "rules", EXPLORE, "fixtures", WITNESSES)
CALLS_A_MINUTE, MOST_CALLS_A_KEY = 60, 24
"""The service calls that a mesh allows one key, and those that its lease sets aside for a run."""


class Footprint(StrEnum):
    CHEAP = "cheap"
    METERED = "metered"
    LASTING = "lasting"


class Quota(StrEnum):
    """What a mesh limits. `engine.watch.pacing` and `checks.harness.leases` know the limits."""

    SERVICE = "service calls"
    EXPLORING = "service calls for exploring"
    HTTP = "HTTP calls"
    ADMISSION = "admission messages"
    LOOKUPS = "admission look-ups"
    MESSAGES = "messages"
    BYTES = "bytes"
    GUESTS = "guest leases"
    ROOMS = "rooms"


@dataclass(frozen=True)
class CheckInfo:
    id: str
    suite: str
    title: str
    sections: tuple[str, ...]
    under_test: UnderTest
    footprint: Footprint
    every: float
    deadline: float
    profile: Profile
    per_node: bool
    needs_target: bool
    driven: bool = field(default=False, kw_only=True)
    """All that it tests is an agent, adapter or resolver that it starts."""
    part: str = field(default="", kw_only=True)
    """The likely culprit when it is red. `model.parts` groups the checks by it."""

    @property
    def info(self) -> "CheckInfo":
        """Plain data, without what a subclass adds."""
        return CheckInfo(**{it.name: getattr(self, it.name) for it in fields(CheckInfo)})


def totals(checks: Iterable[CheckInfo]) -> str:
    """Witnesses are counted apart, since `run` and `doctor` leave them out."""
    suites = [check.suite for check in checks]
    witnesses = suites.count(WITNESSES)
    besides = f" + {witnesses} witness{'es' * (witnesses > 1)}" if witnesses else ""
    return counted(len(suites) - witnesses, "check") + besides
