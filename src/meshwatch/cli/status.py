"""`meshwatch status`."""

import sys
from contextlib import closing

import click

from meshwatch.cli.attach import attach_options, use_watcher
from meshwatch.cli.exits import EXITS
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json, warn
from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.model.errors import Unanswered
from meshwatch.model.target import Target, TargetInfo
from meshwatch.model.text import printable
from meshwatch.reports.verdicts import Standing, background, status_json
from meshwatch.store.attachment import Attachment
from meshwatch.store.baseline import load_baseline
from meshwatch.store.history import existing_history
from meshwatch.verdict.freshness import unheard

EXAMPLES = """\b
Examples:
  meshwatch status --target prod
  meshwatch status --target prod --format json | jq .reason

\b
Exit: 0 proceed, 1 roll back, 2 bad usage or input, 3 hold.
"""


@click.command("status", epilog=EXAMPLES)
@target_options(connects=False, also=["baseline"])
@attach_options
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(where: TargetChoice, watcher: Attachment | None, form: str) -> None:
    """Give the verdict on record, as the view, `watch` or a gate left it, or else a watcher's.
    The mesh is not contacted."""
    standing = _of_watcher(watcher, where) if watcher else _on_record(where.named())
    verdict = standing.verdict
    if form == "json":
        say_json(status_json(standing))
    else:
        say(printable(str(verdict)))
        for line in background(verdict):
            warn(line)
    sys.exit(EXITS[verdict.decision])


def _on_record(target: Target) -> Standing:
    with closing(existing_history(target)) as history:
        verdict = recorded_verdict(history, load_baseline(target))
        return Standing(target.info, history.last_operator_marker(), verdict)


def _of_watcher(watcher: Attachment, where: TargetChoice) -> Standing:
    try:
        return use_watcher(watcher, where, lambda it: it.standing())
    except Unanswered as error:
        return Standing(TargetInfo(where.name or "none", "none", ()), None, unheard(str(error)))
