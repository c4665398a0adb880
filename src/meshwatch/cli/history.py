"""`meshwatch history`."""

import json
import re
import time
from contextlib import closing

import click

from meshwatch.checks.index import check_index
from meshwatch.cli.options import TargetChoice, choice, target_options
from meshwatch.cli.terminal import say
from meshwatch.engine.selection import check_ids
from meshwatch.model.errors import InputError
from meshwatch.model.text import clock_time, printable, span
from meshwatch.model.timeline import Marker, Run
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.structured import SCHEMA
from meshwatch.reports.text import status_word
from meshwatch.store.history import History, history_path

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
    path = history_path(target)
    with closing(History(path if path.exists() else None)) as history:
        ids = check_ids(only, check_index()) or history.checks()
        start = _moment(since, history)
        runs = [
            run for id in ids for run in history.runs(id, limit=limit, since=start, reds_only=reds)
        ]
        runs = sorted(runs, key=lambda run: run.at)[-limit:]
        markers = [marker for marker in history.markers() if marker.at >= start]
        tallies = {id: tally for id in ids if (tally := history.tally(id, start)).runs}
    if form == "json":
        report = {
            "schema": SCHEMA,
            "target": target.to_json(),
            "results": [_run_json(run) for run in runs],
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
    shown = markers if len(runs) < limit else [it for it in markers if it.at >= runs[0].at]
    timeline: list[Run | Marker] = [*runs, *shown]
    for entry in sorted(timeline, key=lambda entry: entry.at):
        say(f"{clock_time(entry.at)} {_line(entry)}")
    failing = [f"{id} {tally}" for id, tally in tallies.items() if tally.failed]
    total = sum(tally.runs for tally in tallies.values())
    say("\n".join(failing) or (f"no red in {total} runs" if total else "no runs are recorded"))


def _moment(text: str | None, history: History) -> float:
    if text is None:
        return 0
    word = text.strip().lower()
    if word == "marker":
        if marker := history.last_operator_marker():
            return marker.at
        raise InputError("--since marker: this target has no marker yet")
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


def _run_json(run: Run) -> Json:
    return {
        "id": run.check,
        "status": run.status,
        "at": instant(run.at),
        "duration_ms": run.duration_ms,
        "detail": run.detail,
        "cause": run.cause,
        "part": run.part,
        "red_nodes": run.red_nodes,
        "drifted": run.drifted,
    }
