"""`meshwatch fleet`."""

import asyncio
import sys

import click

from meshwatch.cli.attach import attach_options, use_watcher
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json, warn
from meshwatch.engine.questions import CallRoll
from meshwatch.engine.watchers.roll_call import SharedRollCall
from meshwatch.model.text import printable
from meshwatch.reports.fleet import fleet_json, fleet_table
from meshwatch.reports.structured import SCHEMA
from meshwatch.store.attachment import Attachment

EXAMPLES = """\b
Examples:
  meshwatch fleet --target prod
  meshwatch fleet --target prod --format json | jq .missing

\b
Exit: 0 listed, 2 bad usage or input, 3 the registry could not be read.
"""


@click.command("fleet", epilog=EXAMPLES)
@target_options()
@attach_options
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(where: TargetChoice, watcher: Attachment | None, form: str) -> None:
    """Call the roll of your agents now. It says who is missing, and what it cannot see."""
    if watcher:
        answer = use_watcher(watcher, where, lambda it: it.ask(CallRoll()))
    else:
        with where.opened() as target:
            answer = asyncio.run(SharedRollCall(target).answer())
    if (fleet := answer.fleet) is None:
        warn(printable(f"no roll call: {answer.trouble}"))
        sys.exit(Exit.INCONCLUSIVE)
    if form == "json":
        say_json({"schema": SCHEMA, **fleet_json(fleet)})
    else:
        say(printable(fleet_table(fleet), lines=True))
