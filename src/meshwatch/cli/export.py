"""`meshwatch export`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from meshwatch.cli.options import TargetChoice, read_flags, setting_option, target_options
from meshwatch.cli.terminal import say
from meshwatch.model.errors import InputError
from meshwatch.model.text import printable
from meshwatch.store.baseline import load_baseline
from meshwatch.store.bundle import default_name, write_bundle
from meshwatch.store.history import History, history_path

EXAMPLES = """\b
Examples:
  meshwatch export --target prod
  meshwatch export --target prod incident.json && meshwatch open incident.json
"""


@click.command("export", epilog=EXAMPLES)
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The same as giving FILE.",
)
@target_options(connects=False)
@setting_option("baseline")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(
    where: TargetChoice, file: Path | None, output: Path | None, baseline: str | None, force: bool
) -> None:
    """Write the target's timeline and evidence as one redacted bundle, and print its path."""
    target = replace(where.named(), **read_flags({"baseline": baseline}))
    path = output or file or Path()
    if path.is_dir():
        path /= default_name(target)
    if path.exists() and not force:
        raise InputError(f"{path} exists; replace it with --force")
    stored = history_path(target)
    with closing(History(stored if stored.exists() else None)) as history:
        write_bundle(path, target, history, load_baseline(target))
    say(printable(str(path)))
