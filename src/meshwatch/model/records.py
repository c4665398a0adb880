"""Dataclasses to and from JSON. What is read back may come from anyone, so it is checked."""

from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from meshwatch.protocol.jsontext import Json

T = TypeVar("T")

# No time, size or count of ours is larger, and a date beyond it cannot be written.
_LARGEST_NUMBER = 2e11


class BadRecord(ValueError):
    pass


def dump(record: Any) -> Json:
    """A flat dataclass's fields."""
    return {name: getattr(record, name) for name in _hints(type(record))}  # type: ignore[arg-type]


def load(kind: type[T], document: object) -> T:
    """Members that `kind` does not have are passed over, so that fields can be added."""
    if not isinstance(document, dict):
        raise BadRecord(f"a {kind.__name__} is not an object")
    values = {}
    for name, hint in _hints(kind).items():  # type: ignore[arg-type]
        try:
            if name in document:
                values[name] = _convert(hint, document[name])
        except (TypeError, ValueError):
            raise BadRecord(f"a {kind.__name__} has a bad `{name}`") from None
    try:
        return kind(**values)
    except TypeError:
        raise BadRecord(f"a {kind.__name__} is incomplete") from None


@cache
def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _convert(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return None if value is None and NoneType in arguments else _convert(arguments[0], value)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_convert(arguments[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {name: _convert(arguments[1], item) for name, item in value.items()}
    if origin is Literal and value in arguments:
        return value
    if origin is None and isinstance(hint, type):
        if is_dataclass(hint):
            return load(hint, value)
        if issubclass(hint, Enum):
            return hint(value)
        if hint in (int, float) and isinstance(value, int | hint) and abs(value) < _LARGEST_NUMBER:
            return hint(value)
        if hint in (str, bool) and isinstance(value, hint):
            return value
    raise TypeError
