"""The states of a task on wires 0.2 and 0.3 (§7.2, §7.3), and the end of that wire's window."""

from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig

_STOPS = ("canceled", "exhausted")
NEXT_STATES = {
    "submitted": ("working", "rejected", *_STOPS),
    "working": ("input_required", "auth_required", "completed", "failed", *_STOPS),
    "input_required": ("working", *_STOPS),
    "auth_required": ("working", *_STOPS),
}
"""A state that is not a key here is final."""
STATES = (*NEXT_STATES, "completed", "failed", "rejected", *_STOPS)
MAX_HISTORY = 50
_WINDOW_ENDED = "wire_0_3_0_refused"


def window_refusal() -> ProtocolError:
    details = {"reason": _WINDOW_ENDED, "setting": "MESH_WIRE_0_3_0"}
    return ProtocolError("INVALID_VERSION", "0.3.0 is no longer served", details=details)


def ends_the_window(answer: Json) -> bool:
    """Whether this answer to a task read says that the operator has retired 0.3.0 tasks."""
    return bool(dig(answer, "error", "details", "reason") == _WINDOW_ENDED)
