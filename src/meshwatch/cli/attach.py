"""The options that make a command use a team's watcher, in place of a mesh and a data folder."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from meshwatch.cli.options import Command, grouped
from meshwatch.cli.target_options import TargetChoice
from meshwatch.model.addresses import WEB_SCHEMES, read_address
from meshwatch.model.errors import InputError
from meshwatch.model.text import Secret
from meshwatch.store.attachment import Attachment

if TYPE_CHECKING:
    from meshwatch.service.client import RemoteWatcher

T = TypeVar("T")
_URL, _TOKEN = "MESHWATCH_WATCHER", "MESHWATCH_TOKEN_FILE"


def token_option(help: str) -> Callable[[Command], Command]:
    path = click.Path(path_type=Path)
    return click.option("--token-file", type=path, metavar="FILE", envvar=_TOKEN, help=help)


def attach_options(command: Command) -> Command:
    """Gives the command `watcher: Attachment | None`. It goes below `target_options`."""
    options = [
        click.option("--watcher", metavar="URL", help=f"The team's watcher, or set {_URL}."),
        token_option(f"Its token, or set {_TOKEN}."),
        click.option(
            "--watcher-ca",
            type=click.Path(path_type=Path),
            metavar="FILE",
            envvar="MESHWATCH_WATCHER_CA",
            help="Its certificate's private CA.",
        ),
    ]
    return grouped("watcher", options, _gather)(command)


def _gather(given: dict[str, Any]) -> Attachment | None:
    flag, token, ca_file = map(given.pop, ("watcher", "token_file", "watcher_ca"))
    where: TargetChoice = given["where"]
    elsewhere = where.lab or where.reference or "urls" in where.flags
    if flag is None and (elsewhere or not os.environ.get(_URL, "").strip()):
        return None  # A flag that names a mesh overrides the variable.
    if elsewhere or where.flags:
        name = "--url, --lab or --reference" if elsewhere else f"--{next(iter(where.flags))}"
        raise click.UsageError(
            f"{name.replace('_', '-')} does not go with a watcher, which has its own settings"
        )
    try:
        url = read_address((os.environ[_URL] if flag is None else flag).strip(), WEB_SCHEMES)
    except ValueError as error:
        raise InputError(
            f"{_URL if flag is None else '--watcher'} is not usable: {error}"
        ) from None
    if token is None:
        raise click.UsageError(f"a watcher needs its token: give --token-file, or set {_TOKEN}")
    return Attachment(url, read_watcher_token(token), ca_file)


def read_watcher_token(path: Path) -> Secret:
    from meshwatch.store.secrets import read_token

    token = read_token(path)
    if not (token.reveal().isascii() and token.reveal().isprintable()):
        raise InputError(
            f"the token in {path} is not plain ASCII; `openssl rand -hex 32` makes one"
        )
    return token


def use_watcher(
    attachment: Attachment, where: TargetChoice, work: "Callable[[RemoteWatcher], Awaitable[T]]"
) -> T:
    """For a command that asks and ends. A watcher that does not answer raises `Unanswered`."""
    import asyncio

    from meshwatch.service.client import RemoteWatcher

    async def run() -> T:
        return await work(RemoteWatcher(attachment, where.name))

    return asyncio.run(run())
