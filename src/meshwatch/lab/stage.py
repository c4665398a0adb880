"""The lab as a whole: its brokers, its parts, and the faults that are switched on."""

import asyncio
import math
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from inspect import isawaitable
from pathlib import Path
from typing import Any, Self, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from meshwatch import __version__
from meshwatch.lab.authority import Authority
from meshwatch.lab.bus import Bus, Listener
from meshwatch.lab.catalogue import DECLARED, Fault, all_faults, find_fault, lab_modules
from meshwatch.lab.controls import control_routes
from meshwatch.lab.hooks import Cluster, PartHooks, Server
from meshwatch.lab.limits import RateLimit, ServiceLimit
from meshwatch.lab.switchboard import Component, Switchboard, current
from meshwatch.model.errors import InputError
from meshwatch.model.target import SETTINGS
from meshwatch.protocol.dialect import V0_2, V0_3
from meshwatch.protocol.jsontext import Json
from meshwatch.store.files import write_atomically
from meshwatch.wire.link import Delivery
from meshwatch.wire.serving import serve
from meshwatch.wire.waiting import end_tasks, keep_task

P = TypeVar("P", bound=PartHooks)


class Lab:
    folder: Path
    bus: Bus
    api: str
    """The origin of the mesh's HTTP door."""
    _cluster: Cluster

    def __init__(
        self, shape: str = "full", nodes: int = 1, faults: Iterable[str] = (), agents: int = 0
    ) -> None:
        self.name = shape
        self.window_ended = shape == "0.4"
        """That shape is the server's, once its operator has retired 0.3 tasks."""
        self.shape = shape = "server" if self.window_ended else shape
        self.takes_a2a = shape != "0.2"
        self.version = __version__
        self.size = nodes
        self.fleet_size = agents
        self.dialect = V0_2 if shape == "0.2" else V0_3
        self.faults: dict[Fault, set[int]] = {
            self._fitting(name): set(range(1, nodes + 1)) for name in faults
        }
        """What is broken, and on which brokers."""
        self.switchboard = Switchboard()
        self._apply_faults()
        self.rate_limited = shape == "server"
        self.authority = Authority()
        self.service_credential = self.authority.service_credential()
        self.service_limit = ServiceLimit(self.switchboard, lifted=not self.rate_limited)
        self.service_calls: Counter[str] = Counter()
        """How many were made by each key that has an entry, and by all "others"."""
        self.resources = AsyncExitStack()
        self.parts: list[PartHooks] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._switching = asyncio.Lock()
        self._controls = ""
        self._stopped = False

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await end_tasks(self._tasks)
        await self.resources.aclose()

    def part(self, kind: type[P]) -> P:
        return next(part for part in self.parts if isinstance(part, kind))

    def limit(self, calls: int, seconds: float) -> RateLimit:
        """A real rate limit in the `server` shape. The others lift it, and say so."""
        return RateLimit(calls, seconds) if self.rate_limited else RateLimit(1, -math.inf)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until it ends or the lab does."""
        return keep_task(work, self._tasks, "lab")

    def in_background(self, listener: Callable[[Delivery], Awaitable[None]]) -> Listener:
        """Each message gets a task of its own, begun in order of arrival."""

        def begin(delivery: Delivery) -> None:
            handling = self.switchboard.handle(
                lambda: current(listener)(delivery),
                again=lambda: current(listener)(replace(delivery, reply="")),
            )
            self.spawn(handling)

        return begin

    def write_secret(self, name: str, content: str) -> Path:
        write_atomically(self.folder / name, content, private=True, durable=False)
        return self.folder / name

    def impostor(self, module: str, *arguments: str) -> Path:
        """A program for a driver setting, so that a faulty agent, adapter or resolver comes in as
        any outside one would. A script, since the env file's values hold no spaces."""
        path = self.folder / module.rpartition(".")[2]
        command = shlex.join([sys.executable, "-P", "-m", module, *arguments])
        path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        path.chmod(0o700)
        return path

    def variables(self) -> dict[str, str]:
        """All that another meshwatch needs to watch this lab."""
        settings: dict[str, object] = {"api": self.api, "lab_url": self._controls}
        settings["lab_state"] = self.folder / "monitor"
        if not self.rate_limited:
            settings["lab_unpaced"] = 1
        for part in self.parts:
            settings |= part.settings()
        return {SETTINGS[name].variable: str(value) for name, value in settings.items()}

    def state(self) -> Json:
        faults = [
            fault.to_json() | {"broken_on": sorted(self.faults.get(fault, ()))}
            for fault in all_faults().values()
        ]
        return {"shape": self.name, "nodes": self.size, "faults": faults, "census": self.census()}

    def census(self) -> dict[str, int]:
        return {name: count for part in self.parts for name, count in part.census().items()}

    async def switch(self, name: str, *, broken: bool, node: int | None = None) -> None:
        """Break or mend a live fault, and return once the change shows on the wire."""
        fault = self._fitting(name)
        if not fault.live:
            raise InputError(f"{fault.name} is not live: start a lab with --fault {fault.name}")
        if node is not None and not fault.per_node:
            raise InputError(f"{fault.name} is not a fault of one broker: leave out --node")
        if node is not None and not 1 <= node <= self.size:
            raise InputError(f"there is no node {node}: this lab has {self.size}")
        async with self._switching:
            chosen = {node} if node else set(range(1, self.size + 1))
            before = self.faults.pop(fault, set())
            if after := before | chosen if broken else before - chosen:
                self.faults[fault] = after
            if after != before:
                for component in self._apply_faults():
                    await component.refresh()
                await self._announce(fault)

    async def roll(self) -> None:
        async with self._switching:
            await self._cluster.roll()
            await self._announce_restart()

    async def restart(
        self, seconds: float = 0, *, brokers: bool = False, version: str | None = None
    ) -> None:
        """Replace the server after `seconds` away, as the stock upgrade does. The brokers stay up,
        unless `brokers` stops them too. The new server calls itself `version`."""
        async with self._switching:
            self._stopped = True
            try:
                await (self._restart_all if brokers else self._replace_server)(seconds)
                self.version = version or self.version
            finally:
                self._stopped = False

    async def _replace_server(self, seconds: float) -> None:
        server = next(part for part in self.parts if isinstance(part, Server))
        await server.stop_services()
        try:
            await self._settle()
            self._forget()
            await asyncio.sleep(seconds)
            await self._announce_restart()
        finally:
            await server.start_services()
        await self._settle()

    async def _restart_all(self, seconds: float) -> None:
        await asyncio.gather(*(node.stop() for node in self._cluster.nodes))
        self._forget()
        await asyncio.sleep(seconds)
        await self._cluster.resume()
        if self._cluster.any_up:
            await self._cluster.until_ready()
        await self._announce_restart()

    def _forget(self) -> None:
        """Drop what the stock server holds only in memory."""
        self.service_limit = ServiceLimit(self.switchboard, lifted=not self.rate_limited)
        for part in self.parts:
            part.stopped()

    async def _announce_restart(self) -> None:
        for part in self.parts:
            await part.restarted()
        for fault in list(self.faults):
            await self._run(fault.effects.strikes)

    def _apply_faults(self) -> list[Component]:
        return self.switchboard.set(it.effects for it in DECLARED.values() if it in self.faults)

    async def _run(self, actions: Iterable[Callable[[Self], object]]) -> None:
        for act in actions:
            if isawaitable(acting := act(self)):
                await acting

    async def _start(self) -> None:
        enter = self.resources.enter_async_context
        scratch = tempfile.TemporaryDirectory(prefix="meshwatch-lab-", ignore_cleanup_errors=True)
        self.folder = Path(self.resources.enter_context(scratch))
        self.parts = [kind(self) for kind in _kinds_of_part() if self.shape in kind.shapes]
        brokers = self._cluster = next(part for part in self.parts if isinstance(part, Cluster))
        await brokers.boot()
        self.bus = Bus([node.url for node in brokers.nodes], self.service_credential)
        self.spawn(self.bus.run())
        await brokers.until_ready()
        door = web.Application(middlewares=[self._as_a_proxy])
        door.add_routes(route for part in self.parts for route in part.routes())
        self.api = await enter(serve(door))
        for part in self.parts:
            await part.start()
        await self.bus.settled()
        for fault in self.faults:
            if fault.live:
                await self._announce(fault)
        self._controls = await enter(serve(control_routes(self)))

    async def _announce(self, fault: Fault) -> None:
        await self._run(fault.effects.on_switch)
        if fault in self.faults:
            await self._run(fault.effects.strikes)
        await self._settle()

    async def _settle(self) -> None:
        if self._cluster.any_up:
            await self.bus.settled()

    @web.middleware
    async def _as_a_proxy(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._stopped:
            return web.Response(status=503, text="no healthy upstream")
        return await handler(request)

    def _fitting(self, name: str) -> Fault:
        fault = find_fault(name)
        if fault.nodes > self.size:
            raise InputError(f"{fault.name} needs a lab with --nodes {fault.nodes}")
        if fault.shape not in ("full", self.shape, self.name):
            raise InputError(f"{fault.name} needs a lab with --shape {fault.shape}")
        return fault


def _kinds_of_part() -> list[Any]:
    """The public classes of part, but for the subclasses that faults mix in."""
    modules = lab_modules()
    mixins = {mixin for fault in DECLARED.values() for mixin in fault.effects.mixins}
    return [
        kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, PartHooks) and kind not in mixins
        if kind.__module__ == module.__name__ and not name.startswith("_")
    ]
