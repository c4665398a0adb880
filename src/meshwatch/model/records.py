"""Dataclasses to and from JSON. What is read back may come from anyone, so it is checked."""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from meshwatch.protocol.jsontext import Json

T = TypeVar("T")
Reader = Callable[[Any], Any]

# No time, size or count of ours is larger, and a date beyond it cannot be written.
_LARGEST_NUMBER = 2e11


class BadRecord(ValueError):
    pass


def dump(record: Any) -> Json:
    """A dataclass's fields, and those of any that it holds."""
    return {name: _plain(getattr(record, name)) for name in _defaults(type(record))}  # type: ignore[arg-type]


def pack(value: Any) -> str:
    """JSON text for storing, without the fields that have their default."""
    return json.dumps(value, separators=(",", ":"), default=set_fields)


def load(kind: type[T], document: object) -> T:
    """Members that `kind` does not have are passed over, so that fields can be added."""
    if not isinstance(document, dict):
        raise BadRecord(f"a {kind.__name__} is not an object")
    values, readers = {}, _readers(kind)  # type: ignore[arg-type]
    for name, value in document.items():
        try:
            if name in readers:
                values[name] = readers[name](value)
        except (TypeError, ValueError):
            raise BadRecord(f"a {kind.__name__} has a bad `{name}`") from None
    try:
        return kind(**values)
    except TypeError:
        raise BadRecord(f"a {kind.__name__} is incomplete") from None


def _plain(value: Any) -> Any:
    if isinstance(value, tuple) and value and is_dataclass(value[0]):
        return [dump(item) for item in value]
    return dump(value) if is_dataclass(value) else value


def set_fields(record: Any) -> Json:
    """Those that differ from their default. Raises TypeError for all but a dataclass, so that a
    `Secret` is never written."""
    usual = _defaults(type(record))  # type: ignore[arg-type]
    return {name: value for name in usual if (value := getattr(record, name)) != usual[name]}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {
        it.name: it.default if it.default_factory is MISSING else it.default_factory()
        for it in fields(kind)
    }


@cache
def _readers(kind: type) -> dict[str, Reader]:
    hints = get_type_hints(kind)
    return {field.name: _reader(hints[field.name]) for field in fields(kind)}


def _reader(hint: Any) -> Reader:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        inner = _reader(arguments[0])
        return lambda value: None if value is None and NoneType in arguments else inner(value)
    if origin is tuple:
        inner = _reader(arguments[0])
        return lambda value: tuple(map(inner, _of_type((list, tuple), value)))
    if origin is dict:
        inner = _reader(arguments[1])
        return lambda value: {name: inner(item) for name, item in _of_type(dict, value).items()}
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if isinstance(hint, type) and is_dataclass(hint):
        return partial(load, hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return hint
    if hint in (int, float):
        return partial(_number, hint)
    return partial(_of_type, hint if hint in (str, bool) else ())


def _of_type(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError
    return value


def _number(kind: type, value: Any) -> Any:
    if not abs(_of_type((int, kind), value)) < _LARGEST_NUMBER:
        raise ValueError
    return kind(value)
