"""What a rollout will owe an answer for, given what the user has selected and left out."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from meshwatch.engine.selection import Selection, check_ids
from meshwatch.model.check_info import WITNESSES, CheckInfo
from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import Expectations, RolloutPlan
from meshwatch.model.status import Status
from meshwatch.model.text import counted
from meshwatch.rollout.traffic.routes import PATHS

_MOST_NAMED = 12
_BY_USER = "left out by --exclude or --only"
_NOT_PLANTED = "`mark --before` planted none"
_REMOVED = "it was removed before the gate"
_GAP = "the mesh changed while the watcher was restarting, so none was counted"
_AFTER_GAP = "See for yourself that nothing in flight was lost, then drop a marker"
_UNWATCHED = "none is sent between `mark --before` and `gate`; `meshwatch rollout` sends it"


@dataclass(frozen=True)
class Wishes:
    """What the user has asked of one rollout, beside the loop's options."""

    name: str
    selection: Selection
    timeout: float
    version: str = ""
    max_outage: float | None = None
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    by: str = ""
    """Who asked, if that was over the network."""

    @property
    def checks(self) -> list[CheckInfo]:
        return [it for it in self.selection.checks() if it.suite != WITNESSES]


def new_plan(
    wishes: Wishes, baseline: Expectations, *, separate: bool, rereads: bool
) -> RolloutPlan:
    selection = wishes.selection
    chosen = {it.id for it in (*wishes.checks, *selection.witnesses())}
    witnesses = [it for it in selection.index().values() if it.suite == WITNESSES]
    excluded = check_ids(selection.exclude, selection.index())
    spared = {*excluded, *(it.id for it in witnesses if it.id not in chosen)}

    def path(name: str, checks: tuple[str, ...]) -> Owed:
        if separate or spared & {*checks}:
            return Owed(f"{name} traffic", State.LEFT_OUT, _UNWATCHED if separate else _BY_USER)
        return Owed(f"{name} traffic", pending=True)

    def excuse(id: str) -> str:
        if id not in chosen:
            return f"{id} is not selected"
        return f"{id} is recorded as skipped" if baseline.entries.get(id) is Status.SKIP else ""

    return RolloutPlan(
        wishes.id,
        wishes.name,
        tuple(_witness(it, it.id in chosen) for it in witnesses),
        {name: path(name, it.checks) for name, it in PATHS.items()},
        {name: why for name, it in PATHS.items() for why in map(excuse, it.checks) if why},
        _checks_left_out(wishes),
        separate,
        rereads,
        wishes.max_outage,
        wishes.version,
        wishes.by,
    )


def plan_for_gate(plan: RolloutPlan, wishes: Wishes, *, standing: bool) -> RolloutPlan:
    """Whatever the gate selects, it reads back every planted witness, if they are `standing`."""
    planned = {it.check: it for it in plan.witnesses}

    def owed(check: CheckInfo) -> Owed:
        unplanned = replace(_witness(check, chosen=False), detail=_NOT_PLANTED)
        it = replace(planned.get(check.id, unplanned), what=unplanned.what)
        return it if standing or not it.is_open else replace(it, pending=False, detail=_REMOVED)

    witnesses = (it for it in wishes.selection.index().values() if it.suite == WITNESSES)
    return replace(
        plan,
        witnesses=tuple(map(owed, witnesses)),
        checks_left_out=_checks_left_out(wishes),
        version=wishes.version or plan.version,
    )


def plan_after_gap(plan: RolloutPlan, counted: Iterable[Owed]) -> RolloutPlan:
    """For a mesh that changed while no traffic was counted. What was seen to be lost stays so."""
    found = {it.path: it for it in counted if not it.pending and it.state is not State.SHOWN}
    traffic = {
        path: found.get(path) or Owed(it.what, detail=_GAP, remedy=_AFTER_GAP) if it.pending else it
        for path, it in plan.traffic.items()
    }
    return replace(plan, traffic=traffic)


def _witness(check: CheckInfo, chosen: bool) -> Owed:
    what = re.sub(" (survives?|can be compared)$", "", check.title[0].lower() + check.title[1:])
    if chosen:
        return Owed(what, pending=True, check=check.id)
    return Owed(what, State.LEFT_OUT, _BY_USER, check=check.id)


def _checks_left_out(wishes: Wishes) -> str:
    """By the names of those left out, or of those kept, whichever are few."""
    kept = [it.id for it in wishes.checks]
    every = (id for id, it in wishes.selection.index().items() if it.suite != WITNESSES)
    spared = [id for id in every if id not in kept]
    if len(spared) <= _MOST_NAMED:
        return ", ".join(spared)
    if 0 < len(kept) <= _MOST_NAMED:
        return f"every check but {' and '.join(kept)}"
    return counted(len(spared), "check")
