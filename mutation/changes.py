"""The single changes that can be made to a JSON answer."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.keys import KeyPair, is_public_key

Path = tuple[str, ...]
EACH = "*"
"""In a path: every entry of a list, or every member that is named by an id."""
_DEEPEST = 5
_DAY = 86400
_ID = re.compile(r"[UAON][A-Z2-7]{55}|[0-9a-f-]{24,}|mw[0-9a-f]{16}")
_DROPPED = object()


def without_ids(text: str) -> str:
    return _ID.sub(EACH, text)


def _another_type(value: Any) -> Any:
    if isinstance(value, str):
        return 7
    return "text" if isinstance(value, dict | list | None) else str(value).lower()


def _another_value(value: Any) -> Any:
    """A wrong value that is as well formed as the right one."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value - _DAY * 1000 if value > 1e12 else value + (_DAY if value > 1e9 else 1)
    if not isinstance(value, str):
        return value
    if is_public_key(value):
        return KeyPair.generate().public
    if moment := parse_instant(value):
        return instant(moment - 400 * _DAY)
    return ("b" if value[:1] == "a" else "a") + value[1:]


def _another_entry(entries: Any) -> Any:
    """Adds a stranger that looks like the first."""
    if not (isinstance(entries, list) and entries):
        return entries
    first = entries[0]
    if isinstance(first, dict):
        ids = {k: _another_value(v) for k, v in first.items() if _ID.fullmatch(str(v))}
        return [*entries, first | ids]
    return [*entries, _another_value(first)]


CHANGES: dict[str, Callable[[Any], Any]] = {
    "drop": lambda value: _DROPPED,
    "retype": _another_type,
    "alter": _another_value,
    "add to": _another_entry,
    "remove from": lambda value: value[:-1] if isinstance(value, list) else value,
}


def possible(value: Any, path: Path = ()) -> Iterator[tuple[str, Path]]:
    """Each change, with where it would make a difference in `value`."""
    for name, change in CHANGES.items() if path else ():
        if not (name == "drop" and path[-1] == EACH) and change(value) != value:
            yield name, path
    if len(path) < _DEEPEST:
        for key in _keys(value):
            yield from possible(value[key], (*path, _step(key)))


def changed(document: Any, change: str, path: Path) -> Any:
    document = copy.copy(document)
    for key in _keys(document):
        if _step(key) != path[0]:
            continue
        inner = document[key]
        document[key] = changed(inner, change, path[1:]) if path[1:] else CHANGES[change](inner)
        if document[key] is _DROPPED:
            del document[key]
    return document


def _keys(value: Any) -> list[Any]:
    if isinstance(value, list):
        return list(range(len(value)))
    return list(value) if isinstance(value, dict) else []


def _step(key: str | int) -> str:
    return EACH if isinstance(key, int) or _ID.search(key) else key
