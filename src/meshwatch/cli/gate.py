"""`meshwatch gate`."""

from dataclasses import replace

import click

from meshwatch.cli.gating import after_option, format_option, gate_options, version_option
from meshwatch.cli.judging import Caller, judge_here, judge_on_watcher
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.request import Request
from meshwatch.store.attachment import Attachment

EXAMPLES = """\b
Examples:
  meshwatch gate --target prod --sweeps 5 --timeout 600
  meshwatch gate --target prod --after 0.6.2
  meshwatch gate --target prod --since marker
  meshwatch gate --url wss://a.internal --url wss://b.internal --format json

\b
Exit: 0 proceed, 1 roll back, 2 bad usage or input, 3 hold.
"""


@click.command("gate", epilog=EXAMPLES)
@after_option
@version_option
@gate_options
@click.option(
    "--since",
    type=choice("marker"),
    help="Also count what any process has stored since your last marker.",
)
@format_option
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    selection: Selection,
    loop: LoopOptions,
    timeout: float,
    since: str | None,
    after: str | None,
    version: str | None,
    verbose: bool,
    form: str,
) -> None:
    """Sweep until the verdict is to proceed or to roll back, and exit with it.

    By itself it judges conformance alone. After `mark --before` it also judges what has survived
    the deploy, and --after makes sure of that.
    """
    wishes = Wishes(after or "", selection, timeout, version or "")
    request = Request("gate", wishes, replace(loop, since_marker=since is not None), form, verbose)
    if watcher:
        return judge_on_watcher(request, watcher, where.name, Caller())
    with where.opened(selection.checks()) as target:
        return judge_here(request, target, Caller())
