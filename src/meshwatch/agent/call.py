"""A request as a handler sees it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from meshwatch.protocol.dialect import requested_offering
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

    @property
    def sender(self) -> str:
        return str(self.envelope["from"])

    @property
    def offering(self) -> str:
        return str(requested_offering(self.envelope.get("payload")) or "")

    @property
    def input(self) -> Any:
        return dig(self.envelope, "payload", "input")

    def asks_for(self, option: str) -> bool:
        return dig(self.envelope, "payload", "config", option) is True


Handler = Callable[[Call], Awaitable[Any]]
"""Gives the answer's output, or raises ProtocolError."""
StreamHandler = Callable[[Call], AsyncIterator[Any]]
"""Yields each chunk's data, or raises ProtocolError."""
