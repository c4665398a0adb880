"""Where `watch` listens, and who may ask it."""

import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from meshwatch.cli.attach import read_watcher_token, token_option
from meshwatch.cli.options import Command, grouped
from meshwatch.cli.terminal import warn
from meshwatch.model.addresses import is_loopback_host
from meshwatch.model.text import Secret
from meshwatch.service.api import Api, Served
from meshwatch.service.certificate import ServedCertificate
from meshwatch.service.guard import Guard, Role
from meshwatch.service.listener import bind, origin, serving
from meshwatch.store.attachment import Advert, Attachment
from meshwatch.wire.serving import LOOPBACK

Address = tuple[str, int]
_FILE = click.Path(path_type=Path)


@dataclass
class Listening:
    team: Address | None
    metrics: Address | None
    tokens: dict[Role, Secret]
    certificate: ServedCertificate | None
    _sockets: dict[str, socket.socket] = field(default_factory=dict)

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Before anything starts, so that a port which is taken costs the mesh nothing."""
        wanted = {"team": self.team, "metrics": self.metrics, "local": (LOOPBACK, 0)}
        with ExitStack() as stack:
            self._sockets = {it: stack.enter_context(bind(*at)) for it, at in wanted.items() if at}
            yield

    @asynccontextmanager
    async def serving(self, targets: Sequence[Served]) -> AsyncIterator[None]:
        """A view on this machine gets a port and a token of its own, through the data folder."""
        api, local = Api({it.feed.target.name: it for it in targets}), self._sockets["local"]
        own = Attachment(origin(local), Secret(secrets.token_hex()))
        async with AsyncExitStack() as stack:
            app = api.app(Guard({Role.OPERATOR: own.token}), metrics=False)
            await stack.enter_async_context(serving(app, local))
            for it in targets:
                stack.enter_context(Advert(it.feed.target).posted(own))
                it.judges.resume()
            if metrics := self._sockets.get("metrics"):
                await stack.enter_async_context(serving(api.app(Guard({}), watcher=False), metrics))
                warn(f"metrics on {origin(metrics)}/metrics")
            if team := self._sockets.get("team"):
                tls = self.certificate.context if self.certificate else None
                await stack.enter_async_context(serving(api.app(Guard(self.tokens)), team, tls))
                warn(f"listening on {origin(team, tls=bool(tls))}")
            yield


def listen_options(command: Command) -> Command:
    """Gives the command `listening: Listening`."""
    address: dict[str, Any] = {"metavar": "[HOST:]PORT", "callback": _address}
    file: dict[str, Any] = {"metavar": "FILE", "type": _FILE}
    options = [
        click.option(
            "--listen", **address, help="Serve the team, on loopback unless HOST says otherwise."
        ),
        token_option("The token that may give orders."),
        click.option("--read-token-file", **file, help="A second token, which can only read."),
        click.option("--tls-listen-cert", **file, help="Serve TLS with this certificate."),
        click.option("--tls-listen-key", **file, help="That certificate's key."),
        click.option("--behind-proxy", is_flag=True, help="A proxy in front provides TLS."),
        click.option(
            "--metrics", **address, help="Serve only Prometheus metrics here, with no token."
        ),
    ]
    return grouped("listening", options, _gather)(command)


def _gather(given: dict[str, Any]) -> Listening:
    team, metrics, token = map(given.pop, ("listen", "metrics", "token_file"))
    extras = [
        given.pop(it)
        for it in ("read_token_file", "tls_listen_cert", "tls_listen_key", "behind_proxy")
    ]
    read_token, certificate, key, behind_proxy = extras
    if team is None:
        if any(extras):
            raise click.UsageError("the options for tokens, TLS and a proxy go with --listen")
        return Listening(None, metrics, {}, None)
    if token is None:
        raise click.UsageError("--listen needs --token-file; `openssl rand -hex 32` makes a token")
    if key and not certificate:
        raise click.UsageError("--tls-listen-key needs --tls-listen-cert")
    if not (is_loopback_host(team[0]) or certificate or behind_proxy):
        raise click.UsageError(
            "beyond loopback the token would travel in the clear; give --tls-listen-cert and "
            "--tls-listen-key, or --behind-proxy if a proxy provides TLS"
        )
    files = {Role.OPERATOR: token, Role.READER: read_token}
    tokens = {role: read_watcher_token(file) for role, file in files.items() if file}
    if len({it.reveal() for it in tokens.values()}) < len(tokens):
        raise click.UsageError("the two tokens are the same, so a reader could give orders")
    tls = ServedCertificate(certificate, key) if certificate else None
    return Listening(team, None if team == metrics and team[1] else metrics, tokens, tls)


def _address(ctx: click.Context, param: click.Parameter, text: str | None) -> Address | None:
    if text is None:
        return None
    host, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65536):
        raise click.BadParameter("give PORT or HOST:PORT")
    return host.strip("[]") or LOOPBACK, int(port)
