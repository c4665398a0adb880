"""One JetStream stream for each registered agent, holding what is sent to it (§16.4)."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from meshwatch.lab.faults import Fault, fault
from meshwatch.lab.part import Part
from meshwatch.lab.parts.streams import DAY_NANOSECONDS, Streams
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.wire import jetstream
from meshwatch.wire.errors import WireError

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

MAX_MAILBOXES = 500
_WAIT_SECONDS = 2
_PREFIX = subjects.mailbox_stream("")

MISSING = fault("mailbox-missing", "Agents register without getting a mailbox.", ["c11"])
ACKS = fault("mailbox-acks", "A mailbox answers each request that it captures.", ["c11"])
KEPT = fault("mailbox-kept", "A mailbox stays after its agent has deregistered.", ["c11"])
UNBOUNDED = fault("mailbox-unbounded", "A mailbox has no limit on size or age.", ["c11"])
DISCARDS_NEW = fault("mailbox-discards-new", "A full mailbox turns new mail away.", ["c11"])
DEAF = fault("mailbox-deaf", "A mailbox is bound to a subject that nobody sends to.", ["c11"])


class Mailboxes(Part):
    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self._owners: set[str] = set()
        self._guarded: set[str] = set()

    def census(self) -> dict[str, int]:
        return {"mailboxes": len(self._holders())}

    async def open(self, agent: str) -> None:
        """Past the cap an agent gets no mailbox, and is not told."""
        if len(self._owners | self._holders() | {agent}) <= MAX_MAILBOXES:
            self._owners.add(agent)
        await self._settle(agent)

    async def remove(self, agent: str) -> None:
        self._owners.discard(agent)
        self._guarded.discard(agent)
        await self._settle(agent)

    async def set_guarded(self, agent: str, guarded: bool) -> None:
        """A guarded agent's mailbox holds only what admission has let through."""
        unfiltered = guarded and agent not in self._guarded
        (self._guarded.add if guarded else self._guarded.discard)(agent)
        await self._settle(agent)
        if unfiltered:
            with suppress(WireError):
                purge = f"STREAM.PURGE.{subjects.mailbox_stream(agent)}"
                await jetstream.call(self.lab.bus.link, purge)

    async def switched(self, fault: Fault) -> None:
        if fault in (MISSING, ACKS, KEPT, UNBOUNDED, DISCARDS_NEW, DEAF):
            await asyncio.gather(*map(self._settle, self._owners | self._holders()))

    def _holders(self) -> set[str]:
        made = self.lab.part(Streams).made
        return {name.removeprefix(_PREFIX) for name in made if name.startswith(_PREFIX)}

    async def _settle(self, agent: str) -> None:
        name = subjects.mailbox_stream(agent)
        if agent in self._owners and not self.broken(MISSING):
            await self.lab.part(Streams).keep(name, self._config(agent), _WAIT_SECONDS)
        elif not self.broken(KEPT):
            await self.lab.part(Streams).keep(name, None, _WAIT_SECONDS)

    def _config(self, agent: str) -> Json:
        inbox = subjects.guarded_inbox if agent in self._guarded else subjects.inbox
        limits = {"max_age": 7 * DAY_NANOSECONDS, "max_bytes": 25 * 1024 * 1024}
        return {
            "subjects": [f"{inbox(agent)}.mail" if self.broken(DEAF) else inbox(agent)],
            "discard": "new" if self.broken(DISCARDS_NEW) else "old",
            "no_ack": not self.broken(ACKS),
            **({} if self.broken(UNBOUNDED) else limits),
        }
