"""A request as a handler sees it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from meshwatch.protocol.dialect import OFFERING_MEMBERS, V0_4, requested_offering
from meshwatch.protocol.jsontext import Json, dig


@dataclass(frozen=True)
class Call:
    envelope: Json
    reply: str = ""
    """The transport's reply subject, if the sender set one."""
    guarded: bool = False
    """It came live through the admission relay."""
    drained: bool = False
    """It came out of the mailbox."""
    implied: str = ""
    """The offering that serves it if it names none."""

    @property
    def sender(self) -> str:
        return str(self.envelope["from"])

    @property
    def offering(self) -> str:
        return str(requested_offering(self.envelope.get("payload")) or self.implied)

    @property
    def input(self) -> Any:
        return V0_4.input_of(self.envelope)  # It reads either wire.

    @property
    def is_a2a(self) -> bool:
        """Not for built-in requests such as the probe, which keep their old payload on wire 0.4."""
        payload = self.envelope.get("payload")
        return V0_4.wrote(self.envelope) and not any(dig(payload, it) for it in OFFERING_MEMBERS)

    def asks_for(self, option: str) -> bool:
        return dig(self.envelope, "payload", "config", option) is True


Handler = Callable[[Call], Awaitable[Any]]
"""Gives the answer's output, or raises ProtocolError."""
StreamHandler = Callable[[Call], AsyncIterator[Any]]
"""Yields each chunk's data, or raises ProtocolError."""
