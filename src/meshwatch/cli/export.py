"""`meshwatch export`."""

from contextlib import closing
from pathlib import Path

import click

from meshwatch.cli.asking import record_of, warn_of_damage
from meshwatch.cli.attach import attach_options, use_watcher
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.questions import BundleText, LatestRed
from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.engine.selection import split_ids
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.model.text import brief, printable
from meshwatch.reports.bug_report import bug_report
from meshwatch.store.attachment import Attachment
from meshwatch.store.baseline import load_baseline
from meshwatch.store.bundle import default_name, write_bundle
from meshwatch.store.files import write_atomically
from meshwatch.store.history import existing_history

EXAMPLES = """\b
Examples:
  meshwatch export --target prod
  meshwatch export --target prod incident.json && meshwatch open incident.json
  meshwatch export --target prod --only c16 --format markdown
"""


@click.command("export", epilog=EXAMPLES)
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The same as giving FILE.",
)
@click.option("--only", metavar="ID", multiple=True, help="A bug report on this check's last red.")
@click.option(
    "--format",
    "form",
    type=choice("json", "markdown"),
    help="A bundle, or a bug report to paste.  [default: json; markdown with --only]",
)
@target_options(connects=False, also=["baseline"])
@attach_options
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    file: Path | None,
    output: Path | None,
    only: tuple[str, ...],
    form: str | None,
    force: bool,
) -> None:
    """Write the verdict, timeline and evidence as one redacted bundle, and print its path.

    With --only it prints a bug report on that check instead: a few KB of Markdown, with no secret
    and no address.
    """
    target = Target(where.name or "watcher") if watcher else where.named()
    if file and output:
        raise InputError("give FILE or --output, not both")
    ids = split_ids(only)
    if form and (form == "markdown") != bool(ids):
        raise InputError(
            "a bug report takes both --only ID and --format markdown; a bundle, neither"
        )
    if ids and not (output or file):
        say(_bug_reports(ids, where, watcher).rstrip())
        return
    path = output or file or Path()
    if path.is_dir():
        path /= Path(default_name(target)).with_suffix(".md" if ids else ".json")
    if path.exists() and not force:
        raise InputError(f"{path} exists; replace it with --force")
    if ids:
        write_atomically(path, _bug_reports(ids, where, watcher))
        say(printable(str(path)))
        return
    if watcher:
        write_atomically(path, use_watcher(watcher, where, lambda it: it.ask(BundleText())))
        verdict = use_watcher(watcher, where, lambda it: it.standing()).verdict
    else:
        agreed = load_baseline(target)
        with closing(existing_history(target)) as history:
            verdict = recorded_verdict(history, agreed)
            write_bundle(path, target, history, agreed, verdict)
        warn_of_damage(history.path, history.damage)
    warn(printable(f"its verdict: {verdict}"))
    say(printable(str(path)))


def _bug_reports(ids: list[str], where: TargetChoice, watcher: Attachment | None) -> str:
    reports = []
    with record_of(where, watcher) as record:
        for id in ids:
            if (red := record.ask(LatestRed(id))) is None:
                raise InputError(
                    f"no red of '{brief(id, 40)}' is on record; `meshwatch history` shows what is"
                )
            reports.append(bug_report(red, record.target.urls))
    return "\n".join(reports)
