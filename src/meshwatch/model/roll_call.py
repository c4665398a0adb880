"""What one process saw of the operator's agents. Who is missing is for the verdict to say."""

from dataclasses import dataclass, field

from meshwatch.model.fleet import TaskTally

# A beat is due in half of presence's timer, and the node may first have to connect again.
HEARTBEAT_SHARE = 0.7


@dataclass(frozen=True, slots=True)
class Registration:
    key: str
    name: str
    node: str = ""
    version: str = ""
    """Empty where only the list of nodes shows the agent."""
    readable: bool = False
    """Anyone may look it up by its key, so "not found" means that it is gone."""
    vouched_until: float = 0
    """After this time the registry may reap it. 0 if unknown."""
    owner: str = ""
    """Empty if it is the node, or unknown."""


@dataclass(frozen=True, slots=True)
class NodeState:
    key: str
    online: bool = False
    heard_ago: float | None = None
    """Seconds, on the mesh's own clock."""
    said_goodbye: bool = False
    """Its last heartbeat said that it was going offline."""
    intermittent: bool = False
    """It declares that it is not always on."""
    unsure: bool = False
    """Its heartbeat is overdue, or presence has only just started and may not have heard it yet."""


@dataclass(frozen=True, slots=True)
class Reply:
    """The outcome of the last question to an agent that must answer."""

    key: str
    answered: bool
    asked_ago: float = 0


@dataclass(frozen=True, slots=True)
class BlindSpot:
    """Why a roll call cannot speak for all of the agents."""

    detail: str
    remedy: str
    patience: float = 0
    """Seconds within which it may pass by itself."""


@dataclass(frozen=True)
class RollCallResult:
    """An agent that it does not mention is one that it could not see."""

    at: float
    agents: tuple[Registration, ...] = ()
    nodes: tuple[NodeState, ...] = ()
    unlisted: tuple[str, ...] = ()
    """Known agents that the listings should have shown, and did not."""
    unregistered: tuple[str, ...] = ()
    """Those among them whose absence a read of the store has confirmed."""
    replies: tuple[Reply, ...] = ()
    blind: BlindSpot | None = None
    notes: tuple[str, ...] = ()
    failed: bool = False
    """The registry could not be read at all."""
    first: bool = False
    """Its process was not yet listening for goodbyes before."""
    timer: float = 60
    """Seconds of silence after which presence calls a node offline."""
    took: float = 0
    """Seconds from reading presence, which all its ages count from, until it was recorded."""
    tasks: TaskTally = field(default_factory=TaskTally)


@dataclass(frozen=True, slots=True)
class Departure:
    """The registry has announced the end of a registration."""

    key: str
    reaped: bool = False
    heard_ago: float = 0
