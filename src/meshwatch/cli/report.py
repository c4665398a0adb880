"""`meshwatch report`."""

from dataclasses import replace

import click

from meshwatch.cli.asking import record_of, warn_of_damage
from meshwatch.cli.attach import attach_options
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json
from meshwatch.engine.questions import Review
from meshwatch.model.records import dump
from meshwatch.reports.document import as_markdown, as_text
from meshwatch.reports.review import report_json, report_of
from meshwatch.reports.review_page import review_html
from meshwatch.reports.review_sections import review_sections
from meshwatch.reports.structured import SCHEMA
from meshwatch.store.attachment import Attachment

EXAMPLES = """\b
Examples:
  meshwatch report --target prod --since 3d
  meshwatch report --target prod --since 1y --format html > prod.html
  meshwatch report --target prod --format json | jq .incidents
"""


@click.command("report", epilog=EXAMPLES)
@target_options(connects=False)
@attach_options
@click.option(
    "--since",
    metavar="WHEN",
    default="1d",
    show_default=True,
    help="`marker`, an age such as 2h, 3d, 4w or 1y, or an RFC 3339 time.",
)
@click.option("--format", "form", type=choice("text", "markdown", "json", "html"), default="text")
def command(where: TargetChoice, watcher: Attachment | None, since: str, form: str) -> None:
    """Say how the mesh has fared, for up to 400 days back. The mesh is not contacted.

    It gives the verdict over time, the incidents, the rollouts, each part's availability and
    latency, the fleet, and conformance by chapter.
    """
    with record_of(where, watcher) as record:
        reviewed = record.ask(Review(since))
    warn_of_damage(f"of {record.target.name}", reviewed.damage)
    report = report_of(
        record.target.name, replace(reviewed, verdict=record.verdict or reviewed.verdict)
    )
    if form == "json":
        say_json({"schema": SCHEMA, "target": dump(record.target)} | report_json(report))
    elif form == "html":
        say(review_html(report))
    else:
        say((as_markdown if form == "markdown" else as_text)(review_sections(report)))
