"""`meshwatch history`."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

import click

from meshwatch.cli.asking import Source, record_of, warn_of_damage
from meshwatch.cli.attach import attach_options
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json
from meshwatch.engine.questions import MOST_RUNS, Timeline, TimelinePage
from meshwatch.model.records import dump
from meshwatch.model.summary import UNKNOWN_VERDICT, Episode, Topic
from meshwatch.model.text import clock_time, printable, span
from meshwatch.model.timeline import Marker, Run, stored_order
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.document import length
from meshwatch.reports.review import episode_json, part_name
from meshwatch.reports.review_sections import cause
from meshwatch.reports.structured import SCHEMA
from meshwatch.reports.text import status_word
from meshwatch.reports.verdicts import run_json
from meshwatch.store.attachment import Attachment
from meshwatch.verdict.decision import Reason

_USUAL_LIMIT = 100
EXAMPLES = """\b
Examples:
  meshwatch history --target prod --since 3d
  meshwatch history --target prod --only c16 --since 2h --reds
  meshwatch history --lab --format json
"""


@click.command("history", epilog=EXAMPLES)
@target_options(connects=False)
@attach_options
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
    help=f"List at most the newest N runs.  [default: {_USUAL_LIMIT}]",
)
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(
    where: TargetChoice,
    watcher: Attachment | None,
    only: tuple[str, ...],
    since: str | None,
    reds: bool,
    limit: int | None,
    form: str,
) -> None:
    """List past runs and markers, oldest first, with each check's share of reds.

    With --since it also lists the changes of verdict, incidents, rollouts and unwatched time of the
    whole span, for up to 400 days back.
    """
    with record_of(where, watcher) as record:
        found = _all_pages(record, Timeline(since, only, reds), limit or _USUAL_LIMIT)
    warn_of_damage(f"of {record.target.name}", found.damage)
    if form == "json":
        say_json({"schema": SCHEMA, "target": dump(record.target)} | _as_json(found))
        return
    runs, markers, episodes = found.runs, found.markers, _episode_lines(found, only, reds)
    if since is None:
        episodes = []
        markers = tuple(it for it in markers if not found.has_older or it.after_run >= runs[0].id)
    # With --since, a page of routine passes would push the incidents off the screen.
    if crowded := found.has_older and since is not None and not (only or reds or limit):
        runs = ()
    stored: list[Run | Marker] = [*runs, *markers]
    lines = ((it.at, _line(it)) for it in sorted(stored, key=stored_order))
    for at, line in heapq.merge(lines, episodes, key=lambda it: it[0]):
        say(f"{clock_time(at)} {line}")
    if crowded:
        say("there are too many runs to list; choose some with --reds, --only or --limit")
    failing = [f"{id} {tally}" for id, tally in found.tallies.items() if tally.failed]
    total = sum(tally.runs for tally in found.tallies.values())
    say("\n".join(failing) or (f"no red in {total} runs" if total else "no runs are recorded"))


def _all_pages(record: Source, asked: Timeline, limit: int) -> TimelinePage:
    found = record.ask(replace(asked, limit=min(limit, MOST_RUNS)))
    while found.has_older and (left := limit - len(found.runs)) > 0:
        older = record.ask(replace(asked, limit=min(left, MOST_RUNS), before=found.runs[0].id))
        found = replace(found, runs=older.runs + found.runs, has_older=older.has_older)
    return found


def _as_json(found: TimelinePage) -> Json:
    topics = {
        "verdicts": Topic.VERDICT,
        "incidents": Topic.INCIDENT,
        "rollouts": Topic.ROLLOUT,
        "unwatched": Topic.UNWATCHED,
    }
    return {
        "results": [run_json(run) for run in found.runs],
        "more_results": found.has_older,
        "markers": [
            {"at": instant(it.at), "text": it.text, "automatic": it.automatic, "by": it.by or None}
            for it in found.markers
        ],
        "checks": [
            {"id": id, "runs": it.runs, "failed": it.failed, "since": instant(it.since)}
            for id, it in found.tallies.items()
        ],
        **{
            name: [episode_json(it) for it in found.episodes if it.topic is topic]
            for name, topic in topics.items()
        },
    }


def _episode_lines(
    found: TimelinePage, only: tuple[str, ...], reds: bool
) -> list[tuple[float, str]]:
    """With --only or --reds, only the incidents of the listed checks are shown."""
    episodes = found.episodes
    if only or reds:
        episodes = tuple(it for it in episodes if found.tallies.keys() & it.checks)
    return [(it.start, printable(line)) for it in episodes for line in _describe(it)]


def _describe(it: Episode) -> Iterator[str]:
    lasted = "at least " * (not it.over) + length(it.seconds)
    if it.topic is Topic.UNWATCHED:
        yield f"nobody watched for {length(it.seconds)}"
    elif it.topic is Topic.INCIDENT:
        yield f"incident for {lasted}, {part_name(it)}: {cause(it)}"
    elif it.topic is Topic.ROLLOUT:
        yield f'rollout "{it.name}": {it.decision or "undecided"}  {it.reason}'.rstrip()
    elif it.kind != Reason.WAITING and it.decision != UNKNOWN_VERDICT:
        yield f"{it.decision} for {lasted}: {it.reason}"


def _line(entry: Run | Marker) -> str:
    if isinstance(entry, Marker):
        return printable(f"── {entry}{' (automatic)' * (entry.automatic and not entry.by)}")
    drift = "DRIFT " * entry.drifted
    nodes = f"on {', '.join(entry.red_nodes)}: " if entry.red_nodes else ""
    lead = f"{status_word(entry.status)} {entry.check:<4} {span(entry.duration_ms / 1000):>6}"
    return f"{lead}  {printable(drift + nodes + entry.detail)}"
