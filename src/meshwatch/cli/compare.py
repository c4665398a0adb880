"""`meshwatch compare`."""

import os
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from meshwatch.cli.asking import record_of, warn_of_damage
from meshwatch.cli.attach import attach_options
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import choice, grouped
from meshwatch.cli.target_options import TargetChoice
from meshwatch.cli.terminal import say, say_json
from meshwatch.engine.questions import Traits
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.model.errors import InputError
from meshwatch.model.text import brief, unknown
from meshwatch.reports import page
from meshwatch.reports.comparison import Side, compare, comparison_json, comparison_sections
from meshwatch.reports.document import as_markdown, as_text
from meshwatch.reports.structured import SCHEMA
from meshwatch.store.attachment import Attachment
from meshwatch.store.bundle import read_bundle
from meshwatch.store.config import load_config

EXAMPLES = """\b
Examples:
  meshwatch compare staging prod
  meshwatch compare prod before.json --format json | jq .shapes

\b
Exit: 0 FIRST breaks no rule that SECOND keeps, 1 it does, 2 bad usage or
input, 3 that cannot be told.
"""


@click.command("compare", epilog=EXAMPLES)
@click.argument("first")
@click.argument("second")
@grouped("where", [], lambda _: TargetChoice())  # The arguments name the targets.
@attach_options
@click.option("--format", "form", type=choice("text", "markdown", "json", "html"), default="text")
def command(
    where: TargetChoice, watcher: Attachment | None, first: str, second: str, form: str
) -> None:
    """Show where two meshes differ: builds, limits, rules, the shape of answers, and latency.

    FIRST and SECOND are each a target's name, `lab`, or a bundle's path. Their latest results are
    compared, and neither mesh is contacted.
    """
    sides = [_side(it, watcher) for it in (first, second)]
    if sides[0].name == sides[1].name:
        sides = [replace(it, name=f"{it.name} ({place})") for place, it in enumerate(sides, 1)]
    found, now = compare(*sides), time.time()
    head, *rest = sections = comparison_sections(found, now)
    if form == "json":
        say_json({"schema": SCHEMA} | comparison_json(found, now))
    elif form == "html":
        blocks = [page.heading(head.title, *head.lines), *map(page.section, rest)]
        say(page.page(head.title, blocks))
    else:
        say((as_markdown if form == "markdown" else as_text)(sections))
    sys.exit(Exit.RED if found.worse_rules else Exit.INCONCLUSIVE if found.doubt else Exit.OK)


def _side(given: str, watcher: Attachment | None) -> Side:
    """A target's name wins over a file's, so that a stray file cannot stand in for a mesh."""
    name, path = given.strip().lower(), Path(given)
    targets = {"lab": TargetChoice(lab=True), "reference": TargetChoice(reference=True)}
    targets |= {it: TargetChoice(it) for it in load_config().targets}
    is_file = "." in given or "/" in given or os.access(given, os.F_OK)
    if name in targets or (watcher and not is_file):
        with record_of(TargetChoice(name) if watcher else targets[name], watcher) as record:
            side = Side(record.target.name, record.ask(Traits()))
    elif is_file:
        with closing(read_bundle(path).history) as history:
            side = Side(brief(path.name, 60), answer_from(history, Traits()))
    else:
        raise InputError(unknown("target or bundle", given, targets))
    warn_of_damage(f"of {side.name}", side.traits.damage)
    if not side.results:
        raise InputError(f"{side.name} has no results from its mesh; `meshwatch run` records some")
    return side
