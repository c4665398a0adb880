"""How a fault is declared. Most modules here hold the faults of the service of the same name.
`losses`, `retention` and `in_flight` hold bad deploys, and `variants` what is lawful.

A fault skips a guard (`skips`), edits messages (`hears`, `answers`, `sends`), or subclasses the
service (as a class decorator, or with `sets` or `amends`). One fault may do several.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from inspect import isawaitable
from itertools import count
from typing import Any, Self, TypeVar

from meshwatch.lab.catalogue import DECLARED, Fault
from meshwatch.lab.stage import Lab
from meshwatch.lab.switchboard import LATE_SECONDS, Component, Skip
from meshwatch.protocol import envelope
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec.rule import Rule

RACE_SECONDS = 0.2
"""How long a fault holds up a write, so that another one overlaps it."""

T = TypeVar("T")
C = TypeVar("C", bound=type[Component])
Action = Callable[[Lab], Awaitable[object] | None]
BodyEdit = Callable[[Json, Json], Json | None]
"""Takes a body and the request, and returns the body to use instead."""
EnvelopeEdit = Callable[[Json, str], list[Json]]
"""Takes an envelope and the subject that it answers or is published on; returns what to send."""


class Declared(Fault):
    """A fault, with the methods that say what it does."""

    def skips(self, rule: Rule | None = None, *, case: str | None = None) -> Self:
        """Switch off the guards of `rule`, by default its own, or only those of one `case`.

        Under a late fault the guard first holds, and half a second later the message is handled
        again without it, and without an answer.
        """
        for id in [rule.id] if rule else self.rules:
            self.effects.skips.append(Skip(id, case, self.late))
        return self

    def hears(self, where: str, edit: BodyEdit) -> Self:
        """Edit the payload of verified requests on a subject, or the body sent to an HTTP path.
        Both take wildcards. The edit may raise a refusal."""
        self.effects.edits.append(("heard", where, edit))
        return self

    def answers(self, where: str, edit: BodyEdit) -> Self:
        """Edit the payload of successful answers, the data of events, or an HTTP path's JSON.
        The edit may raise a refusal, or on a subject return None for silence."""
        self.effects.edits.append(("answered", where, edit))
        return self

    def sends(self, subject: str, edit: EnvelopeEdit, *, sign: bool = True) -> Self:
        """Edit whole envelopes as they leave, refusals too. With `sign` they are signed again."""

        def apply(message: Json, on: str, key: KeyPair) -> list[Json]:
            return [envelope.sign(it, key) if sign else it for it in edit(message, on)]

        self.effects.edits.append(("sent", subject, apply))
        return self

    def __call__(self, subclass: C) -> C:
        """Mix a subclass into the running instances of its first base, while the fault is on.

        Its docstring is the description, unless one was given. Its `__init__` never runs, so it
        declares its attributes with `state`.
        """
        self.description = self.description or str(subclass.__doc__)
        base = subclass.__bases__[0]
        while base.__module__.startswith(__name__) and base.__name__.startswith("_"):
            base = base.__bases__[0]  # A private class that several faults share.
        self.effects.mixins[subclass] = base
        return subclass

    def sets(self, kind: type[Component], **constants: object) -> Self:
        """A subclass of `kind` that only overrides class attributes."""
        if unknown := [name for name in constants if not hasattr(kind, name)]:
            raise AttributeError(f"{kind.__name__} has no {', '.join(unknown)}")
        self.effects.mixins[type(kind.__name__, (kind,), constants)] = kind
        return self

    def amends(self, method: Callable[..., object], edit: Callable[..., object]) -> Self:
        """A subclass that only edits what a plain method returns. `edit` takes that result, and
        then the method's arguments."""
        owner, name = method.__qualname__.split(".")
        kind = method.__globals__[owner]

        def amended(component: Component, *arguments: object) -> object:
            return edit(getattr(super(subclass, component), name)(*arguments), *arguments)

        amended.__name__ = name
        subclass: Any = type(owner, (kind,), {name: amended})
        self.effects.mixins[subclass] = kind
        return self

    def when_switched(self, act: Action) -> Self:
        """Do something whenever it is switched on or off, such as reconfigure a broker."""
        self.effects.on_switch.append(act)
        return self

    def strikes(self, strike: Action) -> Self:
        """Do something when it is switched on, and at every restart while it is. As a decorator,
        it takes the description from the docstring."""
        self.description = self.description or str(strike.__doc__)
        self.effects.strikes.append(strike)
        return self


def fault(
    name: str,
    description: str = "",
    breaks: Sequence[str] = (),
    *,
    live: bool = True,
    drifts: Sequence[str] = (),
    shape: str = "full",
    per_node: bool = False,
    nodes: int = 1,
    rules: Sequence[Rule] = (),
    late: bool = False,
) -> Declared:
    """Declare a fault.

    breaks:   the checks that it must turn red
    live:     it can be switched while the lab runs
    drifts:   the checks that stay green while their wire snapshots change
    shape:    the shape of lab in which it shows
    per_node: it can be switched for one broker
    nodes:    the fewest brokers with which it shows
    rules:    the rules that those checks must find broken, and no others
    late:     its effect comes only after the sentinel that a check sends behind a forgery
    """
    if name in DECLARED:
        raise ValueError(f"the fault {name} is declared twice")
    ids = tuple(rule.id for rule in rules)
    declared = DECLARED[name] = Declared(
        name, description, tuple(breaks), live, tuple(drifts), shape, per_node, nodes, ids, late
    )
    return declared


def fault_for(
    rule: Rule, name: str, description: str = "", *breaks: str, late: bool = False
) -> Declared:
    """A fault that breaks just `rule`: in every check that is about it, or only in `breaks`."""
    return fault(name, description, breaks or rule.checks, rules=[rule], late=late)


def state(make: Callable[[], T]) -> cached_property[T]:
    """An attribute of a fault's subclass: made at first use, and dropped when the fault is mended.
    Faults of one service share an instance, so each needs its own name for it."""
    return cached_property(lambda _: make())


def one_in_twenty(edit: Callable[[Json], Json]) -> BodyEdit:
    answers = count(1)
    return lambda body, _: body if next(answers) % 20 else edit(body)


def each(kind: type, change: Callable[[Any], Any]) -> Callable[..., Any]:
    """An edit of every value of one type, at any depth."""

    def edit(value: Any, _request: object = None) -> Any:
        if isinstance(value, dict):
            value = {name: edit(it) for name, it in value.items()}
        elif isinstance(value, list):
            value = [*map(edit, value)]
        return change(value) if type(value) is kind else value

    return edit


def refusing(refusal: Callable[[], Exception]) -> BodyEdit:
    """An edit that refuses every request."""

    def refuse(_body: Json, _request: Json) -> Json:
        raise refusal()

    return refuse


def silence(_body: Json, _request: Json) -> None:
    """An edit that withholds every answer or event."""


def later(lab: Lab, act: Callable[[], object]) -> None:
    """Do something in the background, after the delay of a late fault."""

    async def wait_and_act() -> None:
        await asyncio.sleep(LATE_SECONDS)
        if isawaitable(acting := act()):
            await acting

    lab.spawn(wait_and_act())
