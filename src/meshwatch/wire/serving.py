"""Small HTTP servers on loopback, for the lab and for a check's mocks."""

import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from aiohttp import web

LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def serve(
    routes: Iterable[web.AbstractRouteDef] | web.Application, port: int = 0
) -> AsyncIterator[str]:
    """Serve until the block ends, and give the origin. Port 0 takes a free one."""
    if isinstance(routes, web.Application):
        app = routes
    else:
        app = web.Application()
        app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        # Bound here, since asyncio passes over a socket that it cannot make.
        await web.SockSite(runner, socket.create_server((LOOPBACK, port))).start()
        yield f"http://{LOOPBACK}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def reserve_port() -> socket.socket:
    """Hold a free port for a server that starts later or restarts.

    While the socket is open the system gives the port to nobody who asks for a free one, yet a
    server that names it can bind it, since this socket never listens.
    """
    holder = socket.socket()
    holder.bind((LOOPBACK, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder
