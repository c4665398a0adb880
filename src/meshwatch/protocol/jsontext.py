"""Reading and writing JSON so that every implementation sees the same value."""

import json
import math
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import rfc8785

Json = dict[str, Any]

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 128
_EXACT_INTEGERS = 2**53
_encoder = partial(
    json.JSONEncoder, separators=(",", ":"), ensure_ascii=False, check_circular=False
)
_COMPACT, _SORTED = _encoder(), _encoder(sort_keys=True)


class BadJson(ValueError):
    """Text that is not JSON, or JSON that has no single canonical form."""


def parse(data: bytes | str) -> Any:
    """Read JSON within the limits, refusing what two parsers would read differently."""
    if len(data) > MAX_BYTES:
        raise BadJson(f"larger than the limit of {MAX_BYTES} bytes")
    try:
        text = data.decode() if isinstance(data, bytes) else data
        if text.startswith("\ufeff"):
            raise BadJson("not JSON: it starts with a byte order mark")
        value = _STRICT.decode(text)
    except UnicodeDecodeError as error:
        raise BadJson(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise BadJson(f"not JSON: {error}") from None
    except RecursionError:
        raise BadJson(f"nested deeper than {MAX_DEPTH} levels") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        raise BadJson(f"nested deeper than {MAX_DEPTH} levels")
    return value


def parse_object(data: bytes | str) -> Json | None:
    """The JSON object in `data`, or None for anything else."""
    try:
        value = parse(data)
    except BadJson:
        return None
    return value if isinstance(value, dict) else None


def canonical(value: Any) -> bytes:
    """The RFC 8785 form, which is what signatures cover."""
    try:
        return _plain_canonical(value) or rfc8785.dumps(value)
    except (rfc8785.CanonicalizationError, UnicodeEncodeError) as error:
        if isinstance(error.__cause__ or error, UnicodeEncodeError):
            raise BadJson("holds a lone surrogate, which RFC 8785 forbids") from None
        raise BadJson(f"has no canonical form: {error}") from None


def encode(value: Any) -> bytes:
    """Compact JSON for the wire."""
    # A lone surrogate comes out as its \\uXXXX escape, which is how JSON spells it.
    return _COMPACT.encode(value).encode(errors="backslashreplace")


def dig(value: Any, *path: str) -> Any:
    """The member at `path`, or None wherever the shape differs."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def list_in(value: object) -> list[Any]:
    """`value` if it is a list, and else an empty one."""
    return value if isinstance(value, list) else []


def count_in(value: object) -> int | None:
    """`value` if it is a whole number from 0. In JSON 998.0 is one, and true is not."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if value >= 0 and value % 1 == 0 else None


def same_json(one: object, other: object) -> bool:
    """In JSON, unlike Python, true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[it], other[it]) for it in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def without(members: Json, *names: str) -> Json:
    return {name: value for name, value in members.items() if name not in names}


def _plain_canonical(value: Any) -> bytes | None:
    """Sorted JSON is the same form and far quicker, but for some numbers and member names."""
    with suppress(TypeError, ValueError, RecursionError):
        text = _SORTED.encode(value)
        if (_PLAIN if text.isascii() else _PLAIN_UNICODE).decode(text) == value:
            return text.encode()
    return None


def _exact_integer(digits: str) -> int:
    if abs(number := int(digits)) >= _EXACT_INTEGERS:
        raise ValueError(digits)
    return number


def _plain_fraction(digits: str) -> float:
    if "e" in digits or digits.endswith(".0"):
        raise ValueError(digits)
    return float(digits)


def _in_utf16_order(members: Json) -> Json:
    if list(members) != sorted(members, key=lambda it: it.encode("utf-16-be")):
        raise ValueError(members)
    return members


_decoder = partial(
    json.JSONDecoder, parse_int=_exact_integer, parse_float=_plain_fraction, parse_constant=int
)
_PLAIN, _PLAIN_UNICODE = _decoder(), _decoder(object_hook=_in_utf16_order)
"""They fail on whatever RFC 8785 would spell or order otherwise."""


def _number(digits: str) -> int | float:
    """Every JSON number is a double (§5.3). So 998.0 is the integer 998, and an integer too large
    for a double is signed as the nearest one."""
    number = float(digits)
    if math.isinf(number):
        raise BadJson("holds a number too large for a double")
    return int(number) if number.is_integer() and abs(number) < _EXACT_INTEGERS else number


def _not_a_number(word: str) -> NoReturn:
    raise BadJson(f"not JSON: {word} is not a number")


def _members(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise BadJson(f"repeats the key {name[:60]!r}")
    return members


_STRICT = json.JSONDecoder(
    parse_int=_number, parse_float=_number, parse_constant=_not_a_number, object_pairs_hook=_members
)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
