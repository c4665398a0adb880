"""`meshwatch list`."""

import click

from meshwatch.cli.check_options import selection_options
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json
from meshwatch.engine.selection import Selection
from meshwatch.model.records import dump
from meshwatch.spec.sections import label, url

EXAMPLES = """\b
Examples:
  meshwatch list --suite core
  meshwatch list --section 5.3 --format json
"""


@click.command("list", epilog=EXAMPLES)
@target_options(connects=False, also=["checks"])
@selection_options
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(where: TargetChoice, selection: Selection, form: str) -> None:
    """List the checks: what each tests, its footprint and the sections it cites."""
    checks = selection.checks(witnesses=True)
    if form == "json":
        entries = [dump(it.info) | {"links": {s: url(s) for s in it.sections}} for it in checks]
        say_json(entries)
        return
    width = max(len(check.title) for check in checks)
    id_width = max(4, *(len(check.id) for check in checks))
    for check in checks:
        cited = ", ".join(map(label, check.sections))
        kind = f"{check.under_test:<9} {check.footprint:<7}"
        say(f"{check.id:<{id_width}} {check.title:<{width}} {kind} {cited}")
