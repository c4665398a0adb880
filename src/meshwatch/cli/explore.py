"""`meshwatch explore`."""

import asyncio
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import click

from meshwatch.checks.check import Check
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.cli.exits import Exit
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import can_draw, on_interrupt, say, warn
from meshwatch.engine.exploring import DeepSearch, Explored
from meshwatch.engine.selection import check_ids
from meshwatch.explore.finding import Finding
from meshwatch.model.check_info import EXPLORE, Footprint
from meshwatch.model.errors import InputError
from meshwatch.model.pace import ON_ALERT
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.text import brief, counted, printable, span
from meshwatch.model.timeline import Run
from meshwatch.store import places
from meshwatch.store.findings import finding_path, read_finding, write_finding
from meshwatch.store.history import History, history_path

EXAMPLES = """\b
Examples:
  meshwatch explore --lab --for 20s
  meshwatch explore --target staging --for 5m --allow-lasting
  meshwatch explore --target staging --replay x01-manifest-comes-back-whole.json

\b
Exit: 0 nothing found, 1 a finding, 2 bad usage or input, 3 it could not explore.
"""
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_REDRAW_SECONDS, _LOG_SECONDS = 0.5, 30.0


def _seconds(_ctx: click.Context, _option: click.Parameter, given: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *(s|m|min|h|)", given.strip().lower())
    if not found or not float(found[1]):
        raise click.BadParameter(f"'{brief(given, 40)}' is not a time such as 30s, 5m or 1h")
    return float(found[1]) * _UNITS[found[2]]


@click.command("explore", epilog=EXAMPLES)
@target_options()
@click.option(
    "--for",
    "seconds",
    default="5m",
    metavar="TIME",
    callback=_seconds,
    show_default=True,
    help="How long to go on. What is running then is finished.",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Generate as that seed did.")
@click.option("--only", metavar="ID", multiple=True, help="Just these checks of the suite.")
@click.option(
    "--allow-lasting", is_flag=True, help="Also explore where that leaves records on the mesh."
)
@click.option(
    "--replay",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Repeat one finding instead.",
)
def command(
    where: TargetChoice,
    seconds: float,
    seed: int | None,
    only: tuple[str, ...],
    allow_lasting: bool,
    replay: Path | None,
) -> None:
    """Drive the mesh with generated sequences of calls, and shrink any that it gets wrong."""
    if replay and (only or seed is not None):
        raise click.UsageError("--replay goes without --only and --seed")
    finding = read_finding(replay) if replay else None
    suite = {id: it for id, it in all_checks().items() if it.suite == EXPLORE}
    named = check_ids([finding.check] if finding else only, suite)
    checks = [it for id, it in suite.items() if id in named or not named]
    with where.opened(checks) as target:
        checks = _allowed(checks, target, allow_lasting=allow_lasting, named=bool(named))
        seed = int.from_bytes(os.urandom(3)) if seed is None else seed
        began = time.monotonic()
        search = DeepSearch(
            target, checks, seed, lambda: time.monotonic() > began + seconds, finding
        )
        if not finding:
            ids = ", ".join(it.id for it in checks)
            warn(f"exploring with {ids} for {span(seconds)}, seed {seed}")
        asyncio.run(_run(search, began))
        for part in search.parts:
            _report(part, target, replayed=bool(finding), temporary=where.lab)
    say(_progress(search, began))
    sys.exit(_exit_of(search))


def _allowed(
    checks: Sequence[Check], target: Target, *, allow_lasting: bool, named: bool
) -> list[Check]:
    if target.is_lab:
        return list(checks)
    lasting = (it for it in checks if it.every == ON_ALERT or it.footprint is Footprint.LASTING)
    barred = [] if allow_lasting else list(lasting)
    for check in checks:
        if check in barred and named:
            raise InputError(f"{check.id} needs --allow-lasting: it leaves {check.leaves}")
        left_out = " is left out without --allow-lasting: it" * (check in barred)
        warn(f"{check.id}{left_out} leaves {check.leaves}")
    return [it for it in checks if it not in barred]


async def _run(search: DeepSearch, began: float) -> None:
    on_interrupt(search.stopping.set)
    running, draws = asyncio.create_task(search.run()), can_draw(sys.stderr)
    while (await asyncio.wait([running], timeout=_REDRAW_SECONDS if draws else _LOG_SECONDS))[1]:
        click.echo("\r\x1b[K" * draws + _progress(search, began), nl=not draws, err=True)
    click.echo("\r\x1b[K" * draws, nl=False, err=True)
    await running


def _progress(search: DeepSearch, began: float) -> str:
    found = counted(sum(len(it.asked.findings) for it in search.parts), "finding")
    done = f"{counted(search.sequences, 'sequence')}, {counted(search.calls, 'call')}"
    return f"{done}, {found} in {span(time.monotonic() - began)}"


def _report(part: Explored, target: Target, *, replayed: bool, temporary: bool) -> None:
    check, result = part.check, part.result
    if result is None:
        say(f"{Status.SKIP.glyph} {check.id} did not run: the limits left no room for its calls")
        return
    agreed = f"{counted(part.asked.sequences, 'sequence')} agreed with the model"
    passed = result.status is Status.PASS and not replayed
    wrong = f"the mesh and the model of its {check.part} disagree"
    said = wrong if part.asked.findings else agreed if passed else result.detail
    say(printable(f"{result.status.glyph} {check.id} {said}"))
    for finding in part.asked.findings:
        for line in finding.story:
            say(f"    {brief(line, 2000)}")
        if not replayed:
            _save_finding(finding, target, temporary=temporary)
    if result.status is Status.FAIL and result.counts:
        with suppress(InputError), closing(History(history_path(target))) as history:
            history.add([(Run.of(result), result)])  # So that the view shows its envelopes.


def _save_finding(finding: Finding, target: Target, *, temporary: bool) -> None:
    path = finding_path(target, finding)
    if temporary:  # The lab's own folder goes with it.
        path = places.target_dir(target) / path.name
    try:
        write_finding(path, finding)
    except InputError as error:
        warn(printable(f"the finding could not be kept: {error}"))
        return
    if not finding.smallest:
        say("    the budget of calls ran out while it was being shrunk; the next run goes on")
    say(printable(f"    repeat it with: meshwatch explore --replay {shlex.quote(str(path))}"))


def _exit_of(search: DeepSearch) -> Exit:
    if search.stopping.is_set():
        return Exit.INTERRUPTED
    results = [it.result for it in search.parts]
    if any(it and it.status is Status.FAIL for it in results):
        return Exit.RED
    ran = [it for it in results if it and it.counts and not it.status.is_red]
    explored = len(ran) == len(results) and any(it.status is Status.PASS for it in ran)
    return Exit.OK if explored else Exit.INCONCLUSIVE
