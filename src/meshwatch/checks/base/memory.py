"""What was once seen stays seen: finds an answer that goes back on an earlier one.

A read may lag behind our writes, so an old value is no fault in itself. The fault is a return to a
value that the same question has moved past, with no write of ours left to explain it.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from math import inf

from meshwatch.checks.base import sightings
from meshwatch.checks.base.sightings import Sighting, Write
from meshwatch.protocol.jsontext import Json, same_json


@dataclass(frozen=True)
class Reversal:
    thing: str
    name: str
    was: object
    now: object
    earlier: Json
    """The answer that it goes back on."""


@dataclass(eq=False)
class _Sent:
    write: Write
    at: int
    link: str | None
    """For one that draws no answer: it is handled before what follows it on this link."""
    answered: float = inf

    def gives(self, name: str, value: object) -> bool:
        states = self.write.whole or name in self.write.details
        return states and same_json(self.write.details.get(name), value)

    def precedes(self, other: "_Sent") -> bool:
        in_line = self.link is not None and self.link == other.link
        return in_line or self.at == other.at or self.answered < other.at


@dataclass
class _Detail:
    value: object = None
    past: list[object] = field(default_factory=list)
    spent: set[_Sent] = field(default_factory=set)
    """The writes that have shown, or that one which has shown came after."""

    def goes_back(self, name: str, value: object, writes: list[_Sent]) -> bool:
        """Take the next value."""
        if same_json(value, self.value):
            return False
        waiting = [it for it in writes if it not in self.spent]
        cause = next((it for it in waiting if it.gives(name, value)), None)
        back = cause is None and any(same_json(value, it) for it in self.past)
        passed = (
            [it for it in waiting[: waiting.index(cause)] if it.precedes(cause)] if cause else []
        )
        self.spent.update(passed, filter(None, [cause]))
        self.past += [
            self.value,
            *(it.write.details[name] for it in passed if name in it.write.details),
        ]
        self.value = value
        return back


@dataclass
class _View:
    """One thing, as the answers to one question have shown it."""

    details: dict[str, _Detail] = field(default_factory=lambda: defaultdict(_Detail))
    answer: Json = field(default_factory=dict)
    at: int = -1


class Memory:
    """It judges only things that this run has written. Each broker's answers are compared among
    themselves, since a broker may be served by a replica that is behind another's."""

    def __init__(self) -> None:
        self.compared = False
        self._clock = count()
        self._writes: dict[str, list[_Sent]] = defaultdict(list)
        self._views: dict[str, dict[object, _View]] = defaultdict(lambda: defaultdict(_View))
        self._asked: dict[str, tuple[int, list[_Sent]]] = {}
        """By reply subject: when, and what it wrote."""

    def forget(self) -> None:
        """Something that we cannot follow may have changed what is stored."""
        self._writes.clear()
        self._views.clear()

    def sent(self, link: str, subject: str, message: Json, reply: str | None) -> None:
        now = next(self._clock)
        written = sightings.writes(subject, message, self._writes.keys())
        ours = [_Sent(it, now, None if reply else link) for it in written]
        for it in ours:
            earlier = self._writes[thing := it.write.thing]
            if it.write.reopens:
                self._views.pop(thing, None)
                earlier = [old for old in earlier if not old.precedes(it)]
            self._writes[thing] = [*earlier, it]
        if reply:
            self._asked[reply] = now, ours

    def answered(
        self, broker: str, subject: str, request: Json, reply: str, answer: Json
    ) -> list[Reversal]:
        asked, written = self._asked.pop(reply, (-1, []))
        for it in written:
            it.answered = next(self._clock)
        seen = sightings.sightings(subject, request, answer)
        ours = (it for it in seen if it.thing in self._writes)
        return [found for it in ours for found in self._compare(broker, it, asked, answer)]

    def _compare(self, broker: str, seen: Sighting, asked: int, answer: Json) -> list[Reversal]:
        view, found = self._views[seen.thing][broker, seen.question], []
        if asked < view.at:
            return []  # The two reads overlapped, so either may have been first.
        self.compared |= bool(view.answer)
        for name in dict.fromkeys([*view.details, *seen.details]):
            was, now = view.details[name].value, seen.details.get(name)
            if view.details[name].goes_back(name, now, self._writes[seen.thing]):
                found.append(Reversal(seen.thing, name, was, now, view.answer))
        view.answer, view.at = answer, next(self._clock)
        return found
