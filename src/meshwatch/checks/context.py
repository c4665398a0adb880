"""What a check's body works with: connections, identities, waits, assertions and clean-up."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from meshwatch.agent.client import Client
from meshwatch.checks.base.audit import AuditedTap
from meshwatch.checks.base.holdings import Holding, registration
from meshwatch.checks.base.replies import said_in
from meshwatch.checks.base.steps import Steps
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import SHORT_LOOK, Session
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.errors import Missing
from meshwatch.model.status import Cause
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, dig, same_json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.store.journal import Entry
from meshwatch.wire.errors import NoResponders, Silence, Stale
from meshwatch.wire.link import Link

T = TypeVar("T")

_FIRST_PAUSE = 0.01
_PROBE_SECONDS = 0.02


@dataclass(frozen=True)
class _Watch:
    """Something that a forgery could still change."""

    since: float
    holds: Callable[[str], Awaitable[bool]]


class Context(Access, Steps):
    def __init__(
        self,
        check: CheckInfo,
        session: Session,
        url: str | None,
        identities: list[KeyPair],
        leases: ExitStack,
    ) -> None:
        self.audit = AuditedTap(session.target.patience, session.survey.dialect)
        Access.__init__(self, session, self.audit, url)
        Steps.__init__(self, self.tap)
        self.audit.links = self.links
        self.check = check
        self.builds: dict[str, str] = {}
        self.cases: int | None = None
        """How many cases a fixture check ran."""
        self.limits: dict[str, float] = {}
        self.passed: list[str] = []
        self.found: list[str] = []
        """As in a `Result`."""
        self.held: list[Entry] = []
        self._identities = identities
        self._leases = leases
        self._nodes: dict[str, KeyPair] = {}
        self._watches: list[_Watch] = []

    def _cause(self, forbidden: bool) -> Cause:
        # A broken connection may have lost the message, so report that and not a violation.
        for link in () if forbidden else self.links:
            if link.was_reset and link.failure is not None:
                raise link.failure
        return super()._cause(forbidden)

    def identity(self) -> KeyPair:
        """A key that can hear its own inbox and that nobody else is using. A key that only
        signs needs no grant: make it with `KeyPair.generate()`."""
        if not self._identities:
            raise RuntimeError(f"{self.check.id} takes more identities than its `keys` declares")
        return self._identities.pop()

    def node(self, role: str = "host") -> KeyPair:
        """A node key that is ours alone for this run, and the same from run to run."""
        if role not in self._nodes:
            name = f"{self.check.id}-{role}"
            self._nodes[role] = self.session.keyring.lease_node(name, self._leases)
            noun = "node" if role == "host" else role.replace("-", " ")
            self.tap.name_key(self._nodes[role].public, noun)
        return self._nodes[role]

    def unique(self) -> str:
        """A lower-case token, fit for a subject, that no other run uses."""
        return f"mw{os.urandom(8).hex()}"

    def stable(self, role: str) -> str:
        """Like `unique`, but the same from run to run: for a name that the mesh remembers."""
        return f"mw{hashlib.sha256(self.node(f'name-{role}').public.encode()).hexdigest()[:16]}"

    def applies(self, rule: Rule) -> bool:
        """Whether `rule` binds this mesh. If not, a remark says why."""
        if (why := self.session.exemption(rule)) is None:
            return True
        self.add_step(f"does not apply, as {why}: {rule.text}", None, "", "", rule, Cause.MISSING)
        return False

    async def client(self, label: str, key: KeyPair | None = None) -> Client:
        """`key`, or else one of the check's identities, on a connection of its own."""
        return Client(await self.connect(label), key or self.identity(), self.dialect, label)

    def answered_by(self, subject: str, build: str) -> None:
        """Name the build of an agent, adapter, resolver or registrar."""
        self.builds[str(subject)] = brief(build, 120)

    def hold(self, holding: Holding, key: KeyPair, **details: Any) -> Entry:
        """Call before creating something on the mesh. It is removed when the check ends, however
        it ends, or after a crash by the next clean-up. A check that has seen it go calls
        `settle()` on the entry."""
        self.held.append(
            self.session.journal.add(holding.kind, self.session.keyring.seal(key), details)
        )
        return self.held[-1]

    async def register(
        self, client: Client, name: str, node: KeyPair | None = None, **members: Any
    ) -> Entry:
        """Register `client`'s key, as a step, and deregister it at the end."""
        entry = self.hold(registration, client.key)
        document = manifest(client.id, node or self.node(), name, self.dialect, **members)
        try:
            answer = await client.register(document)
        except Silence as silence:
            silence.rule = rules.REGISTRATION_ACCEPTED
            if isinstance(silence, NoResponders):
                entry.settle()  # Nobody heard it, so nothing was created.
            raise
        self.expect_registered(name, answer)
        return entry

    def expect_registered(self, name: str, answer: Json) -> None:
        reason = dig(answer, "error", "details", "reason")
        if reason == "agent_unnamed":
            raise Missing(
                "the mesh registers only named agents: set MESH_CONFORMANCE_AGENTS_FILE to a pool "
                "of keys that have names"
            )
        seen = answer.get("error") or dig(answer, "payload", "status")
        part = "registrar" if reason == "name_unchecked" else "registry"
        self.expect_equal(rules.REGISTRATION_ACCEPTED, seen, "registered", about=name, part=part)

    async def spread(self, listener: Link, publisher: Link) -> None:
        """Return once `publisher`'s messages reach all that `listener` has subscribed to."""
        await listener.barrier()
        if listener.server.id == publisher.server.id:
            return
        # Subscriptions spread in order, so one made last vouches for those before it.
        subject = listener.new_inbox()
        probes = await listener.subscribe(subject, tapped=False)
        what = f"a message from {publisher.server.name} to reach {listener.server.name}"
        pause = _PROBE_SECONDS
        async with self.tap.waiting(what, part="broker"):
            while True:
                await publisher.publish(subject, b"", tapped=False)
                with suppress(Silence):
                    await probes.next(what, pause)
                    break
                pause *= 1.5
        await probes.close()

    async def eventually(
        self,
        what: str,
        look: Callable[[], Awaitable[T]],
        good: Callable[[T], bool],
        *,
        within: float | None = None,
        looks: int = 8,
        shown: Callable[[T], object] = said_in,
    ) -> T:
        """Ask again until the answer is `good`, for state that the target updates in its own
        time. The pauses grow so that at most `looks` questions span the time allowed. Then it
        raises Stale, with what is `shown` of the last answer: the target may only be behind."""
        seconds = within or self.tap.patience
        growth = max(seconds / _FIRST_PAUSE, 1) ** (1 / max(looks - 2, 1))
        began = asyncio.get_running_loop().time()
        for pause in range(looks - 1):
            with self.tap.look() as asked:
                answer = await look()
            if good(answer):
                return answer
            self.tap.set_aside(asked)
            due = began + seconds / growth ** (looks - 2 - pause)
            await self.pause_until(due, what)
        if good(answer := await look()):
            return answer
        raise Stale(what, brief(shown(answer), 400), seconds)

    async def stays(
        self,
        rule: Rule,
        look: Callable[[], Awaitable[object]],
        expected: object,
        *,
        what: str = "",
        about: str = "",
        cites: Sequence[Json] = (),
        part: str | None = None,
    ) -> bool:
        """Assert that nothing changed: `look` gives `expected` now, and again after the body has
        returned, before anything is stopped or cleaned up. The check goes on either way."""

        async def holds(when: str) -> bool:
            seen, case = await look(), ", ".join(filter(None, (about, when)))
            with self.apart():
                self.expect_equal(
                    rule, seen, expected, what=what, about=case, cites=cites, part=part
                )
            return same_json(seen, expected)

        if held := await holds(""):
            self._watches.append(_Watch(asyncio.get_running_loop().time(), holds))
        return held

    async def look_again(self) -> None:
        """Repeat each `stays` assertion, to catch an effect that came late."""
        longest = self.session.second_look
        for seconds in sorted({min(SHORT_LOOK, longest), longest}):
            for watch in list(self._watches):
                await self.pause_until(watch.since + seconds, "the second look")
                with self.tap.look() as asked:
                    if not await watch.holds(f"{seconds:.0f} s later"):
                        self._watches.remove(watch)
                self.tap.set_aside(asked)
            # A forbidden success rolls back at once, so do not delay it for the longer look.
            if any(
                it.forbidden and it.step.rule not in self.session.waived for it in self.violations
            ):
                return

    async def grace(self, seconds: float, why: str) -> None:
        """A named wait on the target's own timers, or for an outside program that may handle a
        sentinel before the message it follows. Never a way to wait for an answer."""
        await self.pause_until(asyncio.get_running_loop().time() + seconds, why)

    async def pause_until(self, due: float, what: str) -> None:
        try:
            await asyncio.sleep(due - asyncio.get_running_loop().time())
        except asyncio.CancelledError:
            self.tap.interrupted = what
            raise
