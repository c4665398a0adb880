"""Whether what was there before a deploy has been seen again: the witnesses and the fleet.

A witness that is lost is a red like any other. Here are the ones that were not read back at all.
"""

from collections.abc import Iterator

from meshwatch.model.facts import AfterDeploy, BeforeDeploy, StoredFact, WatchBegan
from meshwatch.model.fleet import ENOUGH_TASKS, AgentState, Fleet, FleetAgent, names_of
from meshwatch.model.status import Status
from meshwatch.model.text import few
from meshwatch.model.timeline import Marker, Run
from meshwatch.verdict.decision import Decision, Reason, Verdict, hold
from meshwatch.verdict.findings import began_after


class WitnessJudge:
    def __init__(self, terms: WatchBegan) -> None:
        self._terms = terms
        self._unread: dict[str, str | None] = {}
        """Each with why it was skipped, if it was."""
        self._deployed: int | None = None

    def take(self, entry: StoredFact) -> None:
        match fact := entry.fact:
            case Marker(automatic=False):
                self._unread, self._deployed = {}, None
            case BeforeDeploy():
                self._unread = dict.fromkeys(fact.witnesses)
            case AfterDeploy():
                self._deployed = entry.number
            case Run() if fact.check in self._unread and self._deployed is not None:
                if fact.status is Status.SKIP:
                    self._unread[fact.check] = fact.detail
                elif fact.status is Status.PASS and began_after(entry, self._deployed):
                    del self._unread[fact.check]

    def objections(self, now: float) -> Iterator[Verdict]:
        unread = [id for id, why in self._unread.items() if why or id not in self._terms.checks]
        if unread and self._deployed is not None:
            why = self._unread[unread[0]] or "removed before then"
            reason = f"{few(unread)} stood before the deploy, and could not be read back ({why})"
            yield hold(Reason.UNREAD, reason, unread, final=True)


class FleetJudge:
    def __init__(self, terms: WatchBegan) -> None:
        self._terms = terms
        self._objections: list[Verdict] = []
        self._silent: dict[str, FleetAgent] = {}

    def take(self, entry: StoredFact) -> None:
        match fact := entry.fact:
            case Marker(automatic=False):
                self._objections, self._silent = [], {}
            case Fleet():
                self._silent |= {it.key: it for it in fact.agents if it.state is AgentState.SILENT}
                self._objections = list(self._against(fact))

    def objections(self, now: float) -> Iterator[Verdict]:
        if self._silent:
            reason = f"{names_of(list(self._silent.values()))} answered before, and not since"
            yield Verdict(Decision.ROLL_BACK, reason, kind=Reason.AGENT_SILENT)
        yield from self._objections

    def _against(self, fleet: Fleet) -> Iterator[Verdict]:
        missing, settled = fleet.missing, fleet.waited >= self._terms.settle
        too_many = 100 * len(missing) > self._terms.max_lost * len(fleet.expected)
        if unanswered := [it for it in missing if it.answered_before and not it.answers]:
            yield hold(Reason.WAITING, f"waiting for an answer from {names_of(unanswered)}")
        if too_many and settled:
            yield hold(Reason.NOT_BACK, str(fleet), final=not unanswered)
        elif too_many or (missing and not settled and fleet.waited < fleet.heartbeat):
            yield hold(Reason.WAITING, str(fleet))
        before, after = fleet.tasks_before, fleet.tasks
        if before and after.is_worse_than(before):
            reason = f"more tasks fail: {after} since the deploy, and {before} before it"
            yield hold(Reason.TASKS_FAIL, reason, final=settled)
        elif before and after.ended < ENOUGH_TASKS and fleet.waited < self._tasks_due(fleet):
            yield hold(Reason.WAITING, f"waiting for tasks to compare: {after.ended} have ended")

    def _tasks_due(self, fleet: Fleet) -> float:
        """Seconds within which enough should end, if the settle time allows for that."""
        before = fleet.tasks_before
        if before is None or before.ended < ENOUGH_TASKS:
            return 0
        usual = before.seconds * ENOUGH_TASKS / before.ended
        return min(2 * usual, self._terms.settle) if usual < self._terms.settle else 0
