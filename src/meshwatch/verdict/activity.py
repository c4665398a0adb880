"""What a running watcher knows beyond the record, and how long a go-ahead is still away."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

_QUOTA_SECONDS = 30.0


@dataclass
class Activity:
    """It can add a HOLD or detail to a verdict, but never cause a PROCEED."""

    outage: str | None = None
    """Why no broker can be reached. The fact takes a moment to come back from the history."""
    unshared: bool = False
    """The history has failed, so no other process's results are seen."""
    running: dict[str, float] = field(default_factory=dict)
    """When each running check began."""
    deferred: dict[str, str] = field(default_factory=dict)
    """Why each check that should be running is not."""
    durations: dict[str, float] = field(default_factory=dict)
    """The seconds that each check took when it last passed, or a guess."""
    pause: float = 0
    """Seconds between two sweeps."""

    def seconds_left(self, runs_left: Mapping[str, int], now: float) -> float:
        """In steps of 5 s, so that it does not flicker."""
        longest = 1.0
        for id, runs in runs_left.items():
            run = self.durations.get(id, 0)
            left = runs * (run + self.pause) + _QUOTA_SECONDS * (id in self.deferred)
            if id in self.running:
                left -= self.pause + min(now - self.running[id], run)
            longest = max(longest, left)
        return 5 * math.ceil(longest / 5)
