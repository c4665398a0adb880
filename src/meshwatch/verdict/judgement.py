"""The one verdict, from a fold. Every command, screen and metric shows what this gives."""

from collections.abc import Iterator
from dataclasses import replace

from meshwatch.model.coverage import BROKERS, LIMITS, Owed
from meshwatch.model.text import counted, few
from meshwatch.verdict import coverage, fitness
from meshwatch.verdict.activity import Activity
from meshwatch.verdict.brokers import brokers_owed
from meshwatch.verdict.decision import Decision, Reason, Slowdown, Verdict, hold, what_happened
from meshwatch.verdict.fold import Fold

_PAUSE_SECONDS = 20.0


def verdict_of(fold: Fold, now: float, activity: Activity | None = None) -> Verdict:
    """`now` is on the clock of `StoredFact.uptime`. Only a running watcher has an `activity`."""
    owed, readiness = _owed(fold, now), fold.readiness
    others = [*_objections(fold, now), *_unknowns(fold, owed)]
    slow = fold.slowness.slowdowns() if fold.compares else ()
    wrong = fold.findings.hold(readiness.expectations)
    flapping = fold.flapping.checks(now, readiness.expectations, wrong.checks if wrong else ())
    unsteady = list(filter(None, [wrong, *flapping.values()]))
    verdict = (
        fold.findings.roll_back()
        or next((it for it in others if it.decision is Decision.ROLL_BACK), None)
        or _outage(fold.brokers.outage or (activity.outage if activity else None))
        or next(_holds(fold, now, unsteady, slow, others), None)
        or _proceed(fold, owed, alone=bool(activity and activity.unshared))
    )
    verdict = replace(
        verdict,
        progress=readiness.progress(),
        slow=slow,
        flapping=tuple(flapping),
        coverage=tuple(owed) if fold.rollout else (),
        # An earlier hold must not hide the step that is due, which may yet find a ROLL BACK.
        due=verdict.due or next((it.due for it in others if it.due), None),
    )
    if activity and verdict.kind is Reason.WAITING:
        verdict = _with_time_left(verdict, fold, activity, now)
    if fold.is_fitting:
        verdict = fitness.as_fitness(verdict)
    if fold.interrupted and verdict.decision is not Decision.ROLL_BACK:
        return replace(fold.rollouts.interruption(), coverage=verdict.coverage)
    return verdict


def gravest_objection(fold: Fold) -> Verdict | None:
    """The gravest HOLD or ROLL BACK that the operator's next marker would clear."""
    found = [it for it in _objections(fold, fold.uptime) if it.kind is not Reason.WAITING]
    if earlier := fold.rollouts.unresolved:
        found += (it for it in coverage.unknowns(earlier.data(), deployed=True) if it.final)
    return (
        fold.findings.roll_back()
        or next((it for it in found if it.decision is Decision.ROLL_BACK), None)
        or fold.findings.hold(fold.readiness.expectations)
        or next(iter(found), None)
    )


def checks_to_repeat(fold: Fold, now: float) -> list[str]:
    """The checks that the verdict needs run again, beside those that this process saw red."""
    unplanted = (it.check for it in coverage.unplanted(fold.readiness.skips()))
    return [
        *fold.readiness.objected_by_others(fold.watcher),
        *fold.slowness.suspects(),
        *(fold.rollout.awaited_witnesses() if fold.rollout else unplanted),
        *(fold.terms.each_broker if _brokers_owed(fold, now).pending else ()),
    ]


def _owed(fold: Fold, now: float) -> list[Owed]:
    """What must be shown before a PROCEED. A plain gate covers each broker, a watch also agents
    and witnesses, and a rollout also its plan."""
    owed = [_brokers_owed(fold, now)]
    if fold.terms.continuity:
        owed.append(fold.agents.coverage(now))
    if not (own := fold.rollout):
        earlier = fold.rollouts.unresolved
        return [
            *owed,
            *coverage.unplanted(fold.readiness.skips()),
            *(earlier.data() if earlier else ()),
        ]
    found = fold.findings.roll_back() or fold.findings.hold(fold.readiness.expectations)
    against = None if found and found.kind is Reason.LOST else found
    tightened = next(fold.limits.objections(), None) if fold.compares else None
    data = (coverage.failed_by(it, tightened) if it.check == LIMITS else it for it in own.data())
    return [coverage.conformance(fold.readiness, against), *owed, *data]


def _brokers_owed(fold: Fold, now: float) -> Owed:
    return brokers_owed(
        fold.brokers.cluster,
        fold.readiness.judged_brokers(),
        before=fold.most_brokers,
        one_is_enough=fold.terms.one_broker,
        trying=not fold.readiness.is_complete() or now < fold.restarted_at + fold.terms.settle,
    )


