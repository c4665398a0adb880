"""`meshwatch view`, which is also plain `meshwatch`."""

from functools import partial

import click

from meshwatch.cli.attach import attach_options
from meshwatch.cli.check_options import loop_options, selection_options
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.store.attachment import Attachment
from meshwatch.store.config import load_config

EXAMPLES = """\b
Examples:
  meshwatch                                  a lab of its own, to try things on
  meshwatch --target prod --readonly
  meshwatch --target prod --target staging   a line for each
  meshwatch --watcher https://watch.internal:9470 --token-file team.token
  meshwatch --lab --nodes 3 --interval 2
  meshwatch --url wss://mesh.internal --creds mesh.creds --suite core
"""
theme_option = click.option(
    "--theme",
    metavar="NAME",
    help="dark, light, high-contrast, colour-blind-safe or one of your own.",
)


@click.command("view", epilog=EXAMPLES)
@target_options(checks=True, several=True)
@attach_options
@selection_options
@loop_options()
@click.option(
    "--readonly",
    is_flag=True,
    help="Allow no baseline or snapshot update, marker, lasting check, lab fault or live send.",
)
@theme_option
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    selection: Selection,
    loop: LoopOptions,
    readonly: bool,
    theme: str | None,
) -> None:
    """Run the checks in a loop and show them live, or show a watcher's. With no target, it opens
    on the lab."""
    # Imported here, so that help and completion stay quick.
    from meshwatch.cli import view_sources
    from meshwatch.tui.app import ViewApp
    from meshwatch.tui.keys import Keymap
    from meshwatch.tui.launch import show
    from meshwatch.tui.themes import Themes

    config = load_config()
    if watcher:
        first, targets = view_sources.of_watcher(watcher, where, selection, loop)
    else:
        first, targets = view_sources.on_this_machine(config, where, selection, loop)
    source, *beside = (targets[name]() for name in first)
    keys, themes = Keymap(config), Themes(theme, config.theme)
    app = partial(ViewApp, source, keys, themes, readonly=readonly, beside=beside, targets=targets)
    raise SystemExit(show(app))
