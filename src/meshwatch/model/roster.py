"""What all roll calls so far add up to. Its times are on the clock of `StoredFact.uptime`."""

from dataclasses import dataclass, field

from meshwatch.model.fleet import TaskTally
from meshwatch.model.roll_call import HEARTBEAT_SHARE, Registration

_LONGEST_ROLLOUT = 12 * 3600.0
_TIMERS_AFTER_A_CHANGE = 3


@dataclass(slots=True)
class Member:
    agent: Registration
    first_seen: float = 0
    newcomer: bool = False
    """It arrived while we watched, and may be only passing through."""
    version_before: str = ""

    registered: bool = True
    registry_read_at: float = 0
    confirmed_gone: bool = False

    expected: bool = False
    """It should be alive. Of any other, only the registration should last."""
    online: bool = False
    unsure: bool = False
    heard_at: float | None = None
    absent_since: float | None = None
    missing: bool = False
    """It has had the time to show itself, and has not."""
    said_goodbye: bool = False

    intermittent: bool = False
    explained: bool = False
    """A deploy or a goodbye accounts for this absence, so it is not counted in `returns`."""
    returns: int = 0
    """How often it has lately come back from an absence that nothing explained."""
    returned_at: float = 0
    longest_absence: float = 0

    must_answer: bool = False
    answered_at: float | None = None
    silent_since: float | None = None
    silenced_by_deploy: bool = False
    longest_silence: float = 0
    """Of those that followed a deploy, since the operator's marker."""

    @property
    def answered_before(self) -> bool:
        return self.must_answer and self.answered_at is not None


@dataclass
class Roster:
    """On record, it stands in for all the roll calls before it, so that they can be dropped."""

    members: dict[str, Member] = field(default_factory=dict)
    last_fact: int = 0
    """The number of the last fact that it has taken in."""
    timer: float = 60
    called_at: float | None = None
    changed_at: float | None = None
    """When the mesh last may have changed."""
    unreadable: bool = False
    readable_since: float = 0
    rollout_began: float | None = None
    deploying: bool = False
    released: bool = False
    """A rollout has proceeded and nothing has watched since, so no agent is expected back."""
    exodus: bool = False
    """So many have left in a deploy that their goodbyes excuse nothing."""
    tasks: TaskTally = field(default_factory=TaskTally)
    tasks_before: TaskTally | None = None

    @property
    def heartbeat(self) -> float:
        """Seconds within which a node that lives is heard from."""
        return HEARTBEAT_SHARE * self.timer

    def in_rollout(self, now: float) -> bool:
        return self.rollout_began is not None and now < self.rollout_began + _LONGEST_ROLLOUT

    def near_deploy(self, now: float) -> bool:
        """Whether what happens to an agent now may be a deploy's doing."""
        changed, window = self.changed_at, _TIMERS_AFTER_A_CHANGE * self.timer
        return self.in_rollout(now) or (changed is not None and now < changed + window)

    def has_had_time(self, now: float) -> bool:
        """Whether every node that lives has had its chance to be heard since the last change."""
        since = max(self.changed_at or 0, self.readable_since)
        return not self.deploying and now >= since + self.heartbeat

    def is_since_change(self, moment: float | None) -> bool:
        return moment is not None and (self.changed_at is None or moment >= self.changed_at)
