"""`meshwatch history`."""

import json
import re
import time
from contextlib import closing

import click

from meshwatch.checks.harness.index import check_index
from meshwatch.cli.options import TargetChoice, choice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.selection import check_ids
from meshwatch.model.errors import InputError
from meshwatch.model.text import clock_time, printable, span
from meshwatch.model.timeline import Marker, Run, stored_order
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.reports.structured import SCHEMA
from meshwatch.reports.text import status_word
from meshwatch.reports.verdicts import run_json
from meshwatch.store.history import History, existing_history

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
EXAMPLES = """\b
Examples:
  meshwatch history --target prod --since marker
  meshwatch history --target prod --only c16 --since 2h --reds
  meshwatch history --lab --format json
"""


@click.command("history", epilog=EXAMPLES)
@target_options(connects=False)
@click.option("--only", metavar="ID", multiple=True, help="Only these checks. Repeatable.")
@click.option(
    "--since",
    metavar="WHEN",
    help="`marker`, an age such as 90s, 30m, 2h or 7d, or an RFC 3339 time.",
)
@click.option("--reds", is_flag=True, help="List only red runs.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    default=100,
    show_default=True,
    help="List at most the newest N runs.",
)
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(
    where: TargetChoice, only: tuple[str, ...], since: str | None, reds: bool, limit: int, form: str
) -> None:
    """List past runs and markers, oldest first, with each check's share of reds."""
    target = where.named()
    with closing(existing_history(target)) as history:
        ids = check_ids(only, check_index() | dict.fromkeys(history.checks())) or history.checks()
        first = _marker(history) if since and since.strip().lower() == "marker" else None
        start, after = (0, first.after_run) if first else (_moment(since), 0)
        runs = history.newest_runs(ids, limit, since=start, after=after, reds_only=reds)
        markers = [it for it in history.markers(first.id - 1 if first else 0) if it.at >= start]
        tallies = {id: tally for id in ids if (tally := history.tally(id, start, after)).runs}
    mention_damage(history)
    if form == "json":
        report = {
            "schema": SCHEMA,
            "target": target.to_json(),
            "results": [run_json(run) for run in runs],
            "markers": [
                {"at": instant(it.at), "text": it.text, "automatic": it.automatic} for it in markers
            ],
            "checks": [
                {"id": id, "runs": it.runs, "failed": it.failed, "since": instant(it.since)}
                for id, it in tallies.items()
            ],
        }
        say(json.dumps(report, indent=2))
        return
    shown = markers if len(runs) < limit else [it for it in markers if it.after_run >= runs[0].id]
    timeline: list[Run | Marker] = [*runs, *shown]
    for entry in sorted(timeline, key=stored_order):
        say(f"{clock_time(entry.at)} {_line(entry)}")
    failing = [f"{id} {tally}" for id, tally in tallies.items() if tally.failed]
    total = sum(tally.runs for tally in tallies.values())
    say("\n".join(failing) or (f"no red in {total} runs" if total else "no runs are recorded"))


def mention_damage(history: History) -> None:
    if history.damage:
        tables = " and ".join(sorted(history.damage))
        warn(printable(f"the history {history.path} has malformed {tables}, which are left out"))


def _marker(history: History) -> Marker:
    if marker := history.last_operator_marker():
        return marker
    raise InputError("--since marker: this target has no marker yet")


def _moment(text: str | None) -> float:
    if text is None:
        return 0
    word = text.strip().lower()
    if age := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) *({'|'.join(_UNITS)})", word):
        return max(time.time() - float(age[1]) * _UNITS[age[2]], 0)
    if (moment := parse_instant(word)) is not None:
        return moment
    raise InputError(f"--since is '{text}': give `marker`, an age such as 30m, or an RFC 3339 time")


def _line(entry: Run | Marker) -> str:
    if isinstance(entry, Marker):
        return printable(f"── {entry.text}{' (automatic)' * entry.automatic}")
    drift = "DRIFT " * entry.drifted
    nodes = f"on {', '.join(entry.red_nodes)}: " if entry.red_nodes else ""
    lead = f"{status_word(entry.status)} {entry.check:<4} {span(entry.duration_ms / 1000):>6}"
    return f"{lead}  {printable(drift + nodes + entry.detail)}"
