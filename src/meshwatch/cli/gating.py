"""What `gate`, `mark --before` and `rollout` share."""

import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

import click

from meshwatch.cli.attach import attach_options
from meshwatch.cli.check_options import loop_options, selection_options
from meshwatch.cli.exits import EXITS
from meshwatch.cli.options import Seconds, choice, stacked
from meshwatch.cli.target_options import target_options
from meshwatch.cli.terminal import say, say_json, warn
from meshwatch.engine.board import Board
from meshwatch.engine.events import Event
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Expectations
from meshwatch.model.target import Target
from meshwatch.model.text import brief, few, printable, span
from meshwatch.reports.rollout import (
    gate_json,
    rollout_html,
    rollout_json,
    rollout_markdown,
    rollout_text,
    verdict_markdown,
)
from meshwatch.reports.stream import PipelineLog
from meshwatch.reports.text import summary
from meshwatch.reports.verdict_page import verdict_html
from meshwatch.reports.verdicts import background
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.store.baseline import load_baseline
from meshwatch.store.history import existing_history
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.on_record import cleared_by_last_marker

gate_options = stacked(
    [
        target_options(checks=True),
        attach_options,
        selection_options,
        loop_options(gate=True),
        click.option(
            "--timeout",
            type=Seconds(),
            metavar="S",
            default=600,
            show_default=True,
            help="Seconds after which a hold is final.",
        ),
        click.option("--verbose", is_flag=True, help="Log every result, build and wait."),
    ]
)


def _not_blank(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    """An unset variable in a pipeline must not turn the option off."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text and brief(text.strip(), 200)


after_option = click.option(
    "--after",
    metavar="NAME",
    callback=_not_blank,
    help="Judge the deploy that `mark --before NAME` began. Holds unless that is on record.",
)
version_option = click.option(
    "--expect-version",
    "version",
    metavar="V",
    callback=_not_blank,
    help="Hold until the server, or every broker, answers as this version.",
)
format_option = click.option(
    "--format", "form", type=choice("text", "json", "markdown", "html"), default="text"
)


def narrator(verbose: bool) -> Callable[[Event], None]:
    log = PipelineLog(verbose=verbose)

    def narrate(event: Event) -> None:
        for line in log.news(event):
            warn(line)

    return narrate


def say_what_was_cleared(target: Target) -> None:
    """Say which verdict, if any, was cleared by the marker that was just dropped."""
    expectations = Expectations()
    with suppress(InputError):
        expectations = load_baseline(target).expectations
    with suppress(InputError), closing(existing_history(target)) as history:
        if cleared := cleared_by_last_marker(history.facts(), expectations):
            say_cleared(cleared)


def say_cleared(verdict: Verdict) -> None:
    others = f" (also {few(verdict.checks[1:])})" if verdict.checks[1:] else ""
    warn(printable(f"this cleared a {verdict.decision}: {verdict.reason}{others}"))


def log_results(board: Board, verdict: Verdict, seconds: float) -> None:
    results = [row.result for row in board.rows.values() if row.result]
    warn(f"{summary(results) or 'no results'} in {span(seconds)}")
    for line in background(verdict):
        warn(line)


def report_gate(
    board: Board, verdict: Verdict, form: str, seconds: float, uncleared: str | None = None
) -> NoReturn:
    if form == "json":
        say_json(gate_json(board, verdict, seconds, uncleared))
    elif form == "html":
        say(verdict_html(board, verdict, time.time()))
    else:
        say(verdict_markdown(verdict) if form == "markdown" else printable(str(verdict)))
    sys.exit(EXITS[verdict.decision])


def report_rollout(outcome: RolloutOutcome, form: str, seconds: float) -> NoReturn:
    log_results(outcome.board, outcome.verdict, seconds)
    if form == "json":
        report = gate_json(outcome.board, outcome.verdict, seconds) | rollout_json(outcome)
        say_json(report)
    elif form == "html":
        say(rollout_html(outcome, time.time()))
    else:
        say(rollout_markdown(outcome) if form == "markdown" else rollout_text(outcome))
    sys.exit(EXITS[outcome.verdict.decision])
