"""The operator's own agents, as one roll call found them."""

import math
from dataclasses import dataclass
from enum import StrEnum

from meshwatch.model.text import counted, few

# Fewer ended tasks than this say nothing of a share.
ENOUGH_TASKS = 20
_NAMED = 8


class AgentState(StrEnum):
    """From worst to best. The last two are for agents that no marker expects back."""

    SILENT = "silent"  # it must answer, did before the marker, and does not now
    GONE = "gone"  # no longer registered
    UNHEARD = "not heard"  # registered, but its node is offline or silent since the deploy
    BACK = "back"
    OFFLINE = "offline"
    ONLINE = "online"

    @property
    def is_missing(self) -> bool:
        return self in (AgentState.SILENT, AgentState.GONE, AgentState.UNHEARD)

    @property
    def is_expected(self) -> bool:
        return self.is_missing or self is AgentState.BACK


@dataclass(frozen=True, slots=True)
class FleetAgent:
    key: str
    name: str
    version: str
    node: str
    online: bool
    state: AgentState
    version_before: str = ""
    """At the marker, for an agent that is expected back."""
    answers: bool | None = None
    """None unless the target lists it as `must_answer`."""
    answered_before: bool = False

    @property
    def versions(self) -> str:
        """Its version, after the one at the marker if that differs."""
        changed = self.version_before not in ("", self.version)
        return f"{self.version_before} → {self.version}" if changed else self.version


@dataclass(frozen=True, slots=True)
class TaskTally:
    ended: int = 0
    failed: int = 0
    seconds: float = 0
    """Over how long."""

    def __str__(self) -> str:
        return f"{self.failed} of {self.ended}"

    def is_worse_than(self, before: "TaskTally") -> bool:
        """By ten points or more, and by more than chance would give once in a thousand times."""
        if min(self.ended, before.ended) < ENOUGH_TASKS:
            return False
        rise = self.failed / self.ended - before.failed / before.ended
        share = (self.failed + before.failed) / (self.ended + before.ended)
        spread = math.sqrt(share * (1 - share) * (1 / self.ended + 1 / before.ended))
        return rise >= 0.1 and rise > 3.1 * spread


@dataclass(frozen=True)
class Fleet:
    at: float
    agents: tuple[FleetAgent, ...] = ()
    """The worst first, then by name."""
    unseen: tuple[str, ...] = ()
    """What this roll call cannot see, a sentence each."""
    tasks: TaskTally = TaskTally()
    """Since the deploy or, with no marker to compare across, lately."""
    tasks_before: TaskTally | None = None
    """None if no roll call was taken before the marker."""
    waited: float = 0
    """Seconds that the agents have had to come back."""
    heartbeat: float = 0
    """Seconds within which a node that lives is heard from."""

    @property
    def expected(self) -> list[FleetAgent]:
        return [agent for agent in self.agents if agent.state.is_expected]

    @property
    def missing(self) -> list[FleetAgent]:
        return [agent for agent in self.agents if agent.state.is_missing]

    def __str__(self) -> str:
        expected, missing = self.expected, self.missing
        agents = counted(len(expected), "agent")
        if missing:
            verb = "is" if len(missing) == 1 else "are"
            return f"{len(missing)} of {agents} {verb} not back: {names_of(missing)}"
        if expected:
            return f"{len(expected)} of {agents} {'is' if len(expected) == 1 else 'are'} back"
        online = sum(agent.online for agent in self.agents)
        return f"{counted(len(self.agents), 'agent')}, {online} online"


def names_of(agents: list[FleetAgent]) -> str:
    return few(sorted(agent.name for agent in agents), _NAMED)
