"""Chores beside the checks: surveying the mesh, removing leftovers, renewing the credential."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from meshwatch.checks import needs
from meshwatch.checks.check import Check
from meshwatch.checks.harness.cleanup import LEFTOVERS_AT_ONCE, remove_leftovers
from meshwatch.checks.harness.witnesses import remove_witnesses
from meshwatch.engine import clock
from meshwatch.engine.events import Event, MeshSurveyed, Notice, Spent
from meshwatch.engine.watch.headroom import HeadroomWatch
from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.mesh.renewal import renew_if_due
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import SURVEY_COSTS, take_survey
from meshwatch.model.check_info import Quota
from meshwatch.model.errors import InputError
from meshwatch.model.mesh import Survey
from meshwatch.model.result import Traffic
from meshwatch.model.text import counted
from meshwatch.model.timeline import Marker
from meshwatch.store.witnesses import WitnessStore

_LONGEST_CHORE = 60.0
_TIDY_SECONDS = 60.0
SURVEY_SECONDS, _RESURVEY_SECONDS = 300.0, 30.0


class Housekeeping:
    def __init__(
        self,
        session: Session,
        checks: Iterable[Check],
        pacer: Pacer,
        publish: Callable[[Event], None] = lambda event: None,
        on_marker: Callable[[Marker], None] = lambda marker: None,
        *,
        calls_roll: bool = False,
    ) -> None:
        self._session, self._pacer = session, pacer
        self._publish, self._on_marker = publish, on_marker
        self.headroom = HeadroomWatch(session, pacer, publish)
        needed = {need for check in checks for need in check.needs}
        needed |= {*needs.MESH} if calls_roll else set()
        self._surveyed: float | None = None
        self._answered: Survey | None = None
        self._spent: Spent | None = None
        self._witnesses: ExitStack | None = None
        self._in_doubt = False
        self._next_tidy = 0.0
        self.touches_target = bool(needed)
        self.uses_services = bool(needed - {needs.BROKER}) and bool(
            session.urls or session.target.api
        )

    async def chores(self) -> None:
        """Do whichever of credential renewal, survey and clean-up is due."""
        if (now := clock.now()) >= self._next_tidy:
            self._next_tidy = now + _TIDY_SECONDS
            await self.tidy(paced=True)
            await self.keep_credential()
        settled = self._session.survey.knows_dialect and not self._in_doubt
        pause = SURVEY_SECONDS if settled else _RESURVEY_SECONDS
        if self._surveyed and now >= self._surveyed + pause:
            await self.survey(paced=True)

    def publish_spending(self) -> None:
        if self._spent != (spent := Spent(self._pacer.spent_today(), self._session.journal.held())):
            self._spent = spent
            self._publish(spent)

    def invalidate_survey(self) -> None:
        """A rollout may have changed what the mesh offers, so ask again soon."""
        self._in_doubt = True

    async def survey(self, *, paced: bool) -> None:
        """Ask the mesh what it offers, unless no check needs that or a quota is used up."""
        if not self.uses_services:
            return
        self._surveyed = clock.now()
        try:
            ticket = self._pacer.admit(SURVEY_COSTS, _LONGEST_CHORE, budget_only=not paced)
        except OverQuota:
            self._in_doubt = True
            return
        self._in_doubt = False
        try:
            survey = await take_survey(self._session)
        finally:
            sent = Traffic(SURVEY_COSTS[Quota.MESSAGES], SURVEY_COSTS[Quota.BYTES])
            self._pacer.settle(ticket, sent)
        self._pacer.fit_to(survey)
        self._note_release(survey)
        # After a restart, the HTTP API that gives the release is the last to return.
        self._in_doubt |= bool(self.release and not survey.release)
        self._publish(MeshSurveyed(survey))

    @property
    def release(self) -> str:
        """The server's name and version, as last surveyed."""
        return (self._answered and self._answered.release) or ""

    async def keep_credential(self) -> None:
        if self.touches_target:
            if news := await renew_if_due(self._session):
                self._publish(Notice("renewal", *news))
            self.headroom.publish_changes()

    def keep_witnesses(self) -> None:
        """Until `end`, no other process removes them."""
        self._witnesses = ExitStack()
        with suppress(OSError):  # Without the store, each witness skips and says why.
            self._witnesses.enter_context(WitnessStore(self._session.target).kept())

    async def end(self) -> None:
        if self._witnesses:
            self._witnesses.close()
            if failure := await self._remove_witnesses():
                self._publish(failure)
        if self.touches_target:
            self._pacer.spent_today()  # Writes down the traffic since the last time.

    async def tidy(self, *, paced: bool) -> None:
        """Remove one batch of what earlier runs left on the mesh."""
        if self.touches_target:
            failure = await self._remove_witnesses()
            with suppress(OverQuota):
                self._publish(await self._remove_leftovers(paced))
            if failure:
                self._publish(failure)

    async def _remove_leftovers(self, paced: bool) -> Notice:
        try:
            if not (waiting := self._session.journal.count_leftovers(LEFTOVERS_AT_ONCE)):
                return Notice("leftovers", None)
            costs = {Quota.SERVICE: waiting, Quota.HTTP: min(waiting, 4)}
            ticket = self._pacer.admit(costs, _LONGEST_CHORE, budget_only=not paced)
            try:
                cleaned = await remove_leftovers(self._session)
            finally:
                self._pacer.settle(ticket, Traffic(waiting, 1024 * waiting))
        except (InputError, OSError) as error:
            return Notice("leftovers", f"cannot read the journal: {error}")
        if failed := cleaned.failed:
            left = counted(len(failed), "thing")
            return Notice("leftovers", f"{left} of ours could not be removed yet: {failed[0]}")
        # Running checks hold these leftovers' keys, so try again at the next turn.
        if not cleaned.removed:
            return Notice("leftovers", None)
        self._next_tidy = 0  # There may be more.
        removed = counted(len(cleaned.removed), "thing")
        return Notice("leftovers", f"removed {removed} that an earlier run left", warning=False)

    async def _remove_witnesses(self) -> Notice | None:
        """Remove those that no process still needs. Gives a notice if that fails."""
        try:
            failed = (await remove_witnesses(self._session)).failed
        except (InputError, OSError) as error:
            failed = [str(error)]
        if not failed:
            return None
        return Notice("leftovers", f"a witness could not be removed yet: {failed[0]}")

    def _note_release(self, survey: Survey) -> None:
        """The services can be replaced while the brokers stay up."""
        if not survey.knows_dialect:
            return  # They did not answer.
        before = self._answered or survey
        self._answered = replace(survey, release=survey.release or before.release)
        # The first version that we learn is no change: an earlier survey may just have failed.
        if before.dialect != survey.dialect or before.release not in (None, self._answered.release):
            text = f"the services are now {survey.release or 'new'}, on wire {survey.dialect.name}"
            self._on_marker(Marker(time.time(), text, automatic=True))
        elif before.task_wires and survey.task_wires not in ([], before.task_wires):
            text = f"the mesh now speaks wire {survey.wire}"
            self._on_marker(Marker(time.time(), text, automatic=True))
