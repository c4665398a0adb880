"""The shape of a mesh's answers: which fields they have, and of what type, whatever the values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from meshwatch.model.exchanges import exchanges
from meshwatch.model.result import Message
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.snapshots.normalise import mask_text
from meshwatch.snapshots.traffic import caused

Shape = dict[str, tuple[str, ...]]
"""The types seen at each path, such as `payload.agents[].id`. The answer itself is at ""."""

_TYPES = {dict: "object", list: "list", str: "string", bool: "boolean", type(None): "null"}
_DEEPEST, _MOST_PATHS, _LONGEST_NAME = 8, 500, 60
# Their members are named by whoever uses the mesh.
_FREE_FORM = ("meta", "metadata")


def shapes_of(messages: Iterable[Message]) -> dict[str, Shape]:
    """By request, with refusals apart. What others keep on the mesh is no part of its shape."""
    traffic, shapes = caused(list(messages)), dict[str, dict[str, set[str]]]()
    for _, request, _, answer in exchanges(traffic.messages):
        if (body := parse_object(answer.body)) is None:
            continue
        refused = dig(body, "error") is not None or (answer.status or 0) >= 400
        shape = shapes.setdefault(request + " (refused)" * refused, {})
        for path, kind in _fields(body, "", traffic.mentioned, _DEEPEST):
            if path in shape or len(shape) < _MOST_PATHS:
                shape.setdefault(path, set()).add(kind)
    return {
        request: {path: tuple(sorted(kinds)) for path, kinds in shape.items()}
        for request, shape in shapes.items()
    }


def shape_differences(first: Shape, second: Shape) -> Iterator[tuple[str, str, str]]:
    """Each path at which they differ, with what each has there. An empty list shows nothing of its
    items, and a null nothing of its type."""
    for path in sorted(first.keys() | second.keys()):
        ours, theirs = first.get(path, ()), second.get(path, ())
        if ours and theirs:
            kinds = {*ours} - {"null"}, {*theirs} - {"null"}
            differs = all(kinds) and kinds[0] != kinds[1]
        else:
            holder = (second if ours else first).get(path.rpartition(".")[0], ())
            differs = "object" in holder and not path.endswith(("[]", ">"))
        if differs:
            yield path, " or ".join(ours) or "absent", " or ".join(theirs) or "absent"


def _fields(
    value: Any, path: str, ours: Mapping[str, int], depth: int
) -> Iterator[tuple[str, str]]:
    yield path, _TYPES.get(type(value), "number")
    if not depth or path.rpartition(".")[2] in _FREE_FORM:
        return
    if isinstance(value, dict):
        for name, member in value.items():
            name = mask_text(name)[:_LONGEST_NAME].replace(".", "·")
            yield from _fields(member, f"{path}.{name}" if path else name, ours, depth - 1)
    elif isinstance(value, list):
        for item in value:
            if not _is_a_strangers(item, ours):
                yield from _fields(item, f"{path}[]", ours, depth - 1)


def _is_a_strangers(item: object, ours: Mapping[str, int]) -> bool:
    """Whether it is the entry of an agent or a node that the check did not name."""
    names = (dig(item, it) for it in ("id", "node_id", "agent_id"))
    keys = [it for it in names if isinstance(it, str) and mask_text(it) == "<key>"]
    return bool(keys) and not any(key in ours for key in keys)
