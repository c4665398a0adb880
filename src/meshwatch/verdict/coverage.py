"""Turning the list of what must be shown into holds, and into the "left out" of a PROCEED."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from meshwatch.model.coverage import CONFORMANCE, Owed, State
from meshwatch.model.status import Cause, Status
from meshwatch.model.text import few
from meshwatch.model.timeline import Run
from meshwatch.verdict.decision import Reason, Verdict, hold
from meshwatch.verdict.readiness import Readiness


def conformance(readiness: Readiness, against: Verdict | None) -> Owed:
    """`against` is what the checks have found against the mesh."""
    if against:
        return Owed(CONFORMANCE, State.FAILED, against.reason, against.advice)
    if not readiness.is_complete():
        return Owed(CONFORMANCE, detail=f"{readiness.progress()} checks", pending=True)
    skips = (it for it in readiness.skips() if not it.is_witness)
    if unrecorded := [it for it in skips if it.expected is not Status.SKIP]:
        detail = f"{few(it.check for it in unrecorded)} could not run ({unrecorded[0].detail})"
        remedy = "Supply what it lacks, or record the skip with `meshwatch run --update`."
        return Owed(CONFORMANCE, State.UNKNOWN, detail, remedy)
    return Owed(CONFORMANCE, State.SHOWN, readiness.summary())


def unplanted(skips: Iterable[Run]) -> list[Owed]:
    """The witnesses that a watch could not plant. A rollout has them in its plan instead."""
    runs = (it for it in skips if it.is_witness and it.cause is not Cause.ABSENT)
    return [Owed("stored data", detail=it.detail, check=it.check) for it in runs]


def unknowns(owed: Sequence[Owed], *, deployed: bool) -> Iterator[Verdict]:
    """One hold for all that is unknown for good, and a wait for what is still to come."""
    unknown = [it for it in owed if it.state is State.UNKNOWN]
    if unseen := [it for it in unknown if not it.pending]:
        first, checks = unseen[0], [it.check for it in unseen if it.check]
        also = f"; nor {few(it.label for it in unseen[1:])}" if unseen[1:] else ""
        if first.check and deployed:
            reason = f"{first.label} could not be read back ({first.detail}){also}"
            yield hold(Reason.UNREAD, reason, checks, final=True)
        else:
            reason = f"not covered: {first}{also}"
            yield hold(Reason.UNKNOWN, reason, checks, final=True, advice=_remedy(unseen))
    if awaited := [it for it in unknown if it.pending and it.what != CONFORMANCE]:
        alone = len(awaited) == 1 and awaited[0].detail
        names = str(awaited[0]) if alone else few(it.check or it.what for it in awaited)
        checks = [it.check for it in awaited if it.check]
        yield hold(Reason.WAITING, f"waiting for {names}", checks, advice=awaited[0].remedy)


def left_out(owed: Iterable[Owed], checks: str) -> str:
    """For the end of a PROCEED's reason. The list is never shortened, as each is a blind spot."""
    spared = [it for it in owed if it.state is State.LEFT_OUT]
    witnesses = ", ".join(it.check for it in spared if it.check)
    names = [
        checks,
        witnesses and f"stored data ({witnesses})",
        *(it.what for it in spared if not it.check),
    ]
    return ", ".join(filter(None, names))


def _remedy(unseen: Sequence[Owed]) -> str:
    if unseen[0].remedy:
        return unseen[0].remedy
    ids = ",".join(it.check for it in unseen if it.check)
    return f"Mend that, or do without it: --exclude {ids}" if ids else ""


def failed_by(owed: Owed, found: Verdict | None) -> Owed:
    if found is None:
        return owed
    state = State.UNKNOWN if found.kind is Reason.UNKNOWN else State.FAILED
    return replace(owed, state=state, detail=found.reason, remedy=found.advice, pending=False)
