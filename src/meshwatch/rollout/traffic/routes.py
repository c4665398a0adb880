"""The durable paths, and how each is opened.

Two others are left alone. A task's updates leave a record for a week, and a stock server never
applies those sent while it is down. A room's record is a copy of events, and takes one of a
tenant's few rooms.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from meshwatch.checks import needs
from meshwatch.checks.context import Context
from meshwatch.checks.continuity import streams, witness
from meshwatch.checks.support.consumers import EVENTS, EVENTS_GRANTS, event_consumer
from meshwatch.model.errors import Missing
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire import jetstream

_FEEDS = "MESH_FEED"
_NAME = "meshwatch-traffic"


class Lacking(Missing):
    """The mesh has no such part."""


class KeyInUse(Missing):
    """Another key may do."""


@dataclass(frozen=True)
class Route:
    """An open path: where its items go, and the durable consumer that reads them."""

    stream: str
    subject: str
    consumer: str
    sender: KeyPair
    payload: Json
    """What each item says besides its number."""
    to: str | None = None
    """The agent whose mailbox it is. A mailbox acknowledges nothing, and needs no reader to keep
    its mail."""


@dataclass(frozen=True)
class Path:
    checks: tuple[str, ...]
    """The checks of the same path. Excluding any of them excludes its traffic too."""
    parts: tuple[needs.Need, ...]
    open: Callable[[Context], Awaitable[Route]]
    keys: int = 0


async def _mail(ctx: Context) -> Route:
    """The items are events, since the server keeps a tombstone and a meter record per request."""
    agent = await witness.register(ctx, "traffic", for_mail=True)
    await streams.new_mailbox(ctx, agent)
    stream = subjects.mailbox_stream(agent.id)
    return Route(stream, subjects.inbox(agent.id), _NAME, agent.key, {}, to=agent.id)


async def _events(ctx: Context) -> Route:
    needs.grants(publish=EVENTS_GRANTS).verify(ctx.session)
    key, domain, name = ctx.node(), ctx.stable("domain"), ctx.unique()
    ctx.hold(event_consumer, key, name=name)
    payload = {"domain": domain, "event_type": name}
    return Route(EVENTS, subjects.event(domain, name), name, key, payload)


async def _feeds(ctx: Context) -> Route:
    """An agent may have one consumer of feeds, and may not delete it. So this takes a key that has
    none, and the consumer ends by expiring."""
    link, key = await ctx.connect("follower"), ctx.identity()
    consumer = f"mesh_feed_{key.public}"
    answer = await jetstream.call(link, f"CONSUMER.INFO.{_FEEDS}.{consumer}")
    if jetstream.error_code(answer) == jetstream.STREAM_NOT_FOUND:
        raise Lacking(f"the mesh has no stream {_FEEDS}, which is optional")
    if jetstream.described(answer) is not None:
        raise KeyInUse("the keys that were tried already follow feeds; try again in two minutes")
    payload = {"topic": _NAME, "kind": "state"}
    return Route(_FEEDS, subjects.feed(key.public, _NAME), consumer, key, payload)


PATHS = {
    "mail": Path(("w02",), (needs.part("mailboxes"),), _mail, keys=1),
    "events": Path(("w05", "c01b"), (), _events),
    "feeds": Path(("w04", "r06c"), (needs.CURRENT_WIRE, needs.part("feeds")), _feeds, keys=1),
}
