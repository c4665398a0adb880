"""The options that say which checks run, and how their loop is paced and judged."""

from collections.abc import Callable
from typing import Any

import click

from meshwatch.checks.harness.index import check_index
from meshwatch.cli.options import Command, Factor, Percentage, Seconds, choice, grouped
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.check_info import OWN, SUITES


def selection_options(command: Command) -> Command:
    """Gives the command `selection: Selection`. It goes below `target_options`."""
    ids: dict[str, Any] = {"metavar": "ID", "multiple": True, "shell_complete": _complete_checks}
    options = [
        click.option(
            "--suite",
            "suites",
            type=choice(*SUITES, OWN),
            metavar="NAME",
            multiple=True,
            help=f"Only these: {', '.join(SUITES)}, {OWN}.",
        ),
        click.option("--only", **ids, help="Only these checks, such as c01,c02."),
        click.option("--exclude", **ids, help="Not these checks."),
        click.option(
            "--section",
            "sections",
            metavar="N",
            multiple=True,
            help="Only checks that cite these sections.",
        ),
        click.option(
            "--profile",
            type=choice("core", "platform", "naming", "identity", "all"),
            default="all",
            metavar="NAME",
            help="Upstream's core, platform, naming or identity.",
        ),
    ]
    names = ("suites", "only", "exclude", "sections", "profile")

    def gather(given: dict[str, Any]) -> Selection:
        is_local = "where" in given and not given.get("watcher")
        own = given["where"].own_checks if is_local else None
        selection = Selection(**{name: given.pop(name) for name in names}, own=own)
        if own is not None:
            selection.index()  # A file that does not load is named before anything starts.
        return selection

    return grouped("selection", options, gather)(command)


discover_option = click.option(
    "--discover-nodes", is_flag=True, help="Also check the brokers that are advertised."
)
lasting_option = click.option(
    "--allow-lasting", is_flag=True, help="Also run checks that change the mesh for good."
)


def loop_options(*, gate: bool = False) -> Callable[[Command], Command]:
    """Gives the command `loop: LoopOptions`."""
    usual = LoopOptions()
    between = "Seconds between later sweeps." if gate else "Seconds between sweeps."
    options = [
        click.option(
            "--interval",
            type=Seconds(),
            metavar="S",
            default=1.0 if gate else usual.interval,
            show_default=True,
            help=between,
        ),
        click.option(
            "--sweeps",
            type=click.IntRange(1),
            metavar="N",
            default=usual.sweeps,
            show_default=True,
            help="Clean sweeps needed to proceed.",
        ),
        click.option(
            "--settle",
            type=Seconds(zero=True),
            metavar="S",
            default=usual.settle,
            show_default=True,
            help="Seconds of silence before rolling back.",
        ),
        click.option(
            "--max-slowdown",
            type=Factor(min=1),
            metavar="N",
            default=usual.max_slowdown,
            show_default=True,
            help="Hold when a part is N times as slow as before the marker.",
        ),
        click.option(
            "--max-lost",
            type=Percentage(0, 100),
            metavar="PERCENT",
            default=usual.max_lost,
            help="Let this share of your agents stay away; 100 leaves them out.",
        ),
        discover_option,
        click.option(
            "--one-broker",
            is_flag=True,
            help="Go on though some brokers are out of our reach.",
        ),
    ]
    names = ["interval", "sweeps", "settle", "max_slowdown", "max_lost"]
    names += ["discover_nodes", "one_broker"]

    def gather(given: dict[str, Any]) -> LoopOptions:
        source = click.get_current_context().get_parameter_source("interval")
        chosen = source is not click.core.ParameterSource.DEFAULT
        return LoopOptions(**{it: given.pop(it) for it in names}, gate=gate, interval_given=chosen)

    return grouped("loop", options, gather)


def _complete_checks(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [id for id in check_index() if id.startswith(typed.lower())]
