"""How far a rollout has come, for a reader, whichever process runs it."""

from dataclasses import dataclass, replace

from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import Phase
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.freshness import is_alive
from meshwatch.verdict.rollout import Rollout

_SHOWN_SECONDS = 600.0
"""For how long one that has ended is still shown."""


@dataclass(frozen=True)
class RolloutStatus:
    name: str
    phase: Phase
    since: float
    """When that phase began, by the wall clock."""
    owed: tuple[Owed, ...] = ()
    decision: str = ""
    reason: str = ""
    """With a decision, its reason. Without, why the rollout is not moving."""
    ended: bool = False


def rollout_status(fold: Fold, now: float) -> RolloutStatus | None:
    if (rollout := fold.rollouts.fitting or fold.rollouts.current) is None:
        return None
    quiet = now - rollout.last_fact_at if now >= rollout.last_fact_at else float("inf")
    is_lost = rollout.has_process and not is_alive(rollout.last_fact_at, now)
    # One that ended in the fit phase stays in the fold after a marker, so compare the times.
    is_cleared = fold.marker is not None and fold.marker.at > rollout.began_at
    if (rollout.ended and quiet > _SHOWN_SECONDS) or (is_cleared and (rollout.ended or is_lost)):
        return None
    status = RolloutStatus(rollout.plan.name, rollout.phase, rollout.began_at, _owed(rollout))
    if decided := rollout.decided:
        return replace(status, decision=decided.decision, reason=decided.reason, ended=True)
    if rollout.ended:
        return replace(status, reason="it ended before its verdict", ended=True)
    if is_lost:
        return replace(status, reason="its process has gone silent")
    return status if rollout.has_process else replace(status, reason="it waits for its gate")


def is_run_elsewhere(fold: Fold, now: float) -> bool:
    """Whether another process is running a rollout just now."""
    status = None if fold.rollout else rollout_status(fold, now)
    return status is not None and not (status.ended or status.reason)


def _owed(rollout: Rollout) -> tuple[Owed, ...]:
    """What was sound before the deploy ended has yet to be shown after it."""
    if (owes := rollout.owes) is None:
        return tuple(rollout.data())
    is_current = owes.phase is rollout.phase or rollout.decided is not None
    if is_current and owes.phase not in (Phase.BEFORE, Phase.DEPLOY):
        return owes.owed
    return tuple(
        replace(it, state=State.UNKNOWN, detail="", pending=True) if it.state is State.SHOWN else it
        for it in owes.owed
    )
