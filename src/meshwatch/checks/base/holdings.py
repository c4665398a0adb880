"""Kinds of things that a check creates on the mesh, each with the way to remove it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from meshwatch.mesh.access import Access
from meshwatch.model.text import brief
from meshwatch.protocol.envelope import error_code
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer

Undo = Callable[[Access, KeyPair, Json], Awaitable[None]]


@dataclass(frozen=True)
class Holding:
    kind: str
    undo: Undo
    """Succeeds if the thing is gone or never existed, and raises a WireError if it may remain."""
    lapses_after: float
    """Seconds until the mesh drops it anyway, and the journal may forget it."""


HOLDINGS: dict[str, Holding] = {}


def holding(kind: str, *, lapses_after: float) -> Callable[[Undo], Holding]:
    """Declare a kind. Its name is stored in journals, so it never changes."""

    def declare(undo: Undo) -> Holding:
        HOLDINGS[kind] = Holding(kind, undo, lapses_after)
        return HOLDINGS[kind]

    return declare


@holding("registration", lapses_after=30 * 86400)
async def registration(access: Access, key: KeyPair, details: Json) -> None:
    """Deregistering also removes the agent's mailbox."""
    answer = await (await access.janitor(key)).deregister()
    if error_code(answer) not in (None, "AGENT_UNAVAILABLE"):
        raise BadAnswer(f"deregistering was refused: {brief(answer['error'])}", "registry")
