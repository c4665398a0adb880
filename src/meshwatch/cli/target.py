"""`meshwatch target`."""

from pathlib import Path
from typing import Any

import click

from meshwatch.cli.options import choice, stacked
from meshwatch.cli.target_options import read_flags, setting_option
from meshwatch.cli.terminal import say, say_json, warn
from meshwatch.model.addresses import reveal
from meshwatch.model.errors import InputError
from meshwatch.model.target import SETTINGS, Target
from meshwatch.model.text import printable
from meshwatch.store import places
from meshwatch.store.config import add_target, config_path, load_config, remove_target
from meshwatch.wire.pipes import descriptor_named

_FLAGS = [name for name, setting in SETTINGS.items() if not setting.lab_only and name != "urls"]


@click.group(
    "target",
    epilog="\b\nExample:\n  meshwatch target add prod --url wss://mesh.internal --creds prod.creds",
)
def command() -> None:
    """Add, list and remove the named targets in config.toml."""


@command.command(
    "add",
    epilog="\b\nExample:\n  meshwatch target add prod --url wss://a.internal \\\n"
    "    --url wss://b.internal --creds prod.creds --api https://mesh.internal",
)
@click.argument("name")
@click.option("--url", "urls", metavar="URL", multiple=True, help="A broker's address. Repeatable.")
@stacked([setting_option(name) for name in _FLAGS])
def add(name: str, urls: tuple[str, ...], **texts: str | None) -> None:
    """Name a mesh. Files are recorded by their paths, not copied."""
    parsed = read_flags({"urls": ",".join(urls) or None, **texts})
    if not Target(**parsed).addresses:
        raise InputError("a target needs an address: give --url")
    for value in parsed.values():
        if isinstance(value, Path) and descriptor_named(value) is not None:
            raise InputError(f"{value} ends with this command, and a target needs a lasting file")
    add_target(name, {key: _stored(value, texts.get(key)) for key, value in parsed.items()})
    for key, value in parsed.items():
        if isinstance(value, Path) and key not in ("baseline", "snapshots") and not value.exists():
            warn(printable(f"{value} does not exist yet"))
    warn(f"added {name.strip().lower()} to {config_path()}")


@command.command("list", epilog="\b\nExample:\n  meshwatch target list --format json")
@click.option("--format", "form", type=choice("text", "json"), default="text")
def list_targets(form: str) -> None:
    """List the named targets."""
    config = load_config()
    targets = [Target(name, "config", **settings) for name, settings in config.targets.items()]
    if form == "json":
        say_json([target.to_json() for target in targets])
    elif not targets:
        warn(f"{config.path} names no targets")
    else:
        width = max(len(target.name) for target in targets)
        for target in targets:
            say(f"{target.name:<{width}}  {' '.join(target.urls or target.addresses)}")


@command.command("remove", epilog="\b\nExample:\n  meshwatch target remove staging")
@click.argument("name")
def remove(name: str) -> None:
    """Forget a target's settings. Its baseline and history are kept."""
    remove_target(name)
    kept = places.target_dir(Target(name.strip().lower(), "config"))
    warn(
        f"removed {name.strip().lower()}" + (f"; its data stays in {kept}" if kept.exists() else "")
    )


def _stored(value: Any, text: str | None) -> object:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, tuple):
        return list(map(reveal, value))
    if isinstance(value, str):
        return reveal(value)
    return value if isinstance(value, bool | float) else str(text).strip()
