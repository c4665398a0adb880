"""The account of the numbered traffic that a rollout sends down each durable path."""

from dataclasses import dataclass
from enum import StrEnum


class Fate(StrEnum):
    """What became of an item, other than being stored and received once."""

    LOST = "lost"  # confirmed, and repeated reads have not found it
    MISSING = "missing"  # confirmed and not found, but it may still turn up
    UNREAD = "unread"  # it went with our reader, which expired while we were away
    IGNORED = "ignored"  # one of a run that the stream did not store, though it was up
    PUSHED_OUT = "pushed out"  # by a limit that stood before the deploy
    REFUSED = "refused"  # the mesh told the sender that it was not stored
    UNTOLD = "untold"  # sent, and neither confirmed nor received
    UNSENT = "unsent"  # no broker could be reached
    DUPLICATED = "duplicated"


@dataclass(frozen=True)
class Window:
    """The items that met one fate, and when the first and the last of them were sent."""

    fate: Fate
    count: int
    first: float
    last: float


@dataclass(frozen=True)
class PathCount:
    path: str
    """Such as `mail` or `events`."""
    sent: int = 0
    stored: int = 0
    """As the mesh confirmed."""
    received: int = 0
    """Of those stored, how many the latest read found."""
    windows: tuple[Window, ...] = ()
    storing: bool = False
    """An item sent for this very account was stored and received."""
    trouble: str = ""
    """Why the path could not be opened, or could not be used for this account."""
    opened: bool = True
    lacking: bool = False
    """It was not opened because the mesh has no such part."""
    check: str = ""
    """The check whose exclusion leaves this path out."""

    def window(self, fate: Fate) -> Window | None:
        return next((it for it in self.windows if it.fate is fate), None)


@dataclass(frozen=True)
class TrafficCounted:
    paths: tuple[PathCount, ...] = ()
