"""`meshwatch list`."""

import json

import click

from meshwatch.cli.options import choice, selection_options
from meshwatch.cli.terminal import say
from meshwatch.engine.selection import Selection
from meshwatch.model.records import dump
from meshwatch.protocol.sections import label, url

EXAMPLES = """\b
Examples:
  meshwatch list --suite core
  meshwatch list --section 5.3 --format json
"""


@click.command("list", epilog=EXAMPLES)
@selection_options
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(selection: Selection, form: str) -> None:
    """List the checks: what each tests, its footprint and the sections it cites."""
    checks = selection.checks()
    if form == "json":
        entries = [dump(it) | {"links": {s: url(s) for s in it.sections}} for it in checks]
        say(json.dumps(entries, indent=2))
        return
    width = max(len(check.title) for check in checks)
    for check in checks:
        cited = ", ".join(map(label, check.sections))
        kind = f"{check.under_test:<9} {check.footprint:<7}"
        say(f"{check.id:<4} {check.title:<{width}} {kind} {cited}")
