"""Events, orders, questions and answers as lines of JSON.

A dataclass is an object with its class's name under "@", and without the fields that have their
default. Reading follows the type hints, so it builds only the types that they name. Unlike
`model.records` it passes any number, since one odd value from a mesh must not end a watch.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from meshwatch.engine.questions import Question
from meshwatch.model.records import set_fields
from meshwatch.model.timeline import Run
from meshwatch.protocol.dialect import Dialect, dialect_of

Reader = Callable[[Any], Any]
TAG = "@"


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_plain).encode() + b"\n"


def answer_reader(question: Question[Any]) -> Reader:
    (base,) = vars(type(question))["__orig_bases__"]
    return reader(get_args(base)[0])


@cache
def reader(hint: Any) -> Reader:
    """The function that turns parsed JSON back into a value of this type."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union):
        kinds = [it for it in arguments if it is not NoneType]
        inner = reader(kinds[0]) if len(kinds) == 1 else _one_of(kinds)
        return lambda value: None if value is None else inner(value)
    if origin is tuple and arguments[-1] is ...:
        item = reader(arguments[0])
        return tuple if item is _as_it_is else lambda value: tuple(map(item, value))
    if origin is dict:
        item = _as_it_is if arguments[1] is Any else reader(arguments[1])
        return lambda value: {name: item(it) for name, it in value.items()}
    if isinstance(hint, TypeVar):  # That of a stored fact.
        return reader(hint.__bound__)
    if hint in (str, int, float, bool) or origin is Literal:
        return _as_it_is
    if hint is Dialect:
        return dialect_of
    if is_dataclass(origin or hint):
        return _record_reader(origin or hint)
    if issubclass(hint, tuple) and hasattr(hint, "_fields"):
        items = [reader(it) for it in get_type_hints(hint).values()]
        return lambda value: hint(*(read(it) for read, it in zip(items, value, strict=True)))
    if issubclass(hint, Enum | Path):
        return cast(Reader, hint)
    raise TypeError(f"{hint} is not plain data")


def _as_it_is(value: object) -> object:
    return value


def _one_of(kinds: Iterable[type]) -> Reader:
    readers = {kind.__name__: reader(kind) for kind in kinds}
    return lambda value: readers[value[TAG]](value)


def _record_reader(kind: Any) -> Reader:
    hints = get_type_hints(kind, localns={"Run": Run})  # `Verdict` names it only for mypy.
    readers = {it.name: reader(hints[it.name]) for it in fields(kind)}
    return lambda value: kind(
        **{name: readers[name](it) for name, it in value.items() if name in readers}
    )


def _plain(value: Any) -> object:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Dialect):
        return value.name
    return {TAG: type(value).__name__, **set_fields(value)}
