"""Standard output and signals, as every headless command treats them."""

import asyncio
import os
import signal
from collections.abc import Callable

import click


def say(text: str) -> None:
    """Data, on stdout, flushed."""
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def warn(text: str) -> None:
    """Diagnostics, on stderr."""
    click.echo(text, err=True, color=False if os.environ.get("NO_COLOR") else None)


def on_interrupt(stop: Callable[[], object]) -> None:
    """Turn Ctrl+C, SIGTERM and a closed terminal into an orderly stop, with its clean-up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)
