"""A tapped HTTP client that follows no redirect and reads no more than it must."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import aiohttp

from meshwatch.model.addresses import reveal
from meshwatch.model.text import Secret, brief
from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.wire.errors import BadAnswer, Silence, Throttled, Unreachable
from meshwatch.wire.failures import explain, raise_if_ours
from meshwatch.wire.tap import Tap
from meshwatch.wire.tls import usable

MAX_BODY_BYTES = 1024 * 1024


@dataclass(frozen=True, repr=False)
class Response:
    status: int
    body: bytes
    date: str | None = None

    @cached_property
    def json(self) -> Json:
        """The body's JSON object; empty if it is anything else."""
        return parse_object(self.body) or {}

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def __repr__(self) -> str:
        return brief(f"HTTP {self.status} {self.body[:4096].decode(errors='replace')}".strip())


class Http:
    def __init__(self, tap: Tap, tls: ssl.SSLContext | None = None) -> None:
        self._tap = tap
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        *,
        bearer: Secret | None = None,
        headers: Mapping[str, str] | None = None,
        within: float | None = None,
        limit: int = MAX_BODY_BYTES,
        part: str = "door",
    ) -> Response:
        """Any status comes back as a response but 429, which raises Throttled."""
        sent = dict(headers or {})
        if body is not None:
            sent["Content-Type"] = "application/json"
        if bearer is not None:
            self._tap.hide(bearer)
            sent["Authorization"] = f"Bearer {bearer.reveal()}"
        data = b"" if body is None else encode(body)
        exchange = f"{method} {url}"
        seconds = self._tap.patience if within is None else within
        received, progress = bytearray(), SimpleNamespace(connected=False)
        try:
            with self._tap.exchange(0 if method == "GET" else seconds):
                self._tap.record("out", "http", part, exchange, data)
                async with (
                    self._tap.waiting(f"an answer to {exchange}", seconds, part),
                    self._open().request(
                        method,
                        reveal(url),
                        data=data or None,
                        headers=sent,
                        allow_redirects=False,
                        ssl=usable(self._tls) if url.startswith("https:") else True,
                        trace_request_ctx=progress,
                    ) as response,
                ):
                    async for chunk in response.content.iter_any():
                        received += chunk
                        if len(received) > limit:
                            raise BadAnswer(f"the answer to {exchange} is over {limit} bytes", part)
        except Silence:
            if progress.connected:
                raise
            raise Unreachable(f"cannot reach {url}: no connection in {seconds:g} s", part) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise_if_ours(error)
            raise Unreachable(f"cannot reach {url}: {explain(error)}", part) from None
        self._tap.record("in", "http", part, exchange, bytes(received), status=response.status)
        if response.status == 429:
            wait = response.headers.get("Retry-After", "")
            raise Throttled(f"{exchange} answered 429", int(wait[:9]) if wait.isdecimal() else None)
        return Response(response.status, bytes(received), response.headers.get("Date"))

    async def get(self, url: str, *, part: str = "door") -> Response:
        return await self.request("GET", url, part=part)

    async def post(self, url: str, body: Json | None = None, *, part: str = "door") -> Response:
        return await self.request("POST", url, body, part=part)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            trace = aiohttp.TraceConfig()
            trace.on_request_headers_sent.append(_note_connected)
            jar = aiohttp.DummyCookieJar()
            self._session = aiohttp.ClientSession(cookie_jar=jar, trace_configs=[trace])
        return self._session


async def _note_connected(_: object, context: SimpleNamespace, __: object) -> None:
    """Only a request that got out can go unanswered."""
    context.trace_request_ctx.connected = True
