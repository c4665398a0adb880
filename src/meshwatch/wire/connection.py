"""nats-py, made fit to judge a broker with. The overrides rely on the pinned release."""

import asyncio
import base64
import logging
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from nats.aio.client import Client, Srv
from nats.aio.transport import TcpTransport, WebSocketTransport

from meshwatch.model.text import brief
from meshwatch.protocol.credentials import Credential
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Refused, Unreachable

_CLOSE_SECONDS = 0.5

# Whatever nats-py logs also reaches us as a closed connection, and would scribble on the view.
logging.getLogger("nats").addHandler(logging.NullHandler())


class Connection(Client):
    """One attempt at one address: no reconnects, no redirects, no advertised servers."""

    def __init__(
        self,
        on_message: Callable[[int, str, str, bytes, int | None], None],
        on_error: Callable[[str], None],
        on_close: Callable[[], None],
    ) -> None:
        super().__init__()
        self._on_message, self._on_error, self._on_close = on_message, on_error, on_close
        self._cause: BaseException | None = None
        self.lame_duck = asyncio.Event()
        self.advertised: object = None

    async def open(
        self,
        url: str,
        login: Credential | KeyPair | None,
        tls: ssl.SSLContext | None,
        seconds: float,
    ) -> None:
        options: dict[str, Any] = {}
        if login is not None:
            key = login.key if isinstance(login, Credential) else login
            options["signature_cb"] = lambda nonce: base64.b64encode(key.sign(nonce.encode()))
            if isinstance(login, Credential):
                options["user_jwt_cb"] = login.jwt.encode
            else:
                self._public_nkey = key.public
        if tls is not None and not url.startswith("ws://"):
            self._private_tls = tls
        try:
            async with asyncio.timeout(seconds):
                await self.connect(
                    [url],
                    name="meshwatch",
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=int(seconds) + 1,
                    pending_size=-1,  # Else a frozen broker blocks publish past any timeout.
                    error_cb=self._remember,
                    lame_duck_mode_cb=self._announce_lame_duck,
                    **options,
                )
            if not self.is_connected:
                raise ConnectionError("it hung up during the handshake")
        except BaseException as error:
            await self.shut()
            if not isinstance(error, Exception):
                raise
            cause = error if isinstance(error, TimeoutError) else self._cause or error
            if re.search("authorization violation|authentication (exp|rev)", str(cause), re.I):
                raise Refused(f"{url} refused the connection: {brief(str(cause))}") from None
            raise Unreachable(f"cannot reach {url}: {explain(cause)}", "broker") from None

    async def shut(self) -> None:
        """Close within a bounded time, even when the broker is frozen."""
        transport = self._transport
        closing = asyncio.ensure_future(self._close_quietly())
        try:
            await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        finally:
            closing.cancel()
            if isinstance(transport, TcpTransport) and transport._bare_io_writer is not None:
                # Beneath any TLS, whose own abort crashes once closed on Python 3.11.2.
                transport._bare_io_writer.transport.abort()
            elif isinstance(transport, WebSocketTransport) and transport._client is not None:
                await transport._client.close()

    @property
    def info(self) -> dict[str, Any]:
        return self._server_info

    _private_tls: ssl.SSLContext | None = None

    @property
    def ssl_context(self) -> ssl.SSLContext:
        # Not passed as `tls=`, which would demand TLS of a nats:// broker that offers none.
        return self._private_tls or ssl.create_default_context()

    async def _close_quietly(self) -> None:
        with suppress(Exception):
            await self.close()

    async def _remember(self, error: Exception) -> None:
        self._cause = error

    async def _announce_lame_duck(self) -> None:
        self.lame_duck.set()

    async def _connect_to_server(self, s: Srv) -> None:
        s.reconnects = 1  # Spends the one retry that nats-py insists on.
        if s.uri.scheme not in ("ws", "wss"):
            await super()._connect_to_server(s)
            return
        self._transport = transport = WebSocketTransport()
        guard = aiohttp.TraceConfig()
        guard.on_request_redirect.append(_refuse_redirect)
        guard.freeze()
        transport._client.trace_configs.append(guard)
        self._transport_encrypted = s.uri.scheme == "wss"
        patience = self.options["connect_timeout"]
        if self._transport_encrypted:
            await transport.connect_tls(s.uri, self.ssl_context, 0, patience)
        else:
            await transport.connect(s.uri, 0, patience)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        # The original dies on a malformed subject or header, and its per-subscription queues
        # lose the order that a marker relies on.
        status = re.match(rb"NATS/1\.0 (\d{3})", headers or b"")
        self._on_message(
            sid,
            subject.decode(errors="replace"),
            reply.decode(errors="replace"),
            bytes(data),
            int(status[1]) if status else None,
        )

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # Withheld from nats-py, which would pile them up as places to reconnect to.
        if advertised := info.get("connect_urls"):
            self.advertised = advertised
        await super()._process_info(info | {"connect_urls": None}, initial_connection)

    async def _process_err(self, err_msg: str) -> None:
        self._on_error(err_msg.strip("'"))
        await super()._process_err(err_msg)

    async def _read_loop(self) -> None:
        try:
            await super()._read_loop()
        finally:
            self._on_close()


async def _refuse_redirect(*_: object) -> None:
    raise ConnectionError("it redirects elsewhere, and only named addresses are contacted")


def explain(error: BaseException) -> str:
    """Why a connection failed, in an operator's words."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        error = error.certificate_error
    elif isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    elif isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"bad certificate: {error.verify_message} (name a private CA with --ca-file)"
    if isinstance(error, ssl.SSLError):
        reason = (error.reason or str(error)).lower().replace("_", " ")
        if re.search("certificate|unknown ca", reason):
            return f"it refused our client certificate ({reason}); see --cert-file"
        return f"the TLS handshake failed: {reason}"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return brief(str(error) or type(error).__name__, 200)
