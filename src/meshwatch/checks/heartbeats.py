"""A node's heartbeats, timed by our own clock."""

import asyncio
import math

from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.protocol import subjects
from meshwatch.wire.link import Link

# Twice the 30 s between heartbeats (§9.6).
_TIMEOUT_SECONDS = 60


class Pulse:
    def __init__(self, ctx: Context, link: Link) -> None:
        self._tap = ctx.tap
        self.node = Client(link, ctx.node(), ctx.dialect)
        self.timeout = ctx.target.lab_presence_timeout or _TIMEOUT_SECONDS
        self.now = asyncio.get_running_loop().time
        self.sent = -math.inf
        """When the last heartbeat left. The mesh cannot have seen it any earlier."""

    async def beat(self, availability: str) -> None:
        self.sent = self.now()
        payload = {"node": self.node.id, "availability": availability}
        await self.node.publish(subjects.heartbeat(self.node.id), self.node.build("emit", payload))

    async def beat_if_due(self, availability: str) -> None:
        """Keep a node's own pace, so that a long wait of ours does not take it offline."""
        if self.now() - self.sent > self.timeout / 2:
            with self._tap.look() as keep_alive:
                await self.beat(availability)
            self._tap.set_aside(keep_alive)
