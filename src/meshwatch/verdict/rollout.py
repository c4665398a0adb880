"""One rollout as the record tells it: its phase, the signs of its deploy, and what it has shown."""

from collections.abc import Iterator
from dataclasses import replace

from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import (
    AfterDeploy,
    BeforeDeploy,
    Fact,
    Landmarks,
    LastLook,
    Phase,
    PhaseBegan,
    RolloutOwes,
    RolloutPlan,
    StoredFact,
    TimeAway,
    WatchEnded,
    is_a,
)
from meshwatch.model.text import few, span
from meshwatch.model.timeline import Marker, Run
from meshwatch.model.traffic import TrafficCounted
from meshwatch.verdict import traffic
from meshwatch.verdict.continuity import WitnessRuns
from meshwatch.verdict.decision import Decision, Reason, Step, Verdict, hold

# A witness that was read this shortly before the last look need not be read again.
_FRESH_SECONDS = 5.0
_MOST_SIGNS = 20
_AFTER_FAILURE = "Finish the deploy or undo it, then drop a marker to count afresh."


class Rollout:
    def __init__(self, planned: StoredFact[RolloutPlan]) -> None:
        self.plan = planned.fact
        self.owner = planned.watcher
        """The process that is running it."""
        self.phase = Phase.FIT
        self.before = BeforeDeploy()
        self.deploy: AfterDeploy | None = None
        self.away = TimeAway()
        self.landmarks = Landmarks()
        self.signs: list[StoredFact[Marker]] = []
        self.verdict = ""
        """The kind of verdict that it ended with."""
        self.ended = False
        """Its process has ended, and no separate gate is expected."""
        self.began_deploy = False
        self.began_at = planned.at
        """When its phase began, by the wall clock."""
        self.has_process = True
        self.decided: PhaseBegan | None = None
        self.owes: RolloutOwes | None = None
        self.last_fact_at = planned.uptime
        """When its process last stored anything."""
        self._planned = planned
        self._changed: StoredFact[Fact] = planned
        """The last fact that says the mesh has changed. Only later evidence counts."""
        self._settled = False
        self._last_look: float | None = None
        self._witnesses = WitnessRuns()
        self._counted: StoredFact[TrafficCounted] | None = None
        self._facts: dict[object, StoredFact[Fact]] = {}

    @property
    def is_deploying(self) -> bool:
        return self.phase is Phase.DEPLOY and not self.ended

    @property
    def proceeded(self) -> bool:
        return self.verdict == Reason.CLEAN

    @property
    def has_uncounted_sign(self) -> bool:
        """Whether the mesh was seen to change after the traffic was last counted."""
        counted = self._counted.number if self._counted else 0
        return any(it.number > counted for it in self.signs)

    def apply(self, entry: StoredFact[Fact]) -> None:
        fact, by_owner = entry.fact, entry.watcher == self.owner
        if by_owner:
            self.last_fact_at = entry.uptime
        match fact:
            case RolloutOwes(id) if id == self.plan.id:
                self.owes = fact
            case RolloutPlan(id) if id == self.plan.id:
                self.plan, self.owner, self.ended = fact, entry.watcher, False
                self.last_fact_at, self.has_process = entry.uptime, True
            case PhaseBegan(phase, id, verdict) if id == self.plan.id:
                self.phase, self.verdict, self.ended = phase, verdict, phase is Phase.DECIDED
                self.began_deploy |= phase is Phase.DEPLOY or self.plan.separate
                self.began_at, self._last_look = entry.at, None
                self.decided = fact if self.ended else None
            case BeforeDeploy(rollout=id) if id == self.plan.id:
                self.before, self.landmarks, self._changed = fact, fact.landmarks, entry
                self._witnesses = WitnessRuns()
            case Landmarks():
                self.landmarks = fact
            case WatchEnded() if by_owner:
                self.has_process = False
                self.ended = self.ended or not (self.plan.separate and self.phase is Phase.BEFORE)
            case _ if self.ended:
                return
            case Run(is_witness=True) if is_a(entry, Run):
                self._witnesses.apply(entry, by_owner=by_owner)
                return
            case Marker(automatic=True, restarts=True) if self.phase is not Phase.FIT:
                assert is_a(entry, Marker)
                self._apply_marker(entry)
            case AfterDeploy() if by_owner:
                self.deploy = fact
            case TimeAway() if by_owner:
                self.away = fact
            case TrafficCounted() if by_owner and is_a(entry, TrafficCounted):
                self._counted = entry
            case LastLook() if by_owner:
                self._last_look = entry.uptime
            case _:
                return
        self._facts[fact.phase if isinstance(fact, PhaseBegan) else type(fact)] = entry

    def needed_facts(self) -> Iterator[StoredFact[Fact]]:
        yield from (self._planned, *self._facts.values(), *self.signs, self._changed)
        yield from self._witnesses.needed_facts()

    def data(self) -> list[Owed]:
        return [*self.witnesses(), *self.traffic()]

    def witnesses(self) -> list[Owed]:
        return [self._after_the_end(self._witness(it)) for it in self.plan.witnesses]

    def traffic(self) -> list[Owed]:
        return [self._after_the_end(self._path(*it)) for it in self.plan.traffic.items()]

    def awaited_witnesses(self) -> list[str]:
        """Those that its process should read now."""
        if self.phase not in (Phase.FIT, Phase.AFTER):
            return []
        return [it.check for it in self.witnesses() if it.pending] + self._read_too_early()

    def objections(self) -> Iterator[Verdict]:
        """Lost traffic, a failed command or a long outage. A lost witness is a check's red."""
        if lost := [it for it in self.traffic() if it.state is State.FAILED]:
            yield Verdict(Decision.ROLL_BACK, "; ".join(map(str, lost)), kind=Reason.LOST)
        if self.deploy and self.deploy.failure:
            reason = f"the deploy command {self.deploy.failure}"
            yield hold(Reason.CONCERN, reason, final=True, advice=_AFTER_FAILURE)
        # One broker of several may be away without an outage.
        away = self.away.services | (self.away.brokers if len(self.away.brokers) < 2 else {})
        part, allowed = max(away, key=away.__getitem__, default=""), self.plan.max_outage
        if part and allowed is not None and away[part] > allowed:
            reason = f"{part} was away for {away[part]:g} s, and {allowed:g} s are allowed"
            advice = "Once it is back, there may be nothing to undo. A marker accepts it."
            yield hold(Reason.CONCERN, reason, final=True, advice=advice)

    def waits(self, now: float, settle: float) -> Iterator[Verdict]:
        """Holds that wait for the deploy to take effect, which may be long after its command
        ends."""
        if self.phase is Phase.FIT:
            return
        if not self._has_version():
            versions = [self.landmarks.release, *set(self.landmarks.broker_versions.values())]
            seen = " and ".join(filter(None, versions)) or "nothing"
            reason = f"waiting for version {self.plan.version}: the mesh answers as {seen}"
            advice = "See whether the deploy has reached the mesh, and which version it gives."
            yield hold(Reason.WAITING, reason, advice=advice)
        if self.phase is not Phase.AFTER or self.ended:
            return
        is_over = not 0 <= now - self._changed.uptime < settle
        if not (self.signs or self._settled):
            reason = f"nothing has been seen to change yet, so watching for {span(settle)}"
            yield replace(
                hold(Reason.WAITING, reason), due=Step.END_SETTLE_TIME if is_over else None
            )
        elif (rest := self._not_yet_rolled()) and not is_over:
            yield hold(
                Reason.WAITING, f"{few(rest)} may restart next, so watching for {span(settle)}"
            )

    def last_wait(self, watcher: str) -> Verdict | None:
        """The last hold before PROCEED, when nothing stands against the mesh."""
        name = self.plan.name
        if self.phase is Phase.FIT or self.phase is Phase.DECIDED:
            return None
        if self.ended:
            reason = f'the rollout "{name}" ended before its verdict'
            return hold(Reason.CONCERN, reason, final=True, advice=_AFTER_FAILURE)
        if watcher != self.owner or self.phase is not Phase.AFTER:
            return hold(Reason.WAITING, f'waiting for the rollout "{name}" to be judged')
        if self._last_look is None:
            return replace(hold(Reason.WAITING, "taking a last look"), due=Step.TAKE_LAST_LOOK)
        if early := self._read_too_early():
            return hold(Reason.WAITING, "taking a last look", early)
        return None

    def _apply_marker(self, entry: StoredFact[Marker]) -> None:
        if entry.fact.is_sign:
            self.signs = [*self.signs[: _MOST_SIGNS - 1], entry]
        else:
            # The first of the rollout's own markers ends the deploy, and the next the settle time.
            self._settled = self.phase is Phase.AFTER
        self._changed, self._last_look = entry, None

    def _witness(self, planned: Owed) -> Owed:
        answer = self._witnesses.answer(planned, self._changed.number)
        if self.phase is Phase.FIT:
            has_no_place = self._witnesses.has_no_place(planned.check)
            return replace(answer, state=State.LEFT_OUT, pending=False) if has_no_place else answer
        if (why := self.before.uncovered.get(planned.check)) and planned.is_open:
            return replace(planned, state=State.LEFT_OUT, detail=why, pending=False)
        has_deployed = self.phase in (Phase.AFTER, Phase.DECIDED)
        return answer if has_deployed or answer.state is State.FAILED else planned

    def _path(self, path: str, planned: Owed) -> Owed:
        counted = self._counted
        counts = [it for it in counted.fact.paths if it.path == path] if counted else []
        if not (counted and counts and planned.pending):
            return planned
        answer = replace(traffic.owed(counts[0]), what=planned.what, path=path)
        if (excuse := self.plan.excused.get(path)) and not counts[0].opened:
            return Owed(planned.what, State.LEFT_OUT, f"{answer.detail}, and {excuse}")
        is_current = counted.number > self._changed.number and self.phase is not Phase.DEPLOY
        return answer if is_current or answer.state in (State.FAILED, State.LEFT_OUT) else planned

    def _after_the_end(self, owed: Owed) -> Owed:
        if owed.pending and self.ended:
            detail = owed.detail or "the rollout ended before this was seen"
            return replace(owed, detail=detail, pending=False)
        return owed

    def _read_too_early(self) -> list[str]:
        if self._last_look is None:
            return []
        since = self._last_look - _FRESH_SECONDS
        running = (it.check for it in self.plan.witnesses if it.pending)
        planted = (id for id in running if id not in self.before.uncovered)
        return [id for id in planted if not self._witnesses.read_since(id, since)]

    def _has_version(self) -> bool:
        """Whether the server, or else every broker, has the expected version."""
        wanted, marks = _plain(self.plan.version), self.landmarks
        server = (_plain(marks.release), _plain(marks.release.rpartition(" ")[2]))
        brokers = set(map(_plain, marks.broker_versions.values()))
        return not wanted or wanted in server or brokers == {wanted}

    def _not_yet_rolled(self) -> list[str]:
        """The brokers that have not restarted, if others have."""
        before, now = self.before.landmarks.broker_ids, self.landmarks.broker_ids
        rest = [name for name, id in before.items() if now.get(name) == id]
        return rest if len(rest) < len(before) else []


