"""A node's heartbeats, timed by our own clock, and what presence makes of them."""

import asyncio
import math

from meshwatch.agent.client import Client
from meshwatch.checks.context import Context
from meshwatch.checks.support.blocks import aside
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer
from meshwatch.wire.link import Link


class Pulse:
    def __init__(self, ctx: Context, link: Link, node: KeyPair | None = None) -> None:
        self._ctx = ctx
        self.node = Client(link, node or ctx.node(), ctx.dialect)
        self.timeout = ctx.target.presence_timeout
        self.now = asyncio.get_running_loop().time
        self.sent = -math.inf
        """When the last heartbeat left. The mesh cannot have seen it any earlier."""

    async def beat(self, availability: str, signer: Client | None = None) -> None:
        """A `signer` leaves the node to the subject, as the text does. The SDKs also name it."""
        self.sent = self.now()
        payload = ({} if signer else {"node": self.node.id}) | {"availability": availability}
        heartbeat = (signer or self.node).build("emit", payload)
        await self.node.publish(subjects.heartbeat(self.node.id), heartbeat)

    async def beat_if_due(self, availability: str, signer: Client | None = None) -> None:
        """Keep a node's own pace, so that a long wait of ours does not take it offline."""
        if self.now() - self.sent > self.timeout / 2:
            with aside(self._ctx):
                await self.beat(availability, signer)

    def is_fresh(self, answer: Json) -> bool:
        """Whether a lookup's status is a heartbeat's, and not the timeout's."""
        last_seen, now = presence_in(answer)["last_seen"], parse_instant(answer["ts"]) or 0
        return isinstance(last_seen, int | float) and now - last_seen / 1000 < self.timeout


async def look_up(asker: Client, node: str) -> Json:
    return answered(await asker.call(subjects.PRESENCE_GET, {"node": node}))


def answered(answer: Json) -> Json:
    """An error from presence is never taken for "offline"."""
    if "error" in answer:
        raise BadAnswer(f"a presence lookup was refused: {brief(answer['error'])}", "presence")
    return answer


def presence_in(answer: Json) -> dict[str, object]:
    return {name: dig(answer, "payload", name) for name in ("status", "last_seen")}
