"""`meshwatch run`."""

import gc
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import click

from meshwatch.cli.check_options import discover_option, lasting_option, selection_options
from meshwatch.cli.exits import Exit, exit_of_run
from meshwatch.cli.options import choice
from meshwatch.cli.sweep import Sweep
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.record.recall import note_baseline_change
from meshwatch.engine.selection import Selection
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.text import few, printable
from meshwatch.model.timeline import Run
from meshwatch.reports.structured import json_report, junit_report
from meshwatch.reports.text import summary, text_report
from meshwatch.store.baseline import Baseline, load_baseline, record_results
from meshwatch.store.bundle import default_name, write_bundle
from meshwatch.store.decisions import RULINGS
from meshwatch.store.history import History, history_path

REPORTS = {"text": text_report, "json": json_report, "junit": junit_report}
EXAMPLES = """\b
Examples:
  meshwatch run --lab
  meshwatch run --target prod --ci --strict --format junit > report.xml
  meshwatch run --target prod --only c09 --update --ruling spec --reason "cap is 2 MB here"

\b
Exit: 0 nothing red, 1 red, 2 bad usage or input, 3 inconclusive (--strict).
"""


@click.command("run", epilog=EXAMPLES)
@target_options(checks=True)
@selection_options
@discover_option
@click.option("--ci", is_flag=True, help="Exit 1 only on a regression or a not-validated.")
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 3 on lost coverage, drift or a red that the baseline does not record.",
)
@click.option("--update", is_flag=True, help="Record these results in the baseline.")
@click.option("--ruling", type=choice(*RULINGS), help="Where the defect lies, to lower a pass.")
@click.option("--reason", default="", metavar="TEXT", help="Why, to lower a pass.")
@lasting_option
@click.option("--format", "form", type=choice(*REPORTS), default="text")
@click.option(
    "--evidence",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="On a failure, write a bundle here.",
)
def command(
    where: TargetChoice,
    selection: Selection,
    discover_nodes: bool,
    ci: bool,
    strict: bool,
    update: bool,
    ruling: str | None,
    reason: str,
    allow_lasting: bool,
    form: str,
    evidence: Path | None,
) -> None:
    """Run the checks once and report."""
    if (ruling or reason) and not update:
        raise click.UsageError("--ruling and --reason go with --update")
    checks = selection.checks()
    with where.opened(checks) as target:
        options = LoopOptions(once=True, allow_lasting=allow_lasting, discover_nodes=discover_nodes)
        sweep = Sweep(target, checks, options)
        baseline = sweep.monitor.expected.baseline
        if ci and not update and not baseline.entries:
            raise InputError(
                f"--ci needs a baseline, and {baseline.path} has none; record one with --update"
            )
        gc.set_threshold(10_000)  # A sweep gets 5% faster. A loop would use too much memory.
        sweep.run()
    say(REPORTS[form](target, sweep.survey, sweep.results, sweep.duration_ms))
    if problem := sweep.monitor.session.clock.problem:
        warn(f"{problem}, so no red is held against the mesh; set the clock and run again")
    if sweep.interrupted:
        sys.exit(Exit.INTERRUPTED)
    code = exit_of_run(sweep.results, ci=ci, strict=strict, updated=update)
    if problem and code is Exit.OK:
        code = Exit.INCONCLUSIVE
    if evidence is not None and code is not Exit.OK:
        _write_evidence(evidence, target, sweep.results, baseline)
    if update:
        _update(target, baseline, sweep.results, ruling, reason)
    if code is Exit.OK and (rules := baseline.waivable(sweep.results)):
        warn(
            f"something forbidden succeeded ({', '.join(rules)}), and a gate rolls back on that "
            "whatever the baseline says; `meshwatch waive RULE` is the way to live with it"
        )
    sys.exit(code)


def _update(
    target: Target, before: Baseline, results: Sequence[Result], ruling: str | None, reason: str
) -> None:
    changes = record_results(target, results, ruling, reason)
    said = few((f"{it.id} {it.after}" for it in changes), 12) or "no change"
    warn(printable(f"{before.path}: {said}"))
    details = {result.id: result.detail for result in results}
    for it in changes:
        if it.after.is_red:
            warn(printable(f"recorded a red: {it.id} is now a known {it.after}: {details[it.id]}"))
    if changes:
        note_baseline_change(target, before, load_baseline(target))


def _write_evidence(
    folder: Path, target: Target, results: Sequence[Result], baseline: Baseline
) -> None:
    """This run, after each red check's last good one where the history has it."""
    entries = list(results)
    with suppress(InputError), closing(History(history_path(target))) as history:
        earlier = (history.last_good(result.id) for result in results if result.status.is_red)
        entries = [*filter(None, earlier), *results]
    path = folder / default_name(target)
    try:
        with closing(History(None)) as bundled:
            bundled.add((Run.of(result), result) for result in entries)
            write_bundle(path, target, bundled, baseline, summary(results))
    except InputError as error:
        warn(printable(f"no evidence was written: {error}"))  # The exit code is the run's.
    else:
        warn(printable(f"evidence: {path}"))
