"""`meshwatch rollout`."""

from pathlib import Path

import click

from meshwatch.cli.gating import format_option, gate_options, version_option
from meshwatch.cli.judging import Caller, judge_here, judge_on_watcher
from meshwatch.cli.options import Seconds
from meshwatch.cli.target_options import TargetChoice
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.target import SETTINGS
from meshwatch.model.timeline import Marker
from meshwatch.rollout.command import DeployCommand
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.request import Request
from meshwatch.store.attachment import Attachment

EXAMPLES = """\b
Examples:
  meshwatch rollout --target prod --name "0.6.2" -- ./deploy.sh
  meshwatch rollout --target prod --format markdown -- ./deploy.sh >> "$GITHUB_STEP_SUMMARY"
  meshwatch rollout --target prod --expect-version 0.6.2 -- kubectl apply -f mesh.yaml
  meshwatch rollout --lab -- meshwatch lab restart

\b
Exit: 0 proceed, 1 roll back, 2 bad usage or input, 3 hold. A deploy that fails never gives 0.
"""
_STDERR = 2


@click.command("rollout", epilog=EXAMPLES, context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND [ARG]...", nargs=-1, required=True)
@click.option("--name", "title", metavar="TEXT", help="For the marker.  [default: the command's]")
@click.option(
    "--max-outage",
    type=Seconds(zero=True),
    metavar="S",
    help="Hold if a part of the mesh is away for longer during the deploy.",
)
@click.option(
    "--deploy-timeout",
    type=Seconds(),
    metavar="S",
    help="End the command if it runs for longer.  [default: never]",
)
@version_option
@gate_options
@format_option
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    selection: Selection,
    loop: LoopOptions,
    timeout: float,
    verbose: bool,
    words: tuple[str, ...],
    title: str | None,
    max_outage: float | None,
    deploy_timeout: float | None,
    version: str | None,
    form: str,
) -> None:
    """Find the mesh fit, run the deploy command, and judge what it did.

    --timeout counts from the command's end. With a --format other than text, the command's
    output goes to stderr.
    """
    # Its arguments may hold secrets, so they stay out of the name.
    name = Marker.by_operator(Path(words[0]).name if title is None else title).text
    deploy = DeployCommand(
        words, stdout=None if form == "text" else _STDERR, timeout=deploy_timeout
    )
    wishes = Wishes(name, selection, timeout, version or "", max_outage)
    request = Request("rollout", wishes, loop, form, verbose)
    if watcher:
        return judge_on_watcher(request, watcher, where.name, Caller(deploy))
    with where.opened(selection.checks()) as target:
        if where.lab:
            deploy.variables[SETTINGS["lab_url"].variable] = str(target.lab_url)
        return judge_here(request, target, Caller(deploy))
