"""A watcher on another machine, or in another process, over the routes of `service/api.py`."""

import asyncio
import json
import math
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import aiohttp

from meshwatch.engine import clock, events
from meshwatch.engine.events import Event, Marked
from meshwatch.engine.questions import Question
from meshwatch.engine.watcher import HEARTBEAT_SECONDS, Mark, Order
from meshwatch.engine.watchers.codec import answer_reader, encode, reader
from meshwatch.model.addresses import reveal
from meshwatch.model.errors import InputError, Unanswered
from meshwatch.model.target import Target
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.reports.verdicts import Standing
from meshwatch.store.attachment import Attachment
from meshwatch.store.decisions import who
from meshwatch.wire.failures import explain
from meshwatch.wire.tls import tls_context

T = TypeVar("T")
WHO_HEADER = "Meshwatch-User"
_WAIT_SECONDS = 10.0
_SLOWEST_ANSWER = 120.0  # A bundle of a full history.
_RETRY_SECONDS = 1.0
_LONGEST_FRAME = 2**27
_LATE_SECONDS = 3.0
_TIMED = (events.CheckStarted, events.CheckFinished, events.SweepFinished, events.BrokersSeen)


@dataclass(frozen=True)
class Frame:
    """The data of one server-sent event."""

    now: float
    """By the watcher's `engine.clock`."""
    may_order: bool
    events: tuple[Event, ...]


class RemoteWatcher:
    def __init__(
        self,
        attachment: Attachment,
        target: str | None = None,
        find: Callable[[], Attachment | None] = lambda: None,
    ) -> None:
        """`target` may be left out if the watcher has only one. `find` says where a watcher that
        has gone away is now."""
        self.attachment, self._target, self._find = attachment, target, find
        self._tls: ssl.SSLContext | bool = tls_context(Target(ca_file=attachment.ca_file)) or True
        self._last_id = ""
        self._closed = False

    async def events(self) -> AsyncIterator[Sequence[Event]]:
        """Once it has answered, a watcher that goes away is tried again for ever. It then goes on
        from the last event, or begins with a new `Started` if it cannot."""
        while not self._closed:
            try:
                async for batch in self._stream():
                    yield batch
            except Unanswered:
                if not self._last_id:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
                if found := await asyncio.to_thread(self._find):
                    self.attachment = found

    async def ask(self, question: Question[T]) -> T:
        read: Callable[[Any], T] = answer_reader(question)
        return await self.call("questions", read, question, _SLOWEST_ANSWER)

    async def order(self, order: Order, by: str = "") -> None:
        """The watcher works out `by` for itself."""
        await self.call("orders", lambda _: None, order)

    async def mark(self, text: str) -> Marked:
        return cast(Marked, await self.call("orders", reader(Marked), Mark(text)))

    async def standing(self) -> Standing:
        return cast(Standing, await self.call("standing", reader(Standing)))

    def close(self) -> bool:
        """The watcher itself goes on."""
        self._closed = True
        return True

    async def call(
        self, route: str, read: Callable[[Any], T], body: object = None, wait: float = _WAIT_SECONDS
    ) -> T:
        """A POST if there is a `body`, or else a GET. `read` gets the answer's parsed JSON."""
        async with self._request(route, body, wait) as response:
            return self._decode(read, await response.read())

    def _decode(self, read: Callable[[Any], T], data: bytes) -> T:
        try:
            return read(json.loads(data))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"the answer from {self.attachment.url} cannot be read; see that it is a watcher, "
                "of this release of meshwatch"
            ) from None

    async def _stream(self) -> AsyncIterator[Sequence[Event]]:
        read, ahead, id = reader(Frame), math.inf, ""
        silence = 2 * HEARTBEAT_SECONDS[True]
        async with self._request("events", None, silence) as response:
            while (line := await response.content.readline()).endswith(b"\n"):
                field, _, value = line.partition(b": ")
                if field == b"id":
                    id = value.decode().strip()
                elif field == b"data":
                    frame: Frame = self._decode(read, value)
                    ahead = min(ahead, clock.now() - frame.now)  # The two clocks' offset, at best.
                    # A frame that sat in a buffer, as while we slept, is stale: reconnect.
                    if clock.now() - frame.now - ahead > _LATE_SECONDS or self._closed:
                        return
                    self._last_id = id
                    yield [_localised(it, ahead, frame.may_order) for it in frame.events]
        raise Unanswered(f"the watcher at {self.attachment.url} has hung up")

    @asynccontextmanager
    async def _request(
        self, route: str, body: object, wait: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self.attachment.url
        headers = {
            "Authorization": f"Bearer {self.attachment.token.reveal()}",
            WHO_HEADER: who().encode("ascii", "backslashreplace").decode(),
            **({"Last-Event-ID": self._last_id} if route == "events" else {}),
        }
        timeout = aiohttp.ClientTimeout(connect=_WAIT_SECONDS, sock_read=wait)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, read_bufsize=_LONGEST_FRAME) as http,
                http.request(
                    "GET" if body is None else "POST",
                    f"{reveal(url)}/v1/{route}",
                    params={} if self._target is None else {"target": self._target},
                    data=None if body is None else encode(body),
                    headers=headers,
                    allow_redirects=False,
                    ssl=self._tls,
                ) as response,
            ):
                if response.status != 200:
                    raise await _refusal(url, response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            why = "it does not answer" if isinstance(error, TimeoutError) else explain(error)
            why = why.replace("--ca-file", "--watcher-ca")
            raise Unanswered(f"cannot reach the watcher at {url}: {why}") from None


async def list_targets(attachment: Attachment) -> list[str]:
    return await RemoteWatcher(attachment).call("targets", lambda it: [*map(str, it["targets"])])


async def _refusal(url: str, response: aiohttp.ClientResponse) -> InputError:
    said = None
    with suppress(aiohttp.ClientError):
        said = dig(parse_object(await response.content.read(4096)), "error")
    why = brief(said) if said else f"HTTP {response.status}"
    # A proxy answers for a watcher that is restarting, with a 5xx or with its own 404.
    if response.status >= 500 or response.status == 429 or (response.status == 404 and not said):
        return Unanswered(f"the watcher at {url} is not available: {why}")
    return InputError(f"the watcher at {url} refused: {why}")


def _localised(event: Event, ahead: float, may_order: bool) -> Event:
    """`ahead` is how far our clock is ahead of the watcher's."""
    if isinstance(event, events.Started):
        return replace(event, may_order=bool(may_order))
    return replace(event, at=event.at + ahead) if isinstance(event, _TIMED) else event
