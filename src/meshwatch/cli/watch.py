"""`meshwatch watch`."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import click

from meshwatch.cli.check_options import loop_options, selection_options
from meshwatch.cli.judge_child import judges_for
from meshwatch.cli.listening import Listening, listen_options
from meshwatch.cli.notify_options import NotifyChoice, notify_options
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import on_interrupt, say, warn
from meshwatch.cli.view_child import child_watcher
from meshwatch.engine.events import CheckFinished, Event
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.engine.watcher import Watcher
from meshwatch.engine.watchers.local import LocalWatcher
from meshwatch.protocol.instants import instant
from meshwatch.reports.stream import Narrator
from meshwatch.reports.verdicts import verdict_json
from meshwatch.service.api import Served
from meshwatch.service.feed import Feed
from meshwatch.service.supervisor import keep_watching
from meshwatch.store.baseline import load_baseline
from meshwatch.verdict.decision import Reason
from meshwatch.wire.waiting import end_tasks

EXAMPLES = """\b
Examples:
  meshwatch watch --target prod
  meshwatch watch --target prod --format jsonl | jq 'select(.status != "pass")'
  meshwatch watch --target prod --metrics 0.0.0.0:9464
  meshwatch watch --target prod --target staging --listen 9470 --token-file team.token
  meshwatch watch --target prod --notify https://chat.internal/hooks/KEY
"""
Watch = tuple[Served, Callable[[], Watcher]]
Reader = Callable[[], Coroutine[Any, Any, None]]
"""Follows a feed until it is cancelled."""


@click.command("watch", epilog=EXAMPLES)
@target_options(checks=True, several=True)
@selection_options
@loop_options()
@click.option(
    "--format",
    "form",
    type=choice("text", "jsonl"),
    default="text",
    help="jsonl prints one result a line, and all else on stderr.",
)
@click.option("--verdicts", is_flag=True, help="With jsonl, also print each change of verdict.")
@listen_options
@notify_options
def command(
    where: TargetChoice,
    selection: Selection,
    loop: LoopOptions,
    form: str,
    verdicts: bool,
    listening: Listening,
    notify: NotifyChoice,
) -> None:
    """Run the checks in a loop, without a screen, until interrupted."""
    if verdicts and form != "jsonl":
        raise click.UsageError("--verdicts goes with --format jsonl; the text has them already")
    loop = replace(loop, for_team=listening.team is not None)
    with ExitStack() as stack:
        stack.enter_context(listening.bound())
        watches: list[Watch] = []
        readers: list[Reader] = []
        for each in where.each():
            chosen = replace(selection, own=each.own_checks)
            checks = chosen.checks(witnesses=True)
            target = stack.enter_context(each.opened(checks))
            load_baseline(target)  # So that a broken file is reported before anything starts.
            plan = target, [check.id for check in checks], loop.for_checks(checks)
            # In a process of its own, one mesh's trouble cannot delay another's checks.
            start = (
                partial(child_watcher, each, *plan)
                if where.others
                else partial(LocalWatcher, *plan)
            )
            feed = Feed(target, listening.certificate)
            feed.listeners.append(_printer(form, target.name if where.others else ""))
            watches.append((Served(feed, judges_for(target, chosen, loop)), start))
            if notifier := notify.notifier(target, loop.settle, feed.verdict, feed.publish_notice):
                feed.listeners.append(notifier.on_event)
                readers.append(notifier.run)
            if verdicts:
                readers.append(partial(_print_verdicts, feed))
        asyncio.run(_watch(watches, readers, listening))


async def _watch(watches: Sequence[Watch], readers: Sequence[Reader], listening: Listening) -> None:
    stopping = asyncio.Event()
    on_interrupt(stopping.set)
    on_failure = warn if len(watches) > 1 else None
    async with listening.serving([served for served, _ in watches]):
        tasks = [
            asyncio.create_task(keep_watching(served.feed, start, stopping, on_failure))
            for served, start in watches
        ]
        reading = [asyncio.create_task(reader()) for reader in readers]
        ending = [*tasks, *reading, asyncio.create_task(stopping.wait())]
        await asyncio.wait(ending, return_when=asyncio.FIRST_COMPLETED)
        stopping.set()
        await end_tasks(reading)  # First, or they would report an orderly stop as a HOLD.
        await asyncio.wait(tasks)
        await asyncio.gather(*(it for it in ending if not it.cancelled()))


async def _print_verdicts(feed: Feed) -> None:
    """Print each change of verdict. A wait's progress does not count as one."""
    printed = None
    while True:
        it = feed.verdict()
        if (now := (it.decision, it.kind, it.kind is Reason.WAITING or it.reason)) != printed:
            say(json.dumps({"target": feed.target.name, "at": instant(), **verdict_json(it)}))
            printed = now
        await feed.wait(1)


def _printer(form: str, name: str) -> Callable[[Event], None]:
    """`name` tells one of several targets from the others."""
    narrator, before = Narrator(), f"{name} " if name else ""

    def show(event: Event) -> None:
        for line in narrator.news(event):
            (say if form == "text" else warn)(before + line)
        if isinstance(event, CheckFinished) and form == "text":
            say(before + narrator.result(event))
        elif isinstance(event, CheckFinished):
            say(json.dumps(event.result.to_json() | ({"target": name} if name else {})))

    return show
