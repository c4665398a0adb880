"""Holds that are given before any check runs: another rollout is under way, or no `mark --before`
is on record to compare with."""

import shlex

from meshwatch.model.facts import Phase
from meshwatch.model.text import clock_time
from meshwatch.verdict.decision import Reason, Verdict, hold
from meshwatch.verdict.rollout import Rollout

GATE_SECONDS = 12 * 3600
"""How long a `mark --before` waits for its gate."""
# For how long after a go-ahead its gate may be run again, as when a later step of the job failed.
_RETRY_SECONDS = 3600


def busy(name: str, *, awaits_gate: bool) -> Verdict:
    doing = "waits for its gate" if awaits_gate else "is running"
    reason = f'the rollout "{name}" {doing}, and a mesh has one rollout at a time'
    gate = f"End it with `meshwatch gate --after {shlex.quote(name)}`, then try again."
    advice = gate if awaits_gate else "Try again once it has ended."
    return hold(Reason.BUSY, reason, final=True, advice=advice)


def no_before(rollout: Rollout | None, name: str, at: float) -> Verdict | None:
    """Why `gate --after NAME` has nothing to compare with. `at` is by the wall clock."""
    if rollout is None:
        why = "none is on record here since the last marker"
    elif rollout.plan.name != name:
        why = f'the one on record here is "{rollout.plan.name}"'
    elif rollout.proceeded and at > rollout.began_at + _RETRY_SECONDS:
        why = f"the one on record was judged at {clock_time(rollout.began_at)}"
    elif rollout.phase is Phase.BEFORE and at > rollout.began_at + GATE_SECONDS:
        return hold(
            Reason.NO_BEFORE,
            f'the before of "{name}" is over 12 hours old, and its witnesses may have expired',
            final=True,
            advice="See for yourself what the deploy has kept, then drop a marker.",
        )
    else:
        return None
    advice = (
        "Run `meshwatch mark --before` and this gate with the same target and data folder, or "
        "let `meshwatch rollout` do both."
    )
    return hold(
        Reason.NO_BEFORE, f'there is no before of "{name}": {why}', final=True, advice=advice
    )


def before_is_gone(name: str) -> Verdict:
    reason = f'the watcher has restarted, and the before of "{name}" is no longer on record'
    advice = "See for yourself what the deploy has kept. Give the watcher a data folder that lasts."
    return hold(Reason.NO_BEFORE, reason, final=True, advice=advice)
