"""Drivers give an agent commands and collect its reports, be it built in or a child process."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack

from meshwatch.agent.builtin import Agent
from meshwatch.agent.commands import EXTRA_COMMANDS, UPSTREAM_COMMANDS, Commands
from meshwatch.model.result import BUILT_IN
from meshwatch.protocol.jsontext import Json


class Driver(ABC):
    build: str
    commands: Collection[str]

    def __init__(self) -> None:
        self.reports: list[Json] = []
        self.failure: Exception | None = None
        """Why nothing more can be expected of it."""
        self.resources = AsyncExitStack()
        self._activity = asyncio.Event()

    @abstractmethod
    async def command(self, name: str, members: Json) -> Json:
        """The members of a successful reply."""

    @abstractmethod
    async def close(self) -> None:
        """Take the agent offline, and return once it is."""

    def report(self, event: Json) -> None:
        self.reports.append(event)
        self._activity.set()

    def give_up(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self._activity.set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for `condition`, which is looked at after each report. Not bounded."""
        while not condition():
            if self.failure is not None:
                raise self.failure
            self._activity.clear()
            await self._activity.wait()


class InProcess(Driver):
    build = BUILT_IN
    commands = UPSTREAM_COMMANDS + EXTRA_COMMANDS

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self._agent = agent
        self._commands = Commands(agent, self.report)
        self.resources.push_async_callback(agent.close)

    async def command(self, name: str, members: Json) -> Json:
        return await self._commands.obey(name, members)

    async def close(self) -> None:
        await self._agent.close()
        await self._agent.client.link.barrier()
