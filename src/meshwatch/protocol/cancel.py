"""Cancelling a task: the reasons, the two payloads and forwarding to a delegate (§10.8)."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from meshwatch.protocol import frames
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_3, Dialect
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without

OFFERING = "task.cancel"
FIRST_REASONS = (
    "user_requested",
    "superseded",
    "deadline_exceeded",
    "budget_exhausted",
    "upstream_cancelled",
    "policy",
)
REASONS = (*FIRST_REASONS, "needs_not_furnished", "dependency_failed")
"""The closed list. Wire 0.3 added the last two."""
LIVE_STATES = ("submitted", "working", "input_required", "auth_required")
TERMINAL_STATES = ("completed", "failed", "canceled", "rejected")
NEED_KINDS = ("resource", "file", "credential", "text")
_UNMET_NEED = f"(?s)(?:{'|'.join(NEED_KINDS)}):.+"


@dataclass(frozen=True)
class Cancel:
    reason: str
    note: str | None = None
    unmet_need: str | None = None
    dependency: str | None = None

    @classmethod
    def read(cls, given: Any) -> "Cancel":
        """From a cancel request's input or a canceled update's payload. Raises ProtocolError."""
        reason = dig(given, "reason")
        if reason not in REASONS:
            raise _invalid("`reason` is missing or not one of the protocol's")
        extras = {it: given[it] for it in ("note", "unmet_need", "dependency") if it in given}
        for name, value in extras.items():
            if not isinstance(value, str):
                raise _invalid(f"`{name}` is not text")
        if reason == "needs_not_furnished":
            if not re.fullmatch(_UNMET_NEED, extras.get("unmet_need", "")):
                raise _invalid("`unmet_need` is missing or not of the form kind:value")
        elif "unmet_need" in extras:
            raise _invalid("`unmet_need` goes only with needs_not_furnished")
        if "dependency" in extras and reason != "dependency_failed":
            raise _invalid("`dependency` goes only with dependency_failed")
        return cls(reason, **extras)

    def members(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def request_payload(self, task_id: str, dialect: Dialect = V0_3) -> Json:
        return {dialect.offering: OFFERING, "input": {"task_id": task_id, **self.members()}}

    def update_payload(self) -> Json:
        return {"status": "canceled", **self.members()}

    def forwarded(self) -> "Cancel":
        """What a performer sends on to each delegate that is still working."""
        note = f"{self.reason}: {self.note}" if self.note else self.reason
        return Cancel("upstream_cancelled", note)


def respelled(given: Any) -> Json:
    """An object of the cancel or failure extension (a2a 12.6, 12.7), as wire 0.3 spells it."""
    members = given if isinstance(given, dict) else {"reason": None}
    named = without(members, "unmet_need")  # Not 0.4's word.
    return {name.replace("unmetNeed", "unmet_need"): it for name, it in named.items()}


def asked_in(request: Json) -> Any:
    """The reason that an agent records for a `CancelTask` (a2a 12.6). Raises ProtocolError."""
    given = frames.member(request, "params", "metadata", objects.CANCEL)
    if given is None and objects.CANCEL not in frames.activated(request):
        return {"reason": "user_requested"}
    try:
        Cancel.read(respelled(given))
    except ProtocolError as problem:
        why = problem.error["message"]
        raise frames.error("InvalidParamsError", why, reasons=list(REASONS)) from None
    return given


def stated_in(task: Json) -> Json:
    """Why an A2A task was canceled or failed, as far as it says."""
    if objects.state_of(task) == objects.CANCELED:
        return respelled(dig(task, "metadata", objects.CANCEL) or {"reason": REASONS[0]})
    return respelled(dig(task, "metadata", objects.FAILURE) or {})


def _invalid(message: str) -> ProtocolError:
    return ProtocolError("INVALID_ENVELOPE", message)
