"""Standard output and signals, as every headless command treats them."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable

import click

from meshwatch.model.errors import InputError


def say(text: str) -> None:
    """Data, on stdout, flushed."""
    try:
        _echo(text, err=False)
    except OSError as error:
        # Or Python would fail again as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise click.exceptions.Exit(128 + signal.SIGPIPE) from None
        raise InputError(f"cannot write to stdout: {error.strerror}") from None


def warn(text: str) -> None:
    """Diagnostics, on stderr."""
    try:
        _echo(text, err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def on_interrupt(stop: Callable[[], object]) -> None:
    """Turn Ctrl+C, SIGTERM and a closed terminal into an orderly stop, with its clean-up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def _echo(text: str, *, err: bool) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)
