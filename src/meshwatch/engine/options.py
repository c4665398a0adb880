"""How a loop is run, and what follows from that for each check."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from meshwatch.model.check_info import WITNESSES, CheckInfo, Footprint
from meshwatch.model.pace import cadence, is_constant, loops, quiet_cadence, tests_only_us
from meshwatch.model.target import Target

RECENT_RUNS = 20
"""How many of each check's last runs a reader holds."""
_USUAL_INTERVAL = 5.0
# How long a metered check may wait for its quota, or with no quotas just for its keys and its turn,
# before its last result is called stale.
_QUOTA_SLACK, _TURN_SLACK = 300.0, 90.0
_MOST_DISCOVERED = 9
_FOR_GOOD = 1e9  # Seconds. Unlike infinity, it can be stored.


@dataclass(frozen=True)
class LoopOptions:
    interval: float = _USUAL_INTERVAL
    sweeps: int = 3
    """Clean sweeps that the verdict needs before it proceeds."""
    settle: float = 60.0
    """Seconds that a silence may last before the verdict rolls back."""
    discover_nodes: bool = False
    gate: bool = False
    """Sweep back to back, and count only this process's runs."""
    since_marker: bool = False
    """A gate also counts what is on record since the operator's marker."""
    for_team: bool = False
    """A team's watcher. It holds if it cannot read the history, where rollouts are recorded."""
    once: bool = False
    """One sweep, as for `run`. Its second looks are too short for a pass to count in a verdict."""
    allow_lasting: bool = False
    """That sweep also runs the checks that change the mesh for good."""
    recorded: bool = True
    """False if its results are to stay out of the history."""
    fitting: bool = False
    """This loop starts a rollout, so it first decides whether the mesh is fit to deploy to."""
    one_broker: bool = False
    """The brokers that can be reached stand for the others."""
    max_slowdown: float = 3.0
    interval_given: bool = False
    roll_call: bool = False
    max_lost: float | None = None
    """The percentage of the fleet that may stay away. None allows only its usual churn."""

    def for_checks(self, checks: Iterable[CheckInfo]) -> "LoopOptions":
        """Options for these checks: the roll is called whenever a witness is among them."""
        return replace(self, roll_call=any(check.suite == WITNESSES for check in checks))

    @property
    def slows_down(self) -> bool:
        """Whether the pace turns quiet when nothing has happened for a while."""
        return not (self.gate or self.interval_given) and self.interval == _USUAL_INTERVAL


@dataclass(frozen=True)
class Watched:
    """A check, and as much of its pace as a reader needs."""

    check: CheckInfo
    fresh_for: float | None
    """None if it does not loop, and runs only when asked."""
    tests_only_us: bool = False


def watched(
    checks: Iterable[CheckInfo], target: Target, options: LoopOptions
) -> tuple[Watched, ...]:
    return tuple(
        Watched(
            check if type(check) is CheckInfo else check.info,
            fresh_for(check, target, options) if loops(check, target) else None,
            tests_only_us(check, target),
        )
        for check in checks
    )


def fresh_for(check: CheckInfo, target: Target, options: LoopOptions) -> float:
    """Seconds until a looping check's result is stale."""
    if is_constant(check, target):
        return _FOR_GOOD
    every = cadence(check, target)
    if options.slows_down:
        brokers = max(len(target.urls), _MOST_DISCOVERED * options.discover_nodes)
        every = max(every, quiet_cadence(check, target, brokers))
    slack = _QUOTA_SLACK if every else _TURN_SLACK
    return 3 * options.interval + 5 + every + (0 if check.footprint is Footprint.CHEAP else slack)