class Rollouts:
    """The rollout since the operator's last marker, and the one that is about to follow it."""

    def __init__(self) -> None:
        self.current: Rollout | None = None
        self.fitting: Rollout | None = None
        self._marker: Marker | None = None

    @property
    def deploying(self) -> bool:
        return self.current is not None and self.current.is_deploying

    @property
    def unresolved(self) -> Rollout | None:
        """The current one, unless it has proceeded."""
        return None if self.current is None or self.current.proceeded else self.current

    def apply(self, entry: StoredFact[Fact]) -> None:
        fact, current = entry.fact, self.current
        if isinstance(fact, Marker) and not fact.automatic:
            self.current, self._marker = None, fact
        elif is_a(entry, RolloutPlan) and not (current and current.plan.id == entry.fact.id):
            self.fitting = Rollout(entry)
            if current:  # Its process may have been killed, which leaves no fact.
                current.ended = True
            return
        elif isinstance(fact, RolloutPlan):
            self.fitting = None
        elif (
            isinstance(fact, BeforeDeploy) and self.fitting and self.fitting.plan.id == fact.rollout
        ):
            self.current, self.fitting = self.fitting, None
        elif is_a(entry, BeforeDeploy) and entry.fact.separate and not entry.fact.rollout:
            self.current = _from_format_2(entry, self._marker) if self._marker else None
        elif isinstance(fact, AfterDeploy) and current and not current.owner:
            self.current = None  # A gate that wrote format 2 has already judged it.
        for rollout in filter(None, (self.current, self.fitting)):
            rollout.apply(entry)

    def objections(self, now: float, settle: float) -> Iterator[Verdict]:
        if rollout := self.unresolved:
            yield from rollout.objections()
            yield from rollout.waits(now, settle)

    def interruption(self) -> Verdict:
        deploy = self.current.deploy if self.current and not self.fitting else None
        failure = f": the deploy command {deploy.failure}" if deploy and deploy.failure else ""
        advice = _AFTER_FAILURE if deploy else ""
        return hold(Reason.CONCERN, f"interrupted{failure}", final=True, advice=advice)

    def needed_facts(self) -> Iterator[StoredFact[Fact]]:
        for rollout in filter(None, (self.current, self.fitting)):
            yield from rollout.needed_facts()


def _from_format_2(before: StoredFact[BeforeDeploy], marker: Marker) -> Rollout:
    """That format stored no plan and no phases with a `mark --before`."""
    witnesses = tuple(Owed("stored data", pending=True, check=id) for id in before.fact.witnesses)
    plan = RolloutPlan("", marker.text, witnesses, separate=True)
    rollout = Rollout(StoredFact(plan, before.number, "", before.uptime, before.at))
    rollout.phase, rollout.began_deploy = Phase.BEFORE, True
    return rollout


def _plain(version: str) -> str:
    return version.strip().casefold().removeprefix("v")
