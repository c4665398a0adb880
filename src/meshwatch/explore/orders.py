"""Finding an order of events that explains every answer so far, as a linearizability checker does.

Writes that overlap may take effect in any order, so each order that still fits is kept. A read may
show an earlier state until its view has shown a later one, and never after that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, permutations
from typing import Any

from meshwatch.explore.model import Disagreement, Model, Sharded
from meshwatch.explore.steps import Answer, Call

MOST_WRITES_AT_ONCE = 3
# Past this many orders a sequence can no longer be judged quickly, and ends.
MOST_ORDERS = 200

Exchange = tuple[Call, Answer]


@dataclass(frozen=True)
class Objection:
    call: Call
    disagreement: Disagreement
    went_back: bool = False
    """The answer was right once, but its view has shown a later state since."""


class TooManyOrders(Exception):
    def __str__(self) -> str:
        return "room for the orders that overlapping calls may have taken"


@dataclass(frozen=True)
class _Order:
    states: tuple[Model, ...]
    """The first, and the one after each write."""
    shown: dict[str, int] = field(default_factory=dict)
    """The earliest state that each view may still show."""
    behind: tuple[Objection, ...] = ()
    """The reads whose last answer only lag explains."""


class Orders:
    def __init__(self, model: Model) -> None:
        self._view = model.view
        self._orders = [_Order((model,))]
        self._asked: list[Call] = []

    @property
    def latest(self) -> Model:
        """The present state, in one of the orders that fit."""
        return self._orders[0].states[-1]

    def judge(self, step: list[Exchange]) -> Objection | None:
        """Take the answers to calls that were sent together. Objects if no order explains them."""
        writes = [it for it in step if self._view(it[0]) is None]
        reads = [it for it in step if self._view(it[0]) is not None]
        tried = [
            self._read(written, reads, len(order.states) - 1)
            if isinstance(written, _Order)
            else written
            for order in self._orders
            for written in _after(order, writes)
        ]
        if not (fitting := [it for it in tried if isinstance(it, _Order)]):
            objections = [it for it in tried if isinstance(it, Objection)]
            # An order that got as far as the reads is the likelier one.
            return min(objections, key=lambda it: self._view(it.call) is None)
        if len(fitting) > MOST_ORDERS:
            raise TooManyOrders
        self._asked += [call for call, _ in reads]
        self._orders = sorted(fitting, key=lambda it: len(it.behind))
        return None

    def behind(self) -> list[Objection]:
        """The reads to ask again, unless some order has them all up to date."""
        found: list[Objection] = []
        for order in self._orders if self._orders[0].behind else ():
            found += [it for it in order.behind if all(it.call != old.call for old in found)]
        return found

    def _read(self, order: _Order, reads: list[Exchange], present: int) -> _Order | Objection:
        """`present` is the state in which the reads were sent."""
        states, shown = order.states, dict(order.shown)
        behind = [it for it in order.behind if all(it.call != call for call, _ in reads)]
        for call, answer in reads:
            view = str(self._view(call))
            if answer.leftover and view not in order.shown:
                late = states[-1].judge(call, answer)
                behind += [Objection(call, late)] if late else []
                continue
            earliest = order.shown.get(view, 0)
            first = _first_allowing(states, earliest, call, answer)
            if first is None or (
                first < present and _first_allowing(states, present, call, answer) is None
            ):
                wrong = states[-1].judge(call, answer)
                assert wrong is not None
                if first is None and not _is_mixture(states[earliest:], call, answer):
                    once = _first_allowing(states[:earliest], 0, call, answer) is not None
                    return Objection(call, wrong, once and call in self._asked)
                behind.append(Objection(call, wrong))
            shown[view] = max(shown.get(view, 0), first or 0)
        for call, answer in reads:
            states = tuple(it.after(call, answer) for it in states)
        return _Order(states, shown, tuple(behind))


def _after(order: _Order, writes: list[Exchange]) -> Iterator[_Order | Objection]:
    if len(writes) > MOST_WRITES_AT_ONCE:
        raise TooManyOrders
    for arranged in permutations(writes):
        states = order.states
        for call, answer in arranged:
            if wrong := states[-1].judge(call, answer):
                yield Objection(call, wrong)
                break
            states += (states[-1].after(call, answer),)
        else:
            yield replace(order, states=states)


def _first_allowing(
    states: tuple[Model, ...], start: int, call: Call, answer: Answer
) -> int | None:
    candidates = islice(enumerate(states), start, None)
    return next((index for index, it in candidates if it.judge(call, answer) is None), None)


def _is_mixture(states: tuple[Any, ...], call: Call, answer: Answer) -> bool:
    mixtures = states[-1].mixtures(states) if isinstance(states[-1], Sharded) else ()
    return any(it.judge(call, answer) is None for it in mixtures)
