"""`meshwatch mark`."""

import sys
from contextlib import closing, suppress

import click

from meshwatch.cli.exits import Exit
from meshwatch.cli.gating import carry_out, gate_options, guarded_deploy, say_what_was_cleared
from meshwatch.cli.options import TargetChoice
from meshwatch.cli.terminal import warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.target import Target
from meshwatch.model.text import printable
from meshwatch.model.timeline import Marker
from meshwatch.reports.rollout import preparation
from meshwatch.reports.verdicts import background
from meshwatch.store.history import History, history_path
from meshwatch.store.witnesses import WitnessStore

EXAMPLES = """\b
Examples:
  meshwatch mark --target prod "deploy 0.6.2"
  meshwatch mark --target prod --before 0.6.2 && ./deploy.sh && meshwatch gate --target prod

\b
Exit: 0 marked, 2 bad usage or input, 3 the mesh is not fit to judge (--before).
"""


@click.command("mark", epilog=EXAMPLES)
@click.argument("text", nargs=-1)
@click.option(
    "--before",
    is_flag=True,
    help="First find the mesh fit, plant witnesses and call the roll, for a `gate` after the "
    "deploy. The options below are for that.",
)
@gate_options
def command(
    where: TargetChoice,
    selection: Selection,
    loop: LoopOptions,
    timeout: float,
    verbose: bool,
    text: tuple[str, ...],
    before: bool,
) -> None:
    """Drop a marker. From here on the verdict counts afresh."""
    if not (text or before):
        raise click.UsageError("a marker needs a text")
    marker = Marker.by_operator(" ".join(text or ["deploy"]))
    if before and where.lab:
        raise click.UsageError("--lab ends with this command; use `meshwatch lab up` and its file")
    target = where.named()
    if not before:
        with closing(History(history_path(target))) as history:
            drop_marker(target, history, marker)
        return
    guarded = guarded_deploy(target, selection, loop, marker.text, verbose)
    carry_out(guarded, lambda: guarded.prepare(separate=True, timeout=timeout), afresh=True)
    outcome = guarded.outcome
    if not outcome.began or guarded.interrupted:
        warn("\n".join([printable(str(outcome.verdict)), *background(outcome.verdict)]))
        sys.exit(Exit.INCONCLUSIVE)
    for line in preparation(outcome):
        warn(line)
    warn(f'marked "{marker.text}" on {target.name}; deploy, then run `meshwatch gate`')
    say_what_was_cleared(target)


def drop_marker(target: Target, history: History, marker: Marker) -> None:
    """Store the operator's marker, and say what it has cleared."""
    history.mark(marker)
    warn(f'marked "{marker.text}" on {target.name}')
    with suppress(OSError):
        WitnessStore(target).start_afresh(marker)
    say_what_was_cleared(target)
