"""Judging the roll calls: whether the operator's agents are still there."""

from collections.abc import Iterator
from copy import deepcopy

from meshwatch.model.coverage import AGENTS, Owed, State
from meshwatch.model.facts import (
    BeforeDeploy,
    Fact,
    Phase,
    PhaseBegan,
    StillWatching,
    StoredFact,
    WatchBegan,
    WatchEnded,
    is_a,
)
from meshwatch.model.fleet import ENOUGH_TASKS, AgentState, Fleet, FleetAgent, names_of
from meshwatch.model.roll_call import Departure, RollCallResult
from meshwatch.model.roster import Member, Roster
from meshwatch.model.timeline import Marker
from meshwatch.verdict import roster_rules
from meshwatch.verdict.decision import Decision, Reason, Verdict, hold
from meshwatch.verdict.freshness import is_alive

_ORDER = {state: place for place, state in enumerate(AgentState)}
# Processes store their facts a little out of order. A longer step back is a new boot.
_SKEW_SECONDS = 60.0
_TALLY_SECONDS = 240.0
_FACTS_A_CHECKPOINT = 20


class FleetJudge:
    def __init__(self, terms: WatchBegan) -> None:
        self.roster = Roster()
        self._terms = terms
        self._facts: list[StoredFact[Fact]] = []
        """The last roster on record, and all that has changed it since."""
        self._last: StoredFact[Fact] = StoredFact(StillWatching())
        self._others: set[str] = set()
        """Processes with other settings or credentials, whose roll calls are not comparable with
        ours."""
        self._last_roll: StoredFact[RollCallResult] | None = None
        """The latest roll call with our set-up."""
        self._last_roll_is_ours = False
        self._callers: dict[str, float] = {}
        """For each process that calls the roll and has not ended, when it last stored a fact."""
        self._blind_since = 0.0
        self._tallied: StoredFact[Fact] = StoredFact(StillWatching())
        self._decided_by = ""
        self._notes: tuple[str, ...] = ()
        self._judged: Fleet | None = None

    def apply(self, entry: StoredFact[Fact]) -> None:
        if entry.watcher in self._callers or isinstance(entry.fact, RollCallResult):
            self._callers[entry.watcher] = entry.uptime
        match fact := entry.fact:
            case WatchBegan() if fact.setup != self._terms.setup:
                self._others.add(entry.watcher)
            case WatchBegan():
                self._last_roll_is_ours &= fact != self._terms
            case WatchEnded():
                self._callers.pop(entry.watcher, None)
            case Roster() if fact.last_fact >= self.roster.last_fact:
                self.roster, self._facts, self._judged = deepcopy(fact), [entry], None
                self._last = entry
            case Marker(automatic=True, restarts=False):
                pass
            case (
                Marker() | PhaseBegan() | BeforeDeploy() | RollCallResult() | Departure() | Fleet()
            ):
                self._dispatch(entry, self._time_of(entry))
                self.roster.last_fact, self._judged = entry.number, None
                self._facts.append(entry)
                if self.roster.called_at is None:
                    del self._facts[:-_FACTS_A_CHECKPOINT]

    def objections(self, now: float) -> Iterator[Verdict]:
        if (fleet := self.fleet()) is None:
            return
        if silent := fleet.having(AgentState.SILENT):
            reason = f"{names_of(silent)} answered before, and not since"
            yield Verdict(Decision.ROLL_BACK, reason, kind=Reason.AGENT_SILENT)
        # A process that calls no roll itself waits only while another does, or it would never end.
        waits = self._terms.continuity or self.roster.in_rollout(now)
        waits = waits or any(is_alive(at, now) for at in self._callers.values())
        for it in (*self._about_absences(fleet), *self._about_tasks(fleet)):
            if waits or it.kind is not Reason.WAITING:
                yield it

    def coverage(self, now: float) -> Owed:
        if self._terms.max_lost == 100:
            return Owed(AGENTS, State.LEFT_OUT, "left out by --max-lost 100")
        roster, last_roll, fleet = self.roster, self._last_roll, self.fleet()
        objections = list(self.objections(now))
        is_fresh = (
            last_roll and self._last_roll_is_ours and roster.is_since_change(_began(last_roll))
        )
        if fleet and (silent := fleet.having(AgentState.SILENT)):
            rolled_back = objections.pop(0)
            # A new rollout ignores an agent that was silent and now answers.
            if roster.in_rollout(now) or (is_fresh and not all(it.answers for it in silent)):
                return Owed(AGENTS, State.FAILED, rolled_back.reason, rolled_back.advice)
        if not (last_roll and is_fresh):
            return Owed(AGENTS, detail="waiting for a roll call", pending=True)
        blind = last_roll.fact.blind
        if (
            final := next((it for it in objections if it.final), None)
        ) and not last_roll.fact.failed:
            return Owed(AGENTS, State.FAILED, final.reason, final.advice)
        if blind:
            pending = self._may_clear(last_roll, now)
            return Owed(AGENTS, State.UNKNOWN, blind.detail, blind.remedy, pending)
        if objections:
            first = objections[0]
            return Owed(AGENTS, State.UNKNOWN, first.reason, first.advice, pending=True)
        if roster.deploying or self.has_doubts():
            return Owed(AGENTS, detail="waiting for their heartbeats", pending=True)
        return Owed(AGENTS, State.SHOWN, str(fleet))

    def before(self) -> Fleet | None:
        """The fleet to compare with after the deploy that is about to begin."""
        if (called_at := self.roster.called_at) is None:
            return None
        marked = deepcopy(self.roster)
        roster_rules.accept(marked, called_at)
        return self._judge(marked)

    def fleet(self) -> Fleet | None:
        if self._judged is None and (self.roster.called_at is not None or self.roster.members):
            self._judged = self._judge(self.roster)
        return self._judged

    def has_doubts(self) -> bool:
        """Whether it is too early to say of an agent that we have just met if it is alive."""
        roster = self.roster
        lately = (roster.called_at or 0) - roster.heartbeat
        return not roster.in_rollout(roster.called_at or 0) and any(
            it.unsure and not it.expected and it.first_seen > lately
            for it in roster.members.values()
        )

    def checkpoint(self) -> Roster | None:
        """The roster, if it is time to record it in place of the facts behind it."""
        is_due = len(self._facts) > _FACTS_A_CHECKPOINT
        in_rollout = self.roster.in_rollout(self._last.uptime)
        return deepcopy(self.roster) if is_due and not in_rollout else None

    def needed_facts(self) -> Iterator[StoredFact[Fact]]:
        """The facts that retention must keep."""
        yield from self._facts

    def _may_clear(self, last_roll: StoredFact[RollCallResult], now: float) -> bool:
        """Whether the roll call may be incomplete only because the server is still starting."""
        result, roster = last_roll.fact, self.roster
        patience = max(
            result.blind.patience if result.blind else 0,
            self._terms.settle * roster.in_rollout(now),
        )
        since = max(self._blind_since, roster.changed_at or 0)
        is_new = last_roll.uptime == self._blind_since and not result.failed
        return roster.deploying or is_new or (bool(patience) and now < since + patience)

    def _time_of(self, entry: StoredFact[Fact]) -> float:
        last = self._last
        if not entry.uptime:  # A command stored it, with only the wall clock's time.
            return last.uptime + max(entry.at - last.at, 0) * bool(last.at)
        if entry.uptime < last.uptime - _SKEW_SECONDS:
            roster_rules.restart_clock(self.roster, entry.uptime)
        self._last = entry
        return entry.uptime

    def _dispatch(self, entry: StoredFact[Fact], now: float) -> None:
        roster = self.roster
        match fact := entry.fact:
            case RollCallResult() if is_a(entry, RollCallResult):
                self._apply_roll_call(entry)
            case Departure():
                roster_rules.apply_departure(roster, fact, now - fact.heard_ago)
            case Marker(automatic=False):
                roster_rules.accept(roster, now)
            case Marker():
                roster_rules.apply_change(roster, now)
            case BeforeDeploy():
                roster.rollout_began = now
                if fact.fleet:
                    roster_rules.adopt(roster, fact.fleet, now)
            case PhaseBegan():
                was_deploying, roster.deploying = roster.deploying, fact.phase is Phase.DEPLOY
                if was_deploying or roster.deploying:
                    roster_rules.await_all(roster, now)
                if fact.phase is Phase.DECIDED and roster.rollout_began is not None:
                    roster.released = fact.verdict == Reason.CLEAN
                    roster.rollout_began, self._decided_by = None, entry.watcher
            case Fleet():
                roster_rules.apply_format_2_fleet(roster, fact, now)
                self._notes = fact.unseen
                # Each stored fleet replaces the last, unless that one records a silent agent.
                last = self._facts[-1].fact if self._facts else None
                if isinstance(last, Fleet) and not last.having(AgentState.SILENT):
                    self._facts.pop()

    def _apply_roll_call(self, entry: StoredFact[RollCallResult]) -> None:
        result = entry.fact
        roster, began = self.roster, _began(entry)
        if entry.watcher not in self._others:
            earlier = self._last_roll.fact if self._last_roll and self._last_roll_is_ours else None
            if not (earlier and earlier.blind and earlier.failed == result.failed):
                self._blind_since = entry.uptime
            self._last_roll, self._last_roll_is_ours, self._notes = entry, True, result.notes
            if not (result.failed or roster.in_rollout(began)):
                asked = {it.key for it in result.replies}
                for key, member in roster.members.items():
                    member.must_answer &= key in asked
        roster_rules.apply_roll_call(roster, result, began)
        if result.failed:
            return
        roster.released &= entry.watcher == self._decided_by
        # Prefer the longer count, which may be that of a view running beside the rollout.
        tallied = self._tallied
        is_replaced = entry.watcher == tallied.watcher or began > tallied.uptime + _TALLY_SECONDS
        if roster.is_since_change(began) and (
            is_replaced or result.tasks.ended >= roster.tasks.ended
        ):
            roster.tasks, self._tallied = result.tasks, entry

    def _judge(self, roster: Roster) -> Fleet:
        now, last_roll = roster.called_at or 0, self._last_roll
        agents = [
            self._agent(roster, it)
            for it in roster.members.values()
            if it.registered or it.expected or not it.said_goodbye
        ]
        absences = (roster.members[it.key].absent_since for it in agents if it.state.is_missing)
        since = max((it for it in absences if it is not None), default=roster.changed_at)
        blind = last_roll.fact.blind if last_roll else None
        return Fleet(
            self._last.at - (self._last.uptime - now),
            tuple(sorted(agents, key=lambda it: (_ORDER[it.state], it.name, it.key))),
            (*([f"{blind.detail}. {blind.remedy}"] if blind else ()), *self._notes),
            roster.tasks,
            roster.tasks_before,
            0 if since is None else round(max(now - since, 0), 1),
            roster.heartbeat,
            complete=blind is None,
            marked=roster.changed_at is not None,
        )

    def _agent(self, roster: Roster, member: Member) -> FleetAgent:
        listed, answered = member.agent, member.answered_at
        answers = member.silent_since is None and roster.is_since_change(answered)
        return FleetAgent(
            *(listed.key, listed.name, listed.version, listed.node, member.online),
            self._state(roster, member),
            member.version_before if member.expected else "",
            answers if member.must_answer else None,
            member.answered_before,
            was_offline=not (member.expected or member.registered),
        )

    def _state(self, roster: Roster, member: Member) -> AgentState:
        if member.longest_silence and member.longest_silence >= self._terms.settle:
            return AgentState.SILENT
        if member.registered and not member.expected:
            return AgentState.ONLINE if member.online else AgentState.OFFLINE
        if member.absent_since is None:
            return AgentState.ONLINE if roster.changed_at is None else AgentState.BACK
        is_due = member.missing or member.said_goodbye
        if is_due and roster_rules.is_excused(roster, member) and not roster.exodus:
            return AgentState.LEFT
        if member.registered:
            return AgentState.UNHEARD if member.missing else AgentState.AWAITED
        # Until the store confirms it, the listing may only be filling.
        waited = (roster.called_at or 0) - member.absent_since
        is_confirmed = member.confirmed_gone and (member.missing or not roster.deploying)
        is_gone = is_confirmed or (member.missing and waited >= self._terms.settle)
        return AgentState.GONE if is_gone else AgentState.AWAITED

    def _about_absences(self, fleet: Fleet) -> Iterator[Verdict]:
        roster, share, now = self.roster, self._terms.max_lost, self.roster.called_at or 0
        # One that was silent and answers again is no longer absent.
        missing = [it for it in fleet.missing if roster.members[it.key].absent_since is not None]
        awaited = fleet.having(AgentState.AWAITED)
        unanswered = [it for it in (*missing, *awaited) if it.answered_before and not it.answers]
        # After a deploy a silence is no final hold: it ends in an answer or in a ROLL BACK.
        undecided = [
            it
            for it in unanswered
            if (member := roster.members[it.key]).silent_since is None or member.silenced_by_deploy
        ]
        if undecided:
            yield hold(Reason.WAITING, f"waiting for an answer from {names_of(undecided)}")
        too_many = 100 * len(missing) > (share or 0) * len(fleet.expected)
        if too_many or any(it.answered_before for it in missing):
            vanished = any(it.was_offline and roster.members[it.key].missing for it in missing)
            has_had_time = roster.has_had_time(now) and not (undecided or awaited)
            final = has_had_time and (self._are_overdue(fleet) or (vanished and not share))
            is_early = roster.near_deploy(now) and not final
            reason = f"most of the fleet has left: {fleet}" if roster.exodus else str(fleet)
            yield hold(Reason.WAITING if is_early else Reason.NOT_BACK, reason, final=final)
        elif awaited and share != 100:
            yield hold(Reason.WAITING, f"waiting to hear from {names_of(awaited)}")

    def _are_overdue(self, fleet: Fleet) -> bool:
        """Whether more agents than are allowed have been away for the settle time."""
        due = (self.roster.called_at or 0) - self._terms.settle
        members = (self.roster.members[it.key] for it in fleet.missing)
        overdue = [it for it in members if it.absent_since is not None and it.absent_since <= due]
        too_many = 100 * len(overdue) > (self._terms.max_lost or 0) * len(fleet.expected)
        return too_many or any(it.answered_before for it in overdue)

    def _about_tasks(self, fleet: Fleet) -> Iterator[Verdict]:
        before, after, settle = fleet.tasks_before, fleet.tasks, self._terms.settle
        if before is None:
            return
        waited = (self.roster.called_at or 0) - (self.roster.changed_at or 0)
        if after.is_worse_than(before):
            reason = f"more tasks fail: {after} since the deploy, and {before} before it"
            yield hold(Reason.TASKS_FAIL, reason, final=waited >= settle)
        elif after.ended < ENOUGH_TASKS <= before.ended:
            # They are awaited only if, at their usual rate, enough end within the settle time.
            usual = before.seconds * ENOUGH_TASKS / before.ended
            if usual < settle and waited < min(2 * usual, settle):
                reason = f"waiting for tasks to compare: {after.ended} have ended"
                yield hold(Reason.WAITING, reason)


def _began(entry: StoredFact[RollCallResult]) -> float:
    result = entry.fact
    return entry.uptime - result.took
