"""One real `nats-server` process, which keeps its ports across restarts."""

import asyncio
import json
import os
import shutil
import signal
import sys
from asyncio.subprocess import Process
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.protocol.jsontext import Json
from meshwatch.wire.child import tethered
from meshwatch.wire.serving import LOOPBACK, reserve_port

_START_SECONDS = 30


def broker_binary() -> str:
    places = [os.environ.get("PATH", ""), str(Path(sys.executable).parent), "/usr/sbin"]
    if found := shutil.which("nats-server", path=os.pathsep.join(places)):
        return found
    raise InputError(
        "the lab needs nats-server, and none was found. Install it (`apt install nats-server`, "
        "`brew install nats-server`, or `make broker` in a checkout), or name a mesh of your own "
        "with --url, --target or MESH_WS_URL"
    )


class Node:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder / name
        self.folder.mkdir()
        self._holders = {use: reserve_port() for use in ("client", "websocket", "route", "gateway")}
        self.ports: dict[str, int] = {use: s.getsockname()[1] for use, s in self._holders.items()}
        self.url = f"nats://{LOOPBACK}:{self.ports['client']}"
        self.ws_url = f"ws://{LOOPBACK}:{self.ports['websocket']}"
        self.process: Process | None = None
        self._running = AsyncExitStack()

    def listeners(self) -> Json:
        """The settings that every node has."""
        # The lab shares its machine, where a client may need more than the usual 2 s to log in.
        login = {"authorization": {"timeout": 15}}
        return {
            "server_name": self.name,
            "listen": f"{LOOPBACK}:{self.ports['client']}",
            "websocket": {
                "listen": f"{LOOPBACK}:{self.ports['websocket']}",
                "no_tls": True,
                **login,
            },
            **login,
            "max_control_line": 262144,  # As the real server's: a JWT for a pool of keys is long.
            "ports_file_dir": str(self.folder),
            "logfile": str(self.folder / "broker.log"),
            "logfile_size_limit": 8 * 1024 * 1024,
        }

    async def start(self, config: Json) -> None:
        """Start, or restart, and return once it takes connections."""
        await self.stop()
        path = self.folder / "broker.conf"
        path.write_text(json.dumps(config, indent=1))
        with (self.folder / "start.log").open("wb") as log:
            self.process = await self._running.enter_async_context(
                tethered([broker_binary(), "-c", str(path)], stdout=log, stderr=log)
            )
        async with asyncio.timeout(_START_SECONDS):
            # The broker writes this file once all its listeners are up.
            while not any(self.folder.glob(f"*_{self.process.pid}.ports")):
                if self.process.returncode is not None:
                    said = " ".join(log.read_text()[-400:] for log in self.folder.glob("*.log"))
                    raise InputError(f"the lab's nats-server did not start: {said.strip()}")
                await asyncio.sleep(0.005)

    async def stop(self, how: signal.Signals = signal.SIGTERM, seconds: float = 2) -> None:
        """Signal it, wait for it to go, and kill it if it will not."""
        if self.process is not None:
            with suppress(ProcessLookupError, TimeoutError):
                self.process.send_signal(how)
                await asyncio.wait_for(self.process.wait(), seconds)
        self.process = None
        await self._running.aclose()

    async def remove(self) -> None:
        await self.stop(signal.SIGKILL)
        for holder in self._holders.values():
            holder.close()
