"""Running the view as a process: signals, clean-up on every way out, and the last word."""

import asyncio
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from meshwatch.engine.watcher import WatcherFailed
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.text import printable, redact
from meshwatch.tui.app import ViewApp
from meshwatch.tui.driver import LoopDriver
from meshwatch.tui.terminal import this_terminal
from meshwatch.wire.inherited import is_ignored

_SCREEN_SECONDS = 3.0
_PATIENT_SECONDS = 2.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def show(make_app: Callable[..., ViewApp]) -> int:
    """Run the view to its end and give the exit code. Raises InputError if it cannot start."""
    app = make_app(terminal=this_terminal())
    app.driver_class = LoopDriver
    # The app cannot end while a write to a stalled terminal blocks it.
    last_resort = threading.Timer(_SCREEN_SECONDS, _abandon, [app])
    last_resort.daemon = True

    async def run() -> None:
        loop = asyncio.get_running_loop()

        def interrupted(*_: object) -> None:
            _handle_signals(_ignore)
            last_resort.start()
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(app.exit)

        _handle_signals(interrupted)
        await app.run_async()

    try:
        asyncio.run(run())
    finally:
        _handle_signals(_ignore)  # The clean-up is bounded.
        last_resort.cancel()
        _clean_up(app)
    if isinstance(app.crash, InputError | Missing | Unusable):
        raise app.crash
    if isinstance(failure := app.crash, WatcherFailed):
        _print("".join([*getattr(failure, "__notes__", ()), f"The monitor stopped: {failure}"]))
        return 1
    if app.crash is not None:
        _print("".join(traceback.format_exception(app.crash)) + "meshwatch crashed.")
        return 1
    return app.return_code or 0


def _handle_signals(handler: "signal._HANDLER", *numbers: signal.Signals) -> None:
    for number in numbers or _SIGNALS:
        if not is_ignored(number):
            signal.signal(number, handler)


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, a child process does not inherit it."""


def _clean_up(app: ViewApp) -> None:
    _handle_signals(signal.SIG_DFL, signal.SIGINT)  # The watcher would finish by itself.
    slow = threading.Timer(
        _PATIENT_SECONDS, _print, ["Cleaning up on the mesh; Ctrl+C skips the wait."]
    )
    slow.start()
    finished = _close(app)
    slow.cancel()
    try:
        sys.stderr.flush()
        (sys.__stderr__ or sys.stderr).flush()
    except OSError:  # The terminal is gone, and Python would exit 120 when its own flush fails.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if not finished:
        _print("The clean-up did not finish in time; `meshwatch cleanup` removes what is left.")


def _close(app: ViewApp) -> bool:
    closed = [watch.close() for watch in list(app.watches)]
    return all(closed)


def _abandon(app: ViewApp) -> None:
    _close(app)
    os._exit(1 if app.crash else 0)


def _print(text: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(printable(redact(text), lines=True), file=sys.stderr)
