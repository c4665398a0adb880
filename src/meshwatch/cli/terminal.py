"""Standard output and signals, as every headless command treats them."""

import codecs
import io
import json
import locale
import logging
import os
import select
import signal
import sys
from collections.abc import Callable
from typing import Any, TextIO

import click

from meshwatch.model.errors import InputError
from meshwatch.model.text import plain
from meshwatch.wire.inherited import adjust_process, is_ignored

DEBUG = "MESHWATCH_DEBUG"


class _BlockingFile(io.FileIO):
    """Waits for room, even if a program that shares the stream has made it non-blocking."""

    def write(self, data: Any) -> int:
        while True:
            written: int | None = super().write(data)
            if written is not None:
                return written
            select.select([], [self], [])


def prepare_process() -> None:
    """Make the standard streams take any text, silence libraries' logs, and raise our limits."""
    codecs.register_error("meshwatch", _as_ascii)
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            file = io.BufferedWriter(_BlockingFile(stream.fileno(), "w", closefd=False))
            setattr(
                sys, name, stream := io.TextIOWrapper(file, stream.encoding, line_buffering=True)
            )
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="meshwatch")
    if not os.environ.get(DEBUG):
        logging.captureWarnings(True)
        if sys.unraisablehook is sys.__unraisablehook__:
            sys.unraisablehook = lambda _: None
        for library in ("asyncio", "aiohttp", "py.warnings"):
            logging.getLogger(library).handlers = [logging.NullHandler()]
    adjust_process()


def can_draw(stream: TextIO | None) -> bool:
    """Whether it is a terminal that obeys colours and cursor movements."""
    return bool(stream and stream.isatty()) and os.environ.get("TERM") not in ("dumb", "unknown")


def say(text: str) -> None:
    """Data, on stdout, flushed."""
    try:
        _echo(text, err=False)
    except OSError as error:
        # Redirected, or Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise click.exceptions.Exit(128 + signal.SIGPIPE) from None
        raise InputError(f"cannot write to stdout: {error.strerror}") from None


def say_json(document: object) -> None:
    say(json.dumps(document, indent=2))


def warn(text: str) -> None:
    """Diagnostics, on stderr."""
    try:
        _echo(text, err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def on_interrupt(stop: Callable[[], object]) -> None:
    """Turn Ctrl+C, SIGTERM and a closed terminal into an orderly stop, with its clean-up."""
    import asyncio  # Here, so that a command which runs no loop starts sooner.

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not is_ignored(number):
            asyncio.get_running_loop().add_signal_handler(number, stop)


def _echo(text: str, *, err: bool) -> None:
    if (stream := sys.stderr if err else sys.stdout) is None:
        return
    if stream.isatty() and not _has_our_glyphs():
        text = plain(text)
    click.echo(text, stream, color=can_draw(stream) and not os.environ.get("NO_COLOR"))


def _has_our_glyphs() -> bool:
    # Python writes UTF-8 in the C locale too, so the locale is asked.
    basic = os.environ.get("TERM", "").startswith(("dumb", "linux", "vt1", "vt2"))
    return not basic and codecs.lookup(locale.getencoding()).name == "utf-8"


def _as_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = plain(error.object[error.start : error.end])
    return text.encode("ascii", "backslashreplace").decode(), error.end
