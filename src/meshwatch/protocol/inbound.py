"""What a receiver checks between a verified envelope and its handler (§22.2 to §22.5, §21)."""

import time
from collections import OrderedDict
from enum import StrEnum
from typing import Any

from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import BadJson, Json, canonical, dig, encode

MEMORY_ENTRIES = 5000
MAX_AHEAD_MS = 5 * 60 * 1000
MAX_LIVE_AGE_MS = 10 * 60 * 1000
MAX_MAILBOX_AGE_MS = 7 * 24 * 60 * 60 * 1000
MAX_HOPS = 3
DEFAULT_MAX_CHARS = 65_536
TEXT_FIELDS = ("text", "message", "prompt")
WHOLE_INPUT = "self"


class Refusal(StrEnum):
    """Why a handler must not run. The value names the local warning."""

    DUPLICATE = "inbound_duplicate"
    STALE = "inbound_stale"
    MISADDRESSED = "inbound_misaddressed"
    HOPS_EXCEEDED = "inbound_hops_exceeded"
    OVERSIZE = "inbound_oversize"

    @property
    def error(self) -> Json | None:
        """What the sender is told. The rest are silent, lest a replayer learn from them."""
        if self is not Refusal.OVERSIZE:
            return None
        return too_large("the text is longer than this agent accepts").error


class Gate:
    """One agent's protections. Call `refusal` once for each verified envelope, on every path."""

    def __init__(self, agent: str, max_chars: int = DEFAULT_MAX_CHARS) -> None:
        self.agent = agent
        self.max_chars = max_chars
        self._seen: OrderedDict[tuple[str, str], None] = OrderedDict()

    def refusal(
        self, envelope: Json, *, mailbox: bool = False, now: float | None = None
    ) -> Refusal | None:
        # Remembered first, or a copy refused live as stale would pass from the mailbox.
        if not self.first_sight(envelope["from"], envelope["id"]):
            return Refusal.DUPLICATE
        if not is_fresh(envelope.get("ts"), mailbox=mailbox, now=now):
            return Refusal.STALE
        if not is_addressed_to(envelope, self.agent):
            return Refusal.MISADDRESSED
        if exceeds_hops(envelope):
            return Refusal.HOPS_EXCEEDED
        if is_oversize(V0_4.input_of(envelope), self.max_chars):
            return Refusal.OVERSIZE
        return None

    def first_sight(self, sender: str, id: str) -> bool:
        if (sender, id) in self._seen:
            return False
        self._seen[sender, id] = None
        if len(self._seen) > MEMORY_ENTRIES:
            self._seen.popitem(last=False)
        return True


def is_fresh(ts: object, *, mailbox: bool = False, now: float | None = None) -> bool:
    """Both bounds are inclusive, to the millisecond."""
    sent = parse_instant(ts)
    if sent is None:
        return False
    age_ms = round(((time.time() if now is None else now) - sent) * 1000)
    return -MAX_AHEAD_MS <= age_ms <= (MAX_MAILBOX_AGE_MS if mailbox else MAX_LIVE_AGE_MS)


def is_addressed_to(envelope: Json, agent: str) -> bool:
    """A wrong destination is refused. An unstated one is not."""
    return envelope.get("to") in (None, agent)


def exceeds_hops(envelope: Json) -> bool:
    hops = dig(envelope, "meta", "hops")
    return isinstance(hops, int | float) and hops > MAX_HOPS


def sender_text(given: Any) -> tuple[str, str | None]:
    """What the cap measures in a request's input, and the field it is in if it is prose."""
    if isinstance(given, str):
        return given, WHOLE_INPUT
    for name in TEXT_FIELDS:
        if (value := dig(given, name)) is not None:
            return (value, name) if isinstance(value, str) else (_compact(value), None)
    return _compact(given), None


def measure(given: Any) -> int:
    """The length of the sender text in UTF-16 code units."""
    return len(sender_text(given)[0].encode("utf-16-le", "surrogatepass")) // 2


def is_oversize(given: Any, max_chars: int) -> bool:
    """A cap of 0 turns the check off."""
    return 0 < max_chars < measure(given)


def too_large(message: str, **extra: Any) -> ProtocolError:
    return ProtocolError("CONTEXT_TOO_LARGE", message, **extra)


def _compact(value: Any) -> str:
    # The canonical form spells numbers as JavaScript does, and key order changes no length.
    try:
        return canonical(value).decode()
    except BadJson:
        return encode(value).decode()