def _unknowns(fold: Fold, owed: list[Owed]) -> Iterator[Verdict]:
    cluster = fold.brokers.cluster
    # A load balancer may hand us its other brokers at any time, and often does in a roll. So it
    # is not known before the deploy that they will go unjudged.
    if fold.is_fitting and cluster.balanced and cluster.size >= fold.most_brokers:
        owed = [it for it in owed if it.what != BROKERS]
    deployed = fold.rollouts.unresolved is not None and not fold.is_fitting
    return coverage.unknowns(owed, deployed=deployed)


def _objections(fold: Fold, now: float) -> Iterator[Verdict]:
    """Reasons to hold or roll back other than the checks' current results."""
    if fold.is_fitting:
        yield from fitness.unmended(fold, now)
        return
    yield from fold.concerns.objections(own=False)
    yield from fold.rollouts.objections(now, fold.terms.settle)
    yield from fold.agents.objections(now)
    yield from fold.limits.objections()


def _outage(why: str | None) -> Verdict | None:
    return hold(Reason.OUTAGE, f"the mesh is unreachable: {why}") if why else None


def _holds(
    fold: Fold,
    now: float,
    unsteady: list[Verdict],
    slow: tuple[Slowdown, ...],
    others: list[Verdict],
) -> Iterator[Verdict]:
    """Every reason to hold, causes before their effects."""
    brokers, readiness = fold.brokers, fold.readiness
    ours = list(fold.concerns.objections(own=True))
    yield from (it for it in ours if not it.checks)
    objections = [_if_old(it, fold) for it in readiness.objections()]
    yield from (it for it in objections if it.kind is Reason.UNUSABLE or it.runs[0].wrong_answers)
    if brokers.roll:
        yield replace(hold(Reason.ROLL, f"rolling: {brokers.roll}"), nodes=brokers.down)
    if fold.rollouts.deploying:
        advice = "Wait for it to end. If it was killed, drop a marker."
        yield hold(Reason.CONCERN, "a deploy is in progress", advice=advice)
    if brokers.down:
        reason = f"{few(brokers.down)} cannot be reached"
        yield replace(hold(Reason.BROKER_DOWN, reason), nodes=brokers.down)
    yield from objections
    if not readiness.expectations.entries:
        yield hold(Reason.NO_BASELINE, "there is no baseline", final=readiness.is_complete())
    yield from unsteady
    yield from ours
    if slow:
        checks = dict.fromkeys(check for it in slow for check in it.checks)
        yield hold(Reason.SLOW, "; ".join(map(str, slow)), checks)
    # A final hold ends a gate, which must first have had the chance to find worse.
    waits = [it for it in others if it.kind is Reason.WAITING]
    complete = readiness.is_complete() and not waits
    yield from (replace(it, final=it.final and complete) for it in others if it not in waits)
    if now > fold.paused_at + _PAUSE_SECONDS:
        yield hold(Reason.STALE, "stale results (paused)", advice="Resume.")
    yield from readiness.waits(now)
    yield from waits
    if brokers.unheard:
        yield hold(Reason.WAITING, f"waiting for an answer from {few(brokers.unheard)}")
    current = None if fold.is_fitting else fold.rollouts.current
    if last := current and current.last_wait(fold.watcher):
        yield last


def _if_old(objection: Verdict, fold: Fold) -> Verdict:
    """Reword the hold for a finding of exploring that may be old, which no rerun can settle."""
    run = objection.runs[0]
    if not (run.is_new_red and fold.findings.may_be_old(run)):
        return objection
    return replace(
        objection,
        reason=f"{what_happened(run)}; it is not known to have passed before, so it may be old",
        kind=Reason.UNRECORDED,
        advice="Try it on the earlier build with `meshwatch explore --replay`. If it is old, "
        "record it with `meshwatch run --update`.",
    )


def _proceed(fold: Fold, owed: list[Owed], *, alone: bool) -> Verdict:
    terms, own = fold.terms, fold.rollout
    since = f' since "{fold.marker.text}"' if fold.marker else ""
    unshared = ", by this process's results alone" if alone else ""
    told = [
        f"{fold.readiness.summary()}, in {counted(terms.sweeps, 'clean sweep')}{since}{unshared}"
    ]
    if own is None:
        told += [] if terms.continuity else ["judged conformance alone"]
        # Its counts already say which checks it did not run.
        owed = [it for it in owed if terms.each_broker or it.what != BROKERS]
    elif not own.signs:
        told.append("nothing was seen to change")
    if spared := coverage.left_out(owed, own.plan.checks_left_out if own else ""):
        told.append(f"left out: {spared}")
    return Verdict(Decision.PROCEED, "; ".join(told), kind=Reason.CLEAN)


def _with_time_left(verdict: Verdict, fold: Fold, activity: Activity, now: float) -> Verdict:
    if not (runs_left := fold.readiness.runs_left()):
        return verdict
    why = next(
        (f" ({activity.deferred[id]})" for id in verdict.checks if id in activity.deferred), ""
    )
    progress = replace(
        fold.readiness.progress(), seconds_left=activity.seconds_left(runs_left, now)
    )
    return replace(verdict, reason=verdict.reason + why, progress=progress)
