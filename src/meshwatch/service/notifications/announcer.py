"""Which of one target's events are worth a message. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from meshwatch.engine import events
from meshwatch.model.facts import Fact, Phase, PhaseBegan, RolloutPlan, StoredFact
from meshwatch.model.headroom import Headroom
from meshwatch.service.notifications.notification import Notification, Occasion
from meshwatch.verdict.decision import Decision, Reason, Verdict

REMIND_SECONDS = 3600.0
_REMIND_OF_WARNING = 86400.0
# For how long a HOLD must last before it is announced.
_FINAL_HOLD, _LEAST_HOLD, _HOLD_IN_ROLLOUT, _STUCK = 10.0, 20.0, 600.0, 3600.0
# For how long a ROLL BACK waits for its rollout's result, so that one message can tell both.
_RESULT_WAIT = {Phase.DEPLOY: 15.0, Phase.AFTER: 60.0}
_LONGEST_STEP = 60.0
_WAITS = (Reason.WAITING, Reason.ROLL, Reason.BUSY)
WARNING_KIND = "running-out"


@dataclass(frozen=True)
class OpenAlert:
    """A ROLL BACK or a HOLD that people were told of, and that has not cleared."""

    decision: Decision
    since: float
    told_at: float
    kinds: tuple[str, ...] = ()
    """Its causes so far. Empty while only a rollout's result has said so, and not our verdict."""
    marked: bool = False
    """An operator's marker has come since, so whatever stands now is new."""


@dataclass(frozen=True)
class Announced:
    """What people have been told, which must outlive a restart."""

    results_until: float
    """Rollouts that were decided by this time need no further message."""
    standing: OpenAlert | None = None
    warnings: dict[str, float] = field(default_factory=dict)
    """When each warning was last sent, by its key."""


class Announcer:
    def __init__(self, told: Announced, *, settle: float, remind: float = REMIND_SECONDS) -> None:
        self.told = told
        # A silence rolls back after the settle time, and its HOLD should not be told just before.
        self._lasting, self._remind = max(2 * settle, _LEAST_HOLD), remind
        self._headroom: tuple[Headroom, ...] = ()
        self._results: list[Notification] = []
        self._names: dict[str, str] = {}
        self._phase, self._phase_at = Phase.DECIDED, 0.0
        self._lasted: defaultdict[tuple[Decision, Reason], float] = defaultdict(float)
        """Seconds of each verdict since the last PROCEED, marker or end of a rollout."""
        self._polled: float | None = None
        self._replaying = True

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._replaying = True
            case events.VerdictChanged():  # The first comes once the history has been read.
                self._replaying = False
            case events.HeadroomMeasured(headroom):
                self._headroom = headroom
            case events.FactStored(entry):
                self._on_fact(entry)

    def poll(self, verdict: Verdict, now: float) -> list[Notification]:
        """What is to be sent now. Call it about once a second, and store `told` with its answer."""
        step, self._polled = now - (self._polled or now), now
        self._lasted[verdict.decision, verdict.kind] += min(max(step, 0), _LONGEST_STEP)
        results, self._results = self._results, []
        return [*results, *self._of_verdict(verdict, now), *self._of_headroom(verdict, now)]

    def _on_fact(self, entry: StoredFact[Fact]) -> None:
        fact, standing = entry.fact, self.told.standing
        if entry.is_operator_marker:
            self._phase = Phase.DECIDED
            self._lasted.clear()
            if standing and (entry.at > standing.since or not self._replaying):
                self._set_alert(replace(standing, marked=True))
        elif isinstance(fact, RolloutPlan):
            self._names[fact.id] = fact.name
        elif isinstance(fact, PhaseBegan):
            self._phase, self._phase_at = fact.phase, entry.at
            if fact.phase is Phase.DECIDED:
                self._lasted.clear()
                name = self._names.pop(fact.rollout, None)
                if fact.decision and (entry.at > self.told.results_until or not self._replaying):
                    self._on_result(fact, name, entry.at)

    def _on_result(self, fact: PhaseBegan, name: str | None, at: float) -> None:
        decision, standing = Decision(fact.decision), self.told.standing
        self._results.append(
            Notification(
                Occasion.ROLLOUT, at, decision, fact.verdict, fact.reason, fact.advice, name
            )
        )
        self.told = replace(self.told, results_until=max(at, self.told.results_until))
        if decision is Decision.PROCEED:
            return
        if standing and not standing.marked and standing.decision in (decision, Decision.ROLL_BACK):
            self._set_alert(replace(standing, told_at=at))
        else:
            self._set_alert(OpenAlert(decision, at, at))

    def _of_verdict(self, verdict: Verdict, now: float) -> Iterator[Notification]:
        decision, standing = verdict.decision, self.told.standing
        message = Notification(
            Occasion.BEGAN, now, decision, verdict.kind, verdict.reason, verdict.advice
        )
        if decision is Decision.PROCEED:
            self._lasted.clear()
            self._set_alert(None)
            # A rollout that never began, say, leaves nothing on the mesh to clear.
            if standing and (standing.kinds or standing.marked):
                yield replace(
                    message,
                    event=Occasion.CLEARED,
                    previous=standing.decision,
                    since=standing.since,
                )
            return
        if self._lasted[decision, verdict.kind] < self._delay_for(verdict, now):
            return
        if standing is None or standing.marked or standing.decision is not decision:
            self._set_alert(OpenAlert(decision, now, now, (verdict.kind,)))
            yield message
        elif not standing.kinds:
            self._set_alert(replace(standing, kinds=(verdict.kind,)))
        elif decision is Decision.HOLD and verdict.kind not in (*standing.kinds, *_WAITS):
            # Announce a new kind of HOLD too, or a lasting harmless one would hide an outage.
            self._set_alert(replace(standing, told_at=now, kinds=(*standing.kinds, verdict.kind)))
            yield message
        elif abs(now - standing.told_at) >= self._remind:
            self._set_alert(replace(standing, told_at=now))
            yield replace(message, event=Occasion.REMINDER, since=standing.since)

    def _delay_for(self, verdict: Verdict, now: float) -> float:
        """For how many seconds it must have stood to be worth a message."""
        # A rollout that was killed is never decided.
        phase = self._phase if now - self._phase_at < _STUCK else Phase.DECIDED
        if verdict.decision is Decision.ROLL_BACK:
            return _RESULT_WAIT.get(phase, 0)
        if verdict.kind in _WAITS or (phase is Phase.DEPLOY and verdict.kind is Reason.CONCERN):
            return _STUCK
        if phase is not Phase.DECIDED:
            return max(_HOLD_IN_ROLLOUT, self._lasting)
        return _FINAL_HOLD if verdict.final else self._lasting

    def _of_headroom(self, verdict: Verdict, now: float) -> Iterator[Notification]:
        """A resource that cannot be measured just now neither raises a warning nor clears one."""
        warned = dict(self.told.warnings)
        for it in self._headroom:
            message = Notification(
                Occasion.WARNING, now, verdict.decision, WARNING_KIND, it.detail, it.advice
            )
            if it.low and abs(now - warned.get(it.key, 0)) >= _REMIND_OF_WARNING:
                warned[it.key] = now
                yield message
            elif it.low is False and it.key in warned:
                del warned[it.key]
                yield replace(message, event=Occasion.WARNING_CLEARED, advice="")
        self.told = replace(self.told, warnings=warned)

    def _set_alert(self, standing: OpenAlert | None) -> None:
        self.told = replace(self.told, standing=standing)
