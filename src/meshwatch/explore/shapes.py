"""The lawful range of a field, declared once.

From that come its boundaries for the fixed part, a strategy for the generated part, and the test
that keeps a shrunk value lawful.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from hypothesis import strategies as st

from meshwatch.protocol.jsontext import Json, same_json

LARGEST = 2**53 - 1
"""The largest whole number that JSON carries exactly."""
_PUNCTUATED = " MiXed  \"q\" 'r' \\n <i>&amp; %20+$1 {0},;|/*.? "
# Decomposed and composed, a ligature, letters whose case is odd, beyond 16 bits, and right to left.
_UNICODE = "e\u0301\u00e9\ufb01\u0130\u00df\u00a0\U0001f469\u200d\U0001f52c\u05d0\u4e2d\uff21"
_CONTROLS = "\ufeffa\r\nb\tc\x00d\x1f\x7f\u2028\ufffd\n"
_LOOKALIKES = ("007", "2026-01-02T03:04:05.6789+02:00", "null", "1e3", "true", '{"a": [1]}')
_NUMBERS = (0, 1, LARGEST, 2**31, 2**32 + 1, 2**24 + 1, 65_536, 256, -1, -LARGEST)
_FRACTIONS = (0.1, -2.5, 1 / 3, 1e21, 1e-7, 5e-324, 1.7976931348623157e308)


class Shape(ABC):
    @abstractmethod
    def edges(self) -> list[Any]:
        """Its boundary values."""

    @abstractmethod
    def plain(self, number: int) -> Any:
        """An ordinary value, another for each number where the range allows."""

    @abstractmethod
    def holds(self, value: Any) -> bool: ...

    @abstractmethod
    def _within(self) -> st.SearchStrategy[Any]: ...

    @cached_property
    def strategy(self) -> st.SearchStrategy[Any]:
        return st.sampled_from(self.edges()) | self._within()


@dataclass(frozen=True)
class Text(Shape):
    """`most` counts UTF-16 units, as the server does. With `least`, it is never blank."""

    least: int = 0
    most: int = 300
    controls: bool = True

    def edges(self) -> list[Any]:
        counted = _counting(self.most - 1) + "."
        wide = "x" + "\u00e9\u4e2d\U0001f600" * ((self.most - 1) // 4)
        odd = _CONTROLS if self.controls else _LOOKALIKES[2]
        found = ("x" * self.least, _PUNCTUATED, _UNICODE, counted, wide, odd, *_LOOKALIKES[:2])
        return [it for it in found if self.holds(it)]

    def plain(self, number: int) -> Any:
        return f"mw{number}"

    def holds(self, value: Any) -> bool:
        return (
            isinstance(value, str)
            and len(value.strip().strip("\ufeff").strip()) >= self.least
            and len(value.encode("utf-16-le", "replace")) <= 2 * self.most
        )

    def _within(self) -> st.SearchStrategy[Any]:
        # Not `st.text`, which spends a third of a second on a table of Unicode, and stores it.
        points = st.integers(0x20, 0x7E) | st.integers(0xA0, 0xD7FF) | st.integers(0x10000, 0x1FFFD)
        known = (*_PUNCTUATED, *_UNICODE, *_LOOKALIKES, *_CONTROLS * self.controls)
        short = st.lists(points.map(chr) | st.sampled_from(known), max_size=8).map("".join)
        long = st.builds(
            lambda it, size: (it * size)[:size], short, st.integers(self.least, self.most)
        )
        return (short | long).map(lambda it: it if self.holds(it) else self.plain(len(it)))


@dataclass(frozen=True)
class Whole(Shape):
    least: int = 0
    most: int = LARGEST

    def edges(self) -> list[Any]:
        return [it for it in dict.fromkeys((self.least, self.most, *_NUMBERS)) if self.holds(it)]

    def plain(self, number: int) -> Any:
        return min(max(self.least, 1) + number, self.most)

    def holds(self, value: Any) -> bool:
        return type(value) is int and self.least <= value <= self.most

    def _within(self) -> st.SearchStrategy[Any]:
        return st.integers(self.least, self.most)


class OneOf(Shape):
    def __init__(self, *values: Any) -> None:
        self._values = values

    def edges(self) -> list[Any]:
        return list(self._values)

    def plain(self, number: int) -> Any:
        return self._values[number % len(self._values)]

    def holds(self, value: Any) -> bool:
        return any(same_json(value, it) for it in self._values)

    def _within(self) -> st.SearchStrategy[Any]:
        return st.nothing()


class Either(Shape):
    def __init__(self, *shapes: Shape) -> None:
        self._shapes = shapes

    def edges(self) -> list[Any]:
        return [it for shape in self._shapes for it in shape.edges()]

    def plain(self, number: int) -> Any:
        return self._shapes[0].plain(number)

    def holds(self, value: Any) -> bool:
        return any(it.holds(value) for it in self._shapes)

    def _within(self) -> st.SearchStrategy[Any]:
        return st.one_of([it.strategy for it in self._shapes])


@dataclass(frozen=True)
class Many(Shape):
    """`unique` names a member that no two items share, or is True if no two are equal."""

    item: Shape
    most: int
    least: int = 0
    unique: str | bool = False

    def edges(self) -> list[Any]:
        plain = [self.item.plain(it) for it in range(self.most)]
        # The longest is in no order that sorting would keep.
        found = (plain[: self.least], self.item.edges(), plain[::-1], [*plain[:2], plain[0]])
        return [self._fitted(it) for it in found]

    def plain(self, number: int) -> Any:
        return [self.item.plain(number + it) for it in range(max(self.least, 1))]

    def holds(self, value: Any) -> bool:
        return (
            isinstance(value, list)
            and all(map(self.item.holds, value))
            and self.least <= len(value) == len(self._fitted(value))
        )

    def _within(self) -> st.SearchStrategy[Any]:
        few = st.lists(self.item.strategy, min_size=self.least, max_size=max(self.least, 3))
        padding = st.just(0) | st.integers(0, self.most)
        return st.builds(
            lambda some, size: self._fitted([*map(self.item.plain, range(size)), *some]),
            few,
            padding,
        )

    def _fitted(self, items: list[Any]) -> list[Any]:
        if name := self.unique:
            items = [*{repr(it if name is True else it[name]): it for it in items}.values()]
        return items[-self.most :]


@dataclass(frozen=True)
class Record(Shape):
    required: dict[str, Shape]
    optional: dict[str, Shape] = field(default_factory=dict)

    def edges(self) -> list[Any]:
        """Each has a boundary of every member, and the last has only what is required."""
        members = {name: it.edges() for name, it in (self.required | self.optional).items()}
        return [
            *(
                {name: it[index % len(it)] for name, it in members.items()}
                for index in range(max(map(len, members.values()), default=0))
            ),
            self.plain(0),
        ]

    def plain(self, number: int) -> Json:
        return {name: it.plain(number) for name, it in self.required.items()}

    def holds(self, value: Any) -> bool:
        members = self.required | self.optional
        return (
            isinstance(value, dict)
            and self.required.keys() <= value.keys() <= members.keys()
            and all(members[name].holds(it) for name, it in value.items())
        )

    def _within(self) -> st.SearchStrategy[Any]:
        names = st.lists(st.sampled_from([*self.optional] or [""]), max_size=5)

        @st.composite
        def records(draw: st.DrawFn) -> Json:
            some = {name: self.optional[name] for name in draw(names)} if self.optional else {}
            return {name: draw(it.strategy) for name, it in (self.required | some).items()}

        return records()


class AnyObject(Shape):
    """A JSON object whose content is the sender's own business."""

    def edges(self) -> list[Any]:
        deep: Any = {"end": [[1]]}
        for _ in range(20):
            deep = {"in": deep}
        spellings = ("camelCase", "snake_case", "kebab-case", "UPPER_CASE", "two words")
        names = ("", "a.b", "$ref", "_x", "A", "a", "10", "9", *spellings, "id", _UNICODE)
        return [
            {},
            {"null": None, "no": False, "zero": 0, "text": "", "list": [], "object": {}},
            {"whole": list(_NUMBERS), "mixed": [None, [], 1, "1"]},
            {name: index for index, name in enumerate(names)},
            {"deep": deep, "text": [*Text(most=40).edges(), *_LOOKALIKES]},
            {f"m{it}": it for it in range(130, 0, -1)},
            {"fractions": list(_FRACTIONS)},
        ]

    def plain(self, number: int) -> Any:
        return {"n": number}

    def holds(self, value: Any) -> bool:
        return isinstance(value, dict)

    def _within(self) -> st.SearchStrategy[Any]:
        # A double that is whole and past 53 bits has no exact form as an integer.
        fractions = st.floats(-LARGEST, LARGEST).map(lambda it: int(it) if it % 1 == 0 else it)
        values: st.SearchStrategy[Any] = st.one_of(
            st.sampled_from([None, True, False, *_FRACTIONS]),
            Whole(-LARGEST).strategy,
            fractions,
            Text().strategy,
        )
        for _ in range(2):
            objects = st.dictionaries(Text(most=40).strategy, values, max_size=3)
            values = values | st.lists(values, max_size=3) | objects
        return objects


@cache
def _counting(length: int) -> str:
    """The numbers from 0 with spaces between, so that any cut or gap shows."""
    return " ".join(map(str, range(length // 2 + 1)))[:length]


FLAG = OneOf(False, True)
