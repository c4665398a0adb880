"""A finding in the run that met it: repeated, shrunk, and told as steps of the check."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from meshwatch.checks.context import Context
from meshwatch.checks.explore.trial import Trial, TrialRunner
from meshwatch.explore import story
from meshwatch.explore.finding import Finding
from meshwatch.explore.orders import TooManyOrders
from meshwatch.explore.steps import Call, Sequence
from meshwatch.model.result import Step
from meshwatch.wire.errors import Stale

MOST_TRIES = 60
"""For a finding that does not always repeat."""


@dataclass
class Found:
    finding: Finding
    trial: Trial
    """The last on which it showed."""

    @property
    def was_slow(self) -> bool:
        return bool(self.trial.stale or self.trial.silence)

    async def shrink(self, runner: TrialRunner, is_lawful: Callable[[Call], bool]) -> None:
        """Raises OutOfBudget when calls or time are used up, and keeps what it has reached."""
        from meshwatch.explore.search import Shrinking  # Slow to import.

        async def fails(steps: Sequence, *, quick: bool = True) -> bool:
            try:
                return self._record_try(steps, await runner.play(steps, quick=quick))
            except TooManyOrders:
                return False

        async def ever_fails(steps: Sequence) -> bool:
            for tried in range(1, MOST_TRIES + 1):
                if await fails(steps):
                    self.finding = replace(self.finding, seen=1, tried=tried)
                    return True
            return False

        wrong = self.trial.objection
        last, field = (wrong.call, wrong.disagreement.field) if wrong else (None, "")
        shrinking = Shrinking(self.finding.steps, is_lawful, fails)
        await shrinking.fewer_calls(last, runner.model.view)
        if await fails(self.finding.steps) and self.finding.seen == self.finding.tried:
            await shrinking.smaller(field)
            await fails(self.finding.steps, quick=False)
        if self.finding.seen < self.finding.tried:
            if len(self.finding.steps) > 2:
                patiently = Shrinking(self.finding.steps, is_lawful, ever_fails)
                await patiently.last_write(last, runner.model.view)
            while self.finding.tried < MOST_TRIES:
                await fails(self.finding.steps)
        self.finding = replace(self.finding, smallest=True)

    def _record_try(self, steps: Sequence, trial: Trial) -> bool:
        """Whether `trial` shows the same defect. If so, its steps become the finding's."""
        old = self.finding
        # Shrinking waits only briefly, so a stale answer there is no sign of a wrong one.
        same = trial.rule == old.rule and (not trial.stale or bool(self.trial.stale))
        if steps == old.steps:
            self.finding = replace(old, seen=old.seen + same, tried=old.tried + 1)
        elif same:
            self.finding = replace(old, steps=trial.steps, seen=1, tried=1)
        if same and trial.steps == self.finding.steps:
            self.trial = trial
        return same

    def story(self) -> tuple[str, ...]:
        trial = self.trial
        lines = [story.line(number, it.exchanges) for number, it in enumerate(trial.played, 1)]
        if trial.objection is None:
            return (*lines, str(trial.silence))
        wrong = trial.objection.disagreement
        expected, seen = story.ending(wrong)
        told = f"{wrong.rule.broken} ({self._about()}{', and it stayed so' * bool(trial.stale)})"
        return (*lines, told, f"expected {expected}", f"saw      {seen}")

    def report(self, ctx: Context) -> None:
        """Raises for an old answer or a silence."""
        trial = self.trial
        for line, played in zip(self.story(), trial.played, strict=False):
            ctx.steps.append(Step(ctx.tap.scrub(line), None, messages=tuple(played.messages)))
        if trial.objection is None:
            raise trial.silence or AssertionError
        wrong = trial.objection.disagreement
        expected, seen = story.ending(wrong)
        if trial.stale:
            stale = Stale(expected, seen, round(trial.stale, 1))
            stale.rule = wrong.rule
            raise stale
        with ctx.apart():
            ctx.expect(wrong.rule, False, expected=expected, seen=seen, about=self._about())
        ctx.steps[-1] = replace(ctx.steps[-1], messages=tuple(trial.played[-1].messages))

    def _about(self) -> str:
        it, objection = self.finding, self.trial.objection
        told = [f"step {len(self.trial.played)}"]
        told += ["going back on an earlier answer"] * bool(objection and objection.went_back)
        told += [f"seen in {it.seen} of {it.tried} tries"] * (it.seen < it.tried)
        return ", ".join(told)
