"""The watcher's side of `exchange.py`: it keeps a judge running for each client that calls."""

import asyncio
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.rollout.request import Request
from meshwatch.service.exchange import Call, Exchange, Reply
from meshwatch.service.guard import Refusal
from meshwatch.store.files import try_lock

MOST_JUDGES = 4
"""At once, for one target. Each runs checks of its own."""
_MOST_STARTS = 5
_KEPT_SECONDS = 24 * 3600
_WAIT_SECONDS, _POLL_SECONDS = 1.0, 0.05


class Judges:
    def __init__(
        self,
        folder: Path,
        module: str,
        launch: Callable[[Request, str], bytes],
        descriptors: Sequence[int] = (),
    ) -> None:
        """A judge runs `module`, with its exchange's folder as its argument. Its input is what
        `launch` makes of the request and of who sent it. It inherits `descriptors`."""
        self._folder, self._module, self._launch = folder, module, launch
        self._descriptors = descriptors
        self._running: list[subprocess.Popen[bytes]] = []
        self._starts = Counter[Path]()
        self._in_turn = threading.Lock()

    def resume(self) -> None:
        """Restart the judge of each unfinished deploy, so that it ends even with no client left."""
        for exchange in map(Exchange, self._folder.glob("*")):
            if (last := exchange.last_call()) and last[0].deploying:
                with suppress(InputError, OSError, Refusal):  # Its client is told, if it calls.
                    self._deliver(exchange, last[0], "")

    async def answer(self, call: Call, by: str) -> Reply:
        """As soon as there is news, or else after a second."""
        exchange = Exchange.within(self._folder, call.request.wishes.id)

        def deliver() -> None:
            with self._in_turn:
                self._deliver(exchange, call, by)

        await asyncio.to_thread(deliver)
        nothing = Reply(heard=call.heard, may_deploy=call.deploying)
        for _ in range(int(_WAIT_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            if (reply := exchange.reply(call.heard)) != nothing:
                break
        return reply

    def _deliver(self, exchange: Exchange, call: Call, by: str) -> None:
        self._running = [it for it in self._running if it.poll() is None]
        if exchange.is_finished:
            return
        if not exchange.folder.exists():
            if len(self._running) >= MOST_JUDGES:
                raise Refusal(429, f"{MOST_JUDGES} gates are being judged already")
            self._remove_old()
        launch = self._launch(call.request, by)
        exchange.write_call(call)
        if (lock := try_lock(exchange.lock)) is None:
            return  # Its judge is running. An earlier watcher may have started it.
        with lock:
            if not exchange.is_finished:
                self._start(exchange, launch, lock.fileno())

    def _start(self, exchange: Exchange, launch: bytes, lock: int) -> None:
        self._starts[exchange.folder] += 1
        if self._starts[exchange.folder] > _MOST_STARTS:
            raise Refusal(500, "its judge keeps being killed; look at the memory on its machine")
        with exchange.log.open("ab") as log, exchange.report.open("wb") as report:
            judge = subprocess.Popen(
                [sys.executable, "-X", "utf8", "-P", "-m", self._module, str(exchange.folder)],
                stdin=subprocess.PIPE,
                stdout=report,
                stderr=log,
                pass_fds=[lock, *self._descriptors],
                start_new_session=True,  # It outlives a watcher that is killed.
            )
        self._running.append(judge)
        assert judge.stdin is not None
        with suppress(BrokenPipeError), judge.stdin:
            judge.stdin.write(launch)

    def _remove_old(self) -> None:
        for folder in self._folder.glob("*"):
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(folder)
                    self._starts.pop(folder, None)
