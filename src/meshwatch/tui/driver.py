"""Reading keys and writing paints in the event loop itself.

Textual has a thread for each, and on a busy machine every hand-over between threads waits for a
core. Its threads also spin or hang once the terminal is closed, and read only strict UTF-8.
"""

import asyncio
import codecs
import os
import select
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from textual._xterm_parser import XTermParser
from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from meshwatch.tui.terminal import this_terminal
from meshwatch.wire.inherited import is_ignored


class LoopDriver(LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._parser = XTermParser()
        self._decoder = codecs.getincrementaldecoder(this_terminal().encoding)(errors="replace")
        self._lone_escape: asyncio.TimerHandle | None = None
        """Only a pause tells the Escape key from the start of a longer sequence."""

    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        self._loop.add_reader(self.fileno, self._read)

    def disable_input(self) -> None:
        self._loop.remove_reader(self.fileno)
        super().disable_input()

    def run_input_thread(self) -> None:
        pass

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)

    def write(self, data: str) -> None:
        screen = sys.__stderr__
        assert screen is not None
        unwritten = data.encode(screen.encoding, "replace")
        with suppress(OSError):  # The terminal is closed, which `_read` deals with.
            while unwritten:
                select.select([], [screen], [])  # Another program may have made it non-blocking.
                unwritten = unwritten[os.write(screen.fileno(), unwritten) :]

    def _read(self) -> None:
        try:
            typed = os.read(self.fileno, 4096)
        except BlockingIOError:
            return
        except OSError:
            typed = b""
        if not typed:
            self._loop.remove_reader(self.fileno)
            if not is_ignored(signal.SIGHUP):  # Under nohup the watch goes on.
                self._app.exit()
        elif text := self._decoder.decode(typed):
            self._dispatch(self._parser.feed(text))
            if self._lone_escape:
                self._lone_escape.cancel()
            self._lone_escape = self._loop.call_later(
                ESCAPE_DELAY + 0.001, lambda: self._dispatch(self._parser.tick())
            )

    def _dispatch(self, messages: Iterable[Message]) -> None:
        try:
            for message in messages:
                self.process_message(message)
        except Exception as error:  # The loop would only log it, and no key would work again.
            self._app._handle_exception(error)
