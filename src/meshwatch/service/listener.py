"""A listening socket that stalled or numerous clients cannot use up."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from meshwatch.model.errors import InputError

# Each takes a descriptor, and the checks need descriptors too.
MAX_CONNECTIONS = 256
BUSY = web.AppKey("busy", set[object])
"""The connections that are serving a request which has shown a token."""


def bind(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        return socket.create_server((str(found[0][4][0]), port), family=found[0][0])
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "that is no host's name"
        raise InputError(f"cannot listen on {host}:{port}: {why.partition(' (')[0]}") from None


def origin(listener: socket.socket, *, tls: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    return f"http{'s' * tls}://{f'[{host}]' if ':' in host else host}:{port}"


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    busy = app[BUSY] = set()
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True, lingering_time=1
    )
    await runner.setup()
    handlers = runner.server
    assert handlers is not None

    def accept() -> web.RequestHandler:
        """At the limit the oldest idle connection is closed, so idle ones keep nobody out."""
        connections = [it for it in handlers.connections if it.transport]
        idle = (it for it in connections if it not in busy)
        if len(connections) >= MAX_CONNECTIONS and (oldest := next(idle, None)):
            assert oldest.transport is not None
            oldest.transport.abort()
            oldest.force_close()
        return handlers()

    server = await asyncio.get_running_loop().create_server(
        accept, sock=listener, ssl=tls, ssl_handshake_timeout=5 if tls else None, backlog=32
    )
    try:
        yield
    finally:
        server.close()
        await runner.cleanup()
