"""The transport to a real mesh. It keeps one key, and removes what it made with it."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from meshwatch.agent import resolver
from meshwatch.checks.harness.cleanup import undo
from meshwatch.console.compose import Sender
from meshwatch.console.safeguards import holding_of, what_is_held
from meshwatch.console.transport import Listener, Transport, Unsubscribe
from meshwatch.fleet import lookup
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.errors import Missing
from meshwatch.model.mesh import Survey
from meshwatch.model.target import Target
from meshwatch.protocol import jsontext, naming, subjects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import NotGranted, WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap

CLEAN_UP_SECONDS = 5
_LEASE_POLL_SECONDS = 0.05
_LATER = "`meshwatch cleanup` will try again"


class Live(Transport):
    """Creating it touches neither the network nor a file."""

    simulated = False
    _access: Access
    _link: Link

    def __init__(self, target: Target, survey: Survey | None, note: Callable[[str], None]) -> None:
        dialect = target.dialect or (survey or Survey()).dialect
        only_a2a = bool(survey and survey.task_wires == [V0_4])
        key, node = KeyPair.generate(), KeyPair.generate()
        self.sender = Sender(key, node, dialect, jsontext.MAX_BYTES, only_a2a=only_a2a)
        self.closed = asyncio.Event()
        self.closed.set()
        self._target = target
        self._note = note
        self._dialect_known = bool(
            target.dialect or (survey and survey.dialect_source != "assumed")
        )
        self._session: Session | None = None
        self._leases = ExitStack()
        self._held: dict[str, Entry] = {}

    async def open(self, on_mail: Listener) -> None:
        if not self.closed.is_set() and self._link.failure is None:
            return
        if self._session is None:
            self._session = await self._take_keys()
        else:
            await self._access.__aexit__()
        self._access = Access(self._session, NoTap(self._target.patience))
        self._link = link = await self._access.connect("console")
        self.sender = replace(self.sender, max_payload=link.server.max_payload)
        await link.subscribe(subjects.inbox(self.sender.key.public), callback=on_mail)
        self.closed = link.closed
        self._note(f"connected to {link.server.url} as {self.sender.key.public}")

    async def learn_dialect(self) -> None:
        if not self._dialect_known:
            survey = await take_survey(self._access.session)
            self.sender = replace(
                self.sender, dialect=survey.dialect, only_a2a=survey.task_wires == [V0_4]
            )
            self._dialect_known = survey.dialect_source != "assumed"

    async def key_of(self, handle: str) -> str:
        if not naming.is_handle(handle):
            key = await lookup.key_of(self._access, handle, alone=True)
            self._note(f"{handle} is {key}")
            return key
        if self._target.registrar is None:
            raise Missing("a handle needs a registrar: set REGISTRAR, or give the agent's key")
        return await resolver.agent_key_at(self._access.http, self._target.registrar, handle)

    def signer_for(self, agent: str) -> str:
        return agent

    async def subscribe(self, pattern: str, listener: Listener) -> Unsubscribe:
        return (await self._link.subscribe(pattern, callback=listener)).close

    async def publish(self, subject: str, data: bytes, reply: str) -> None:
        holding = holding_of(subject)
        details = what_is_held(subject, data) if holding else None
        if (
            holding
            and details is not None
            and (name := f"{holding.kind} {details}") not in self._held
        ):
            session = self._access.session
            if not session.credential().permits("publish", subject):
                raise NotGranted("publish", subject)
            sealed = session.keyring.seal(self.sender.key)
            self._held[name] = session.journal.add(holding.kind, sealed, details)
            self._note(f"any {holding.kind} is journalled, and removed when the console closes")
        await self._link.publish(subject, data, reply=reply)

    async def confirm(self) -> None:
        await self._link.barrier()
        if self._link.failure is not None:
            raise self._link.failure

    async def close(self) -> bool:
        """Whether nothing is left on the mesh."""
        if self._session is None:
            return True
        with self._leases:
            # Flush first, or the clean-up, on its own connection, could overtake a registration.
            with suppress(WireError):
                if self._held and not self.closed.is_set():
                    await self._link.barrier(within=1)
            await self._access.__aexit__()
            return not self._held or await self._remove_all(self._session)

    async def _remove_all(self, session: Session) -> bool:
        session.survey = replace(session.survey, dialect=self.sender.dialect)
        entries, self._held = reversed(self._held.values()), {}
        try:
            async with Access(session, NoTap()) as access, asyncio.timeout(CLEAN_UP_SECONDS):
                cleaned = await undo(access, entries)
        except TimeoutError:
            self._note(f"not removed: the mesh did not answer in time; {_LATER}")
            return False
        for thing in cleaned.removed:
            self._note(f"removed the {thing}")
        for problem in cleaned.failed:
            self._note(f"not removed: {problem}; {_LATER}")
        return not cleaned.failed

    async def _take_keys(self) -> Session:
        session, key = Session(self._target), self.sender.key
        session.credential()
        if (pool := session.pool(1)) is not None:
            async with NoTap().waiting("a key of the pool to be free", self._target.patience):
                while (leased := session.keyring.lease_from(pool, 1, self._leases)) is None:
                    await asyncio.sleep(_LEASE_POLL_SECONDS)
            [key] = leased
        node = session.keyring.lease_node("console", self._leases)
        self.sender = replace(self.sender, key=key, node=node)
        return session
