"""Applies the faults that are switched on to services that know nothing of them.

A fault can skip a guard, edit a message, or mix a subclass into a running component.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from inspect import ismethod
from typing import Any, Literal, TypeVar, cast
from weakref import WeakSet

from meshwatch.protocol import subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.spec.rule import Rule

LATE_SECONDS = 0.5

F = TypeVar("F", bound=Callable[..., Any])
Point = Literal["heard", "answered", "sent"]
"""A request's payload, an answer's payload or an event's data, or a whole outgoing envelope."""


@dataclass(frozen=True)
class Skip:
    rule: str
    case: str | None
    late: bool


@dataclass
class Effects:
    """What one fault does."""

    skips: list[Skip] = field(default_factory=list)
    edits: list[tuple[Point, str, Callable[..., Any]]] = field(default_factory=list)
    mixins: dict[type, type] = field(default_factory=dict)
    """Each subclass, with the class whose instances it changes."""
    on_switch: list[Callable[[Any], object]] = field(default_factory=list)
    strikes: list[Callable[[Any], object]] = field(default_factory=list)


@dataclass
class _Handling:
    """The handling of one message, which a late fault repeats with its guard skipped."""

    repeating: bool = False
    repeat: bool = False


_handling: ContextVar[_Handling | None] = ContextVar("handling", default=None)


class Switchboard:
    def __init__(self) -> None:
        self._on: list[Effects] = []
        self._components: WeakSet[Component] = WeakSet()

    def set(self, effects: Iterable[Effects]) -> list["Component"]:
        """Put just these in force, and return the components whose class has changed."""
        self._on = list(effects)
        return [it for it in list(self._components) if self.mix_in(it)]

    def mix_in(self, component: "Component") -> bool:
        """Give it the subclasses of the faults that are on. False if it has them already."""
        self._components.add(component)
        old = type(component)
        correct = vars(old).get("_correct", old)
        mixins = (it for on in self._on for it, of in on.mixins.items() if issubclass(correct, of))
        component.__class__ = new = _mixed(correct, tuple(dict.fromkeys(mixins)))
        for mended in set(old.__mro__) - set(new.__mro__):
            for name, member in vars(mended).items():
                if isinstance(member, cached_property):
                    vars(component).pop(name, None)
        return new is not old

    def skips(self, rule: Rule, case: str) -> bool:
        """Whether to let through a message that has failed this guard."""
        named = (it for on in self._on for it in on.skips if it.rule == rule.id)
        skips = [it for it in named if it.case in (None, case)]
        if any(not it.late for it in skips):
            return True
        if skips and (handling := _handling.get()):
            handling.repeat = True
            return handling.repeating
        return False

    def edits(self, point: Point, where: str) -> list[Callable[..., Any]]:
        """`where` is a subject, or the path of an HTTP route."""
        edits = (edit for on in self._on for edit in on.edits)
        return [edit for at, pattern, edit in edits if at == point and _covers(pattern, where)]

    def edited(self, point: Point, where: str, body: Any, request: object) -> Any:
        for edit in self.edits(point, where):
            body = edit(body, request) if isinstance(body, dict) else body
        return body

    async def handle(
        self, first: Callable[[], Awaitable[None]], again: Callable[[], Awaitable[None]]
    ) -> None:
        """Run `first`, which drops its message by raising ProtocolError. If the message failed a
        guard that a late fault skips, run `again` a while later."""
        _handling.set(handling := _Handling())
        with suppress(ProtocolError):
            await first()
        if handling.repeat:
            await asyncio.sleep(LATE_SECONDS)
            handling.repeating = True
            await again()


class Component:
    """Anything in the lab that has guards, or that a fault can subclass."""

    def __init__(self, switchboard: Switchboard) -> None:
        self.switchboard = switchboard
        switchboard.mix_in(self)

    def passes(self, rule: Rule, holds: object, case: str = "") -> bool:
        """A guard that keeps `rule`. `case` tells apart several guards of one rule."""
        return bool(holds) or self.switchboard.skips(rule, case)

    def require(
        self, rule: Rule, holds: object, refusal: str | Exception, message: str = "", case: str = ""
    ) -> None:
        """A guard that refuses, with one of the protocol's error codes or with any exception."""
        if not self.passes(rule, holds, case):
            raise ProtocolError(refusal, message) if isinstance(refusal, str) else refusal

    async def refresh(self) -> None:
        """Its code has changed. Bring what it keeps elsewhere, such as a stream, up to date."""


def current(callback: F) -> F:
    """A method as its object has it now, since a fault may have overridden it after binding."""
    if ismethod(callback) and isinstance(callback.__self__, Component):
        return cast(F, getattr(callback.__self__, callback.__name__, callback))
    return callback


@cache
def _mixed(correct: type, mixins: tuple[type, ...]) -> type:
    if not mixins:
        return correct
    deepest_first = sorted(mixins, key=lambda it: -len(it.__mro__))
    return type(correct.__name__, (*deepest_first, correct), {"_correct": correct})


def _covers(pattern: str, where: str) -> bool:
    if where.startswith("/"):
        return fnmatchcase(where, pattern)
    return subjects.covers(pattern, where)
