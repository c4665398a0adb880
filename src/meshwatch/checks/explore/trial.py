"""One sequence, run once against the mesh and its model."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field, replace

from meshwatch.checks.explore.driver import Driver, NotNow
from meshwatch.explore.model import Model
from meshwatch.explore.orders import Objection, Orders
from meshwatch.explore.steps import Answer, Call, Sequence, Step
from meshwatch.wire.errors import NoResponders, Silence

_FIRST_PAUSE, _PAUSE_GROWTH = 0.06, 2
_LAG_DECAY = 0.95
_QUICK_SECONDS = 0.25


@dataclass
class Played:
    """One step: its calls with their last answers, and the numbers of its messages."""

    exchanges: list[tuple[Call, Answer | None]]
    messages: range = range(0)


@dataclass
class Trial:
    played: list[Played] = field(default_factory=list)
    objection: Objection | None = None
    stale: float = 0
    """If the objection is to an old answer, the seconds for which it lasted."""
    silence: Silence | None = None

    @property
    def steps(self) -> Sequence:
        return tuple(tuple(call for call, _ in it.exchanges) for it in self.played)

    @property
    def rule(self) -> str | None:
        """The id of the rule that was broken, "" for a silence, and None if all went well."""
        if self.objection:
            return self.objection.disagreement.rule.id
        return "" if self.silence else None


class TrialRunner:
    def __init__(self, driver: Driver, model: Model) -> None:
        self._driver, self.model = driver, model
        self._ctx, self._roles = driver.ctx, driver.roles
        self._now = asyncio.get_running_loop().time
        self._written = self._lag = 0.0
        """When the last write was answered, and how long reads have lately taken to show one."""
        self.declined: defaultdict[str, list[str | None]] = defaultdict(list)
        """By operation, `Driver.declined` of each call so far."""

    async def play(self, steps: Sequence, *, quick: bool = False) -> Trial:
        """It ends at the first disagreement. Raises OutOfBudget and TooManyOrders.

        quick: wait only a little longer than the mesh has been seen to lag
        """
        patience = self._ctx.tap.patience
        patience = min(patience, _QUICK_SECONDS + 4 * self._lag) if quick else patience
        self._roles.begin(steps)
        await self._driver.reset()
        trial, orders, messages = Trial(), Orders(self.model), self._ctx.tap.messages
        for step in steps:
            first = len(messages)
            trial.played.append(played := Played([(call, None) for call in step]))
            try:
                await self._play_step(step, orders, trial, patience)
            except NoResponders:
                raise  # The service is away, whatever the sequence.
            except Silence as silence:
                trial.silence = silence
            played.messages = range(first, len(messages))
            if trial.rule is not None:
                break
        return trial

    async def _play_step(self, step: Step, orders: Orders, trial: Trial, patience: float) -> None:
        if only_reads := all(map(self.model.view, step)):
            # On a mesh that lags, asking too early would only spend calls.
            await self._ctx.pause_until(self._written + self._lag, "a write to show")
            self._lag *= _LAG_DECAY
        trial.objection = orders.judge(await self._ask(step, trial, orders))
        began, pause, waited = self._now(), _FIRST_PAUSE, 0.0
        if not only_reads:
            self._written = began
        while not trial.objection and (behind := orders.behind()):
            # By when the read was sent: its answer may have been slow, or held up by another's.
            if waited >= patience:
                trial.objection, trial.stale = behind[0], patience
                return
            waited = min(max(pause, self._now() - began), patience)
            await self._ctx.pause_until(began + waited, "a write to show")
            pause, lag = pause * _PAUSE_GROWTH, self._now() - self._written
            trial.objection = orders.judge(
                await self._ask(tuple(it.call for it in behind), trial, orders)
            )
            self._lag = self._lag if orders.behind() else min(lag, patience)

    async def _ask(self, step: Step, trial: Trial, orders: Orders) -> list[tuple[Call, Answer]]:
        async def ask(call: Call) -> tuple[Call, Answer]:
            try:
                answer = await self._driver.perform(replace(call, args=self._roles.fill(call.args)))
            except NotNow as silence:
                wrong = orders.latest.judge(call, silence.answer)
                silence.rule = wrong.rule if wrong else None
                raise
            self.declined[call.op].append(self._driver.declined(call, answer))
            answer = replace(answer, value=self._roles.unfill(answer.value))
            shown = trial.played[-1].exchanges
            shown[:] = [(it, answer if it is call else old) for it, old in shown]
            return call, answer

        # All must have ended before anything else is sent, the clean-up above all.
        ended = await asyncio.gather(*map(ask, step), return_exceptions=True)
        for error in (it for it in ended if isinstance(it, BaseException)):
            raise error
        return [it for it in ended if isinstance(it, tuple)]
