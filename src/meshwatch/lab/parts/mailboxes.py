"""One JetStream stream for each registered agent, holding what is sent to it (§16.4)."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from meshwatch.lab.faults import Fault, fault
from meshwatch.lab.part import Part
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.wire import jetstream
from meshwatch.wire.errors import WireError

if TYPE_CHECKING:
    from meshwatch.lab.stage import Lab

MAX_MAILBOXES = 500
_NAME_IN_USE = 10058
_WAIT_SECONDS = 2
_RETRY_SECONDS = 0.2

MISSING = fault("mailbox-missing", "Agents register without getting a mailbox.", ["c11"])
ACKS = fault("mailbox-acks", "A mailbox answers each request that it captures.", ["c11"])
KEPT = fault("mailbox-kept", "A mailbox stays after its agent has deregistered.", ["c11"])


class Mailboxes(Part):
    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self._owners: set[str] = set()
        self._guarded: set[str] = set()
        self._streams: dict[str, Json] = {}
        self._syncing: dict[str, asyncio.Task[None]] = {}

    def census(self) -> dict[str, int]:
        return {"mailboxes": len(self._streams)}

    async def open(self, agent: str) -> None:
        """Past the cap an agent gets no mailbox, and is not told."""
        if len(self._owners | self._streams.keys() | {agent}) <= MAX_MAILBOXES:
            self._owners.add(agent)
        await self._settle(agent)

    async def remove(self, agent: str) -> None:
        self._owners.discard(agent)
        self._guarded.discard(agent)
        await self._settle(agent)

    async def set_guarded(self, agent: str, guarded: bool) -> None:
        """A guarded agent's mailbox holds only what admission lets through."""
        (self._guarded.add if guarded else self._guarded.discard)(agent)
        await self._settle(agent)

    async def switched(self, fault: Fault) -> None:
        if fault in (MISSING, ACKS, KEPT):
            await asyncio.gather(*map(self._settle, self._owners | self._streams.keys()))

    def _wanted(self, agent: str) -> Json | None:
        if agent not in self._owners or self.broken(MISSING):
            return self._streams.get(agent) if self.broken(KEPT) else None
        inbox = subjects.guarded_inbox if agent in self._guarded else subjects.inbox
        return {
            "name": subjects.mailbox_stream(agent),
            "subjects": [inbox(agent)],
            "max_age": 7 * 86400 * 10**9,
            "max_bytes": 25 * 1024 * 1024,
            "discard": "old",
            "no_ack": not self.broken(ACKS),
        }

    async def _settle(self, agent: str) -> None:
        """Wait a while for the stream to be as wanted. An outage delays it, and fails nobody."""
        if agent not in self._syncing:
            self._syncing[agent] = self.lab.spawn(self._sync(agent))
        await asyncio.wait([self._syncing[agent]], timeout=_WAIT_SECONDS)

    async def _sync(self, agent: str) -> None:
        unsure = False
        while (wanted := self._wanted(agent)) != self._streams.get(agent) or unsure:
            unsure = True
            with suppress(WireError):
                unsure = not await (self._put(agent, wanted) if wanted else self._delete(agent))
            if unsure:
                await asyncio.sleep(_RETRY_SECONDS)
        del self._syncing[agent]

    async def _put(self, agent: str, config: Json) -> bool:
        link, name = self.lab.bus.link, config["name"]
        answer = await jetstream.call(link, f"STREAM.CREATE.{name}", config)
        if jetstream.error_code(answer) == _NAME_IN_USE:
            answer = await jetstream.call(link, f"STREAM.UPDATE.{name}", config)
            if agent in self._guarded:
                await jetstream.call(link, f"STREAM.PURGE.{name}")
        if "error" not in answer:
            self._streams[agent] = config
        return "error" not in answer

    async def _delete(self, agent: str) -> bool:
        verb = f"STREAM.DELETE.{subjects.mailbox_stream(agent)}"
        answer = await jetstream.call(self.lab.bus.link, verb)
        if gone := "error" not in answer or (
            jetstream.error_code(answer) == jetstream.STREAM_NOT_FOUND
        ):
            self._streams.pop(agent, None)
        return gone
