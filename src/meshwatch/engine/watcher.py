"""A reader's interface to whatever watches a mesh: events, questions about its history, and orders.
`engine/watchers` implements it in this process and in a child, and `service/client` over HTTP."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:  # The view paints before it loads these.
    from meshwatch.engine.events import Event
    from meshwatch.engine.questions import Question

T = TypeVar("T")

HEARTBEAT_SECONDS = {False: 2.0, True: 6.0}
"""By whether the watch is paused."""
HEARTBEAT_DEADLINE = {paused: seconds + 3.0 for paused, seconds in HEARTBEAT_SECONDS.items()}
"""The seconds after which a reader takes the watcher to hang, if no batch has come."""
CLEANUP_SECONDS = 20.0
STOPPED = "the monitor has stopped"


@dataclass(frozen=True)
class Mark:
    text: str


@dataclass(frozen=True)
class Rerun:
    check: str


@dataclass(frozen=True)
class RerunAll:
    """Every check that loops."""


@dataclass(frozen=True)
class Recheck:
    """Every check has to pass anew before the next go-ahead. It clears nothing."""


@dataclass(frozen=True)
class Cancel:
    check: str


@dataclass(frozen=True)
class Pause:
    paused: bool


@dataclass(frozen=True)
class SwitchFault:
    """Break or mend the lab, on one node or on all."""

    name: str
    broken: bool
    node: int | None = None


@dataclass(frozen=True)
class UpdateBaseline:
    """Record some of what a `BaselineOffer` listed, unless the baseline has changed since."""

    offer: str
    checks: tuple[str, ...] = ()
    waive: tuple[str, ...] = ()
    withdraw: tuple[str, ...] = ()
    ruling: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class AcceptDrift:
    """Record some of what a `DriftOffer` listed, unless their snapshots have changed since."""

    offer: str
    checks: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Stop:
    """Clean up on the mesh, and end the events."""


Order = (
    Mark
    | Rerun
    | RerunAll
    | Recheck
    | Cancel
    | Pause
    | SwitchFault
    | UpdateBaseline
    | AcceptDrift
    | Stop
)


class WatcherFailed(Exception):
    """It crashed or was killed. A note holds its traceback, if it left one."""


class Watcher(Protocol):
    """`ask` and `order` work while `events` is being read, from `Started` on. Both refuse with
    InputError."""

    def events(self) -> AsyncIterator[Sequence[Event]]:
        """Start watching, and give what happens in batches. Raises whatever ends the watch.

        With nothing to tell, an empty batch comes every `HEARTBEAT_SECONDS`. A result comes without
        its messages, which `Evidence` asks for. A reader that falls far behind misses those events
        that a later one supersedes.
        """

    async def ask(self, question: Question[T]) -> T: ...

    async def order(self, order: Order, by: str = "") -> None:
        """`by` is who gave it, if that was over the network. Then it goes in the timeline."""

    def close(self) -> bool:
        """Stop, and block until it has cleaned up. False if that took over `CLEANUP_SECONDS`.

        Call it in a thread, or after the event loop has ended.
        """
