"""`meshwatch snapshot`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click

from meshwatch.cli.check_options import discover_option, lasting_option, selection_options
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import stacked
from meshwatch.cli.sweep import Sweep
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.text import counted, printable
from meshwatch.snapshots import folder as snapshots

EXAMPLES = """\b
Examples:
  meshwatch snapshot record --lab --snapshots wire/
  meshwatch run --lab --snapshots wire/ --strict
  meshwatch snapshot accept --target prod --only c14 --reason "0.7 renames a field"

\b
Exit: 0 done, 1 a red check was left out, 2 bad input or refused.
"""

_sweep_options = stacked(
    [target_options(checks=True), selection_options, discover_option, lasting_option]
)


@click.group("snapshot", epilog=EXAMPLES)
def command() -> None:
    """Record and accept wire snapshots."""


@command.command("record", epilog=EXAMPLES)
@_sweep_options
@click.option("--replace", "afresh", is_flag=True, help="Drop these checks' earlier histories.")
def record(
    where: TargetChoice,
    selection: Selection,
    discover_nodes: bool,
    allow_lasting: bool,
    afresh: bool,
) -> None:
    """Run the checks once, and store the exchange of each that passes."""
    folder = _folder(where)
    results = _sweep(where, selection, allow_lasting, discover_nodes)
    _finish(folder, results, "recorded", lambda: snapshots.record(folder, results, afresh=afresh))


@command.command("accept", epilog=EXAMPLES)
@_sweep_options
@click.option("--reason", required=True, metavar="TEXT", help="Why this exchange is right too.")
def accept(
    where: TargetChoice,
    selection: Selection,
    discover_nodes: bool,
    allow_lasting: bool,
    reason: str,
) -> None:
    """Run the checks once, and add each exchange that drifts to its check's histories."""
    if not reason.strip():
        raise click.UsageError("--reason must say why")
    before = snapshots.load_snapshots(folder := _folder(where))
    results = _sweep(where, selection, allow_lasting, discover_nodes)
    for result in results:
        if drift := before.drift(result):
            told = f"{result.id} at {drift.where}: expected {drift.expected}, saw {drift.seen}"
            say(printable(told))
    _finish(folder, results, "accepted", lambda: snapshots.accept(folder, results, reason))


def _folder(where: TargetChoice) -> Path:
    if (folder := where.resolve().snapshots) is None:
        raise InputError("name a folder with --snapshots DIR, or the target's `snapshots` setting")
    return folder


def _sweep(
    where: TargetChoice, selection: Selection, allow_lasting: bool, discover_nodes: bool
) -> list[Result]:
    checks = selection.checks()
    with where.opened(checks) as target:
        options = LoopOptions(
            once=True, allow_lasting=allow_lasting, discover_nodes=discover_nodes, recorded=False
        )
        sweep = Sweep(replace(target, snapshots=None), checks, options)
        sweep.run()
    if sweep.interrupted:
        warn("interrupted; nothing was written")
        sys.exit(Exit.INTERRUPTED)
    return sweep.results


def _finish(
    folder: Path, results: Sequence[Result], verb: str, store: Callable[[], list[str]]
) -> None:
    for result in results:
        if result.status is not Status.PASS:
            warn(printable(f"{result.id} is left out ({result.status}): {result.detail}"))
    red = any(result.status.is_red for result in results)
    exchanged = [it for it in results if it.status is Status.PASS and it.messages]
    if not (exchanged or red):
        raise InputError("none of these checks exchanged a message, so nothing was written")
    written = store()
    told = f"{verb} {counted(len(written), 'check')} {' '.join(written)}".strip()
    say(printable(f"{folder}: {told}; {max(len(exchanged) - len(written), 0)} unchanged"))
    sys.exit(Exit.RED if red else Exit.OK)
