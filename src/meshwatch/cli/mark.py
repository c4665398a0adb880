"""`meshwatch mark`."""

from contextlib import closing

import click

from meshwatch.cli.options import TargetChoice, target_options
from meshwatch.cli.terminal import warn
from meshwatch.model.timeline import Marker
from meshwatch.store.history import History, history_path

EXAMPLES = """\b
Examples:
  meshwatch mark --target prod "deploy 0.6.2"
  meshwatch mark --lab rehearsal
"""


@click.command("mark", epilog=EXAMPLES)
@click.argument("text", nargs=-1, required=True)
@target_options(connects=False)
def command(where: TargetChoice, text: tuple[str, ...]) -> None:
    """Drop a marker. From here on the verdict counts afresh."""
    target = where.named()
    marker = Marker.by_operator(" ".join(text))
    with closing(History(history_path(target))) as history:
        history.mark(marker)
    warn(f'marked "{marker.text}" on {target.name}')
