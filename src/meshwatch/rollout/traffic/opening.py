"""One opening of a path: its keys, what it holds on the mesh, and the clean-up."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import replace

from meshwatch.checks import needs
from meshwatch.checks.base.steps import Violation
from meshwatch.checks.check import Check, Quota, check
from meshwatch.checks.context import Context
from meshwatch.checks.harness.cleanup import undo
from meshwatch.checks.harness.leases import lease, note_spending
from meshwatch.engine.watch.pacing import Pacer
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing
from meshwatch.model.status import UnderTest
from meshwatch.model.traffic import PathCount
from meshwatch.protocol.jsontext import Json
from meshwatch.rollout.traffic.routes import PATHS, KeyInUse, Lacking, Route
from meshwatch.rollout.traffic.sender import FAILURES, Sender
from meshwatch.store.journal import Entry
from meshwatch.wire import jetstream
from meshwatch.wire.jetstream import described
from meshwatch.wire.waiting import end_tasks

_KEYS_TRIED = 4
_KEYS_LEFT_FOR_CHECKS = 4
_SERVICE_CALLS = 6


class Opening:
    def __init__(self, session: Session, pacer: Pacer, name: str) -> None:
        self._session, self._pacer, self._name = session, pacer, name
        self._path = PATHS[name]
        self._unopened = PathCount(name, opened=False, trouble="it has not been started")
        self._leases = ExitStack()
        self._held: list[Entry] = []
        self._sender: Sender | None = None
        self._sending: list[asyncio.Task[None]] = []

    @property
    def sender(self) -> Sender | None:
        """While it is sending."""
        return self._sender if self._sending else None

    async def start(self) -> None:
        try:
            self._sender = await self._prepare()
            await self._sender.open()
        except (*FAILURES, Violation) as error:
            lacking = isinstance(error, Lacking)
            self._unopened = replace(self._unopened, trouble=str(error), lacking=lacking)
            await self.stop()
        else:
            self._sending = [asyncio.create_task(self._sender.keep_sending())]

    async def account(self) -> PathCount:
        return await self.sender.account(self._name) if self.sender else self._unopened

    async def stop(self) -> list[str]:
        await end_tasks(self._sending)
        sender, held = self._sender, self._held
        self._sender, self._held, self._sending = None, [], []
        with self._leases:
            if sender:
                if not held:  # Otherwise the reader goes with what is held.
                    await sender.expire_reader()
                await sender.close()
            async with Access(self._session) as access:
                return (await undo(access, reversed(held))).failed

    async def _prepare(self) -> Sender:
        for need in self._path.parts:
            try:
                need.verify(self._session)
            except Missing as error:
                raise Lacking(str(error)) from None
        for need in needs.MESH:
            need.verify(self._session)
        self._leave_keys_for_checks()
        # A key that will not do stays leased meanwhile, so that the next one is another.
        with ExitStack() as passed_over:
            for _ in range(_KEYS_TRIED - 1):
                with suppress(KeyInUse):
                    return await self._open()
                passed_over.push(self._leases.pop_all())
            return await self._open()

    async def _open(self) -> Sender:
        session, declared = self._session, self._as_a_check()
        keys = await lease(declared, session, self._leases, asyncio.Event()) or []
        ctx = Context(declared, session, None, list(keys), self._leases)
        self._held = ctx.held
        try:
            async with ctx:
                route = await self._path.open(ctx)
                return Sender(session, self._pacer, route, await _limits(ctx, route))
        finally:
            note_spending(declared, session, keys, ctx.tap.messages)
            self._pacer.settle("", ctx.tap.sent)

    def _leave_keys_for_checks(self) -> None:
        """The paths keep their keys until the verdict, and the checks must still run."""
        if self._path.keys and (pool := self._session.pool(1)):
            free = sum(not self._session.keyring.is_reserved(it.public) for it in pool)
            if free - sum(it.keys for it in PATHS.values()) < _KEYS_LEFT_FOR_CHECKS:
                more = "`meshwatch enroll --replace --keys 32` gets more"
                raise Missing(f"the pool has no key to spare; {more}")

    def _as_a_check(self) -> Check:
        """A stand-in check, so that the path gets its keys and stable names as checks do."""

        async def body(_: Context) -> str:
            return ""

        costs = {Quota.SERVICE: _SERVICE_CALLS}
        return check(
            f"traffic-{self._name}",
            "Numbered traffic",
            under_test=UnderTest.SERVICE,
            keys=self._path.keys,
            costs=costs,
        )(body)


async def _limits(ctx: Context, route: Route) -> Json | None:
    verb = f"STREAM.INFO.{route.stream}"
    if not ctx.session.credential().permits("publish", f"$JS.API.{verb}"):
        return None
    stream = described(await jetstream.call(await ctx.connect("limits"), verb))
    return dict((stream or {}).get("config", {}))
