"""W3C trace context, as an envelope carries it (§13.1)."""

import os
import re
from typing import Any

from meshwatch.protocol.jsontext import Json, dig


def new_trace() -> Json:
    return {"trace_id": os.urandom(16).hex(), "span_id": os.urandom(8).hex()}


def child_of(parent: Any) -> Json:
    """The next span of `parent`'s trace. A malformed one is not copied."""
    if not is_valid(parent):
        return new_trace()
    kept = {name: parent[name] for name in ("trace_id", "tracestate") if name in parent}
    return new_trace() | kept | {"parent_span_id": parent["span_id"]}


def is_valid(trace: object) -> bool:
    parent = dig(trace, "parent_span_id")
    return (
        _is_id(dig(trace, "trace_id"), 32)
        and _is_id(dig(trace, "span_id"), 16)
        and (parent is None or _is_id(parent, 16))
        and isinstance(dig(trace, "tracestate"), str | None)
    )


def _is_id(value: object, digits: int) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(f"(?!0+$)[0-9a-f]{{{digits}}}", value))
