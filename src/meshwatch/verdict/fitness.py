"""Whether a deploy may begin. Its marker clears earlier faults, so those must be mended first."""

from collections.abc import Iterator
from dataclasses import replace

from meshwatch.model.coverage import State
from meshwatch.model.facts import RolloutPlan
from meshwatch.verdict.decision import Decision, Reason, Verdict, hold
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.rollout import Rollout

# These lift by themselves, or end in a ROLL BACK.
_MAY_LIFT = (Reason.WAITING, Reason.STALE, Reason.ROLL, Reason.RED, Reason.FLAPPING)
_ACCEPT = "Mend it, or accept it with `meshwatch mark`."


def unmended(fold: Fold, now: float) -> Iterator[Verdict]:
    """What stood against the mesh before this rollout began, and is not seen to be mended."""
    assert fold.rollout is not None
    earlier, findings = fold.rollouts.unresolved, fold.earlier_findings
    found = [findings.roll_back(retried=fold.terms.fresh_for), *fold.concerns.objections(own=False)]
    if (agents := fold.agents.coverage(now)).state is State.FAILED and not agents.pending:
        found.append(hold(Reason.NOT_BACK, agents.detail))
    if earlier:
        found += (*_left_open(earlier, fold.rollout.plan), *fold.limits.objections())
        # A flapping check passes now and then, so a pass does not mend it.
        if earlier.verdict == Reason.FLAPPING:
            found.append(findings.hold(fold.readiness.expectations))
    since = f'since the rollout "{earlier.plan.name}"' if earlier else "on record"
    for it in filter(None, found):
        yield replace(it, reason=f"{it.reason}; this stands {since}", advice=_ACCEPT, final=True)


def _left_open(earlier: Rollout, plan: RolloutPlan) -> Iterator[Verdict]:
    """The data that an earlier rollout saw lost, or never saw again. No later look can tell."""
    owed = [*earlier.traffic(), *([] if plan.rereads else earlier.witnesses())]
    spared = {it.what for it in (*plan.witnesses, *plan.traffic.values()) if not it.is_open}
    for it in owed if earlier.began_deploy else ():
        if it.state is State.FAILED:
            yield hold(Reason.LOST, str(it))
        elif it.state is State.UNKNOWN and it.what not in spared:
            yield hold(Reason.UNREAD, f"{it.label} was not seen to survive ({it.detail})")


def as_fitness(verdict: Verdict) -> Verdict:
    """The verdict before the deploy: a ROLL BACK, or a HOLD that will not lift, is a final HOLD."""
    if verdict.decision is Decision.PROCEED:
        return verdict
    wrong = verdict.kind is Reason.FLAPPING and verdict.runs[0].wrong_answers
    stalled = verdict.kind is Reason.CONCERN and verdict.checks and not verdict.final
    # Once all the answers are in, it can name every blind spot at once.
    others_due = verdict.kind is Reason.UNKNOWN and any(it.pending for it in verdict.coverage[1:])
    if verdict.decision is Decision.HOLD and (
        (verdict.kind in _MAY_LIFT and not wrong) or stalled or others_due
    ):
        return replace(verdict, final=False)
    found_now = verdict.decision is Decision.ROLL_BACK and not verdict.final
    return replace(
        verdict,
        decision=Decision.HOLD,
        reason=f"the mesh is not fit to judge: {verdict.reason}",
        advice="Mend that first." if found_now else verdict.advice,
        progress=None,
        final=True,
    )
