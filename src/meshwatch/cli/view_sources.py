"""Which watchers the view shows: one that is named, one on this machine, or one of its own."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import click

from meshwatch.cli.target_options import CHECK_FLAGS, TargetChoice, read_flags
from meshwatch.cli.view_child import child_watcher
from meshwatch.engine.board import Board
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.model.text import unknown
from meshwatch.store.attachment import Advert, Attachment
from meshwatch.store.baseline import load_baseline
from meshwatch.store.config import Config
from meshwatch.tui.live import LiveSource

Sources = tuple[list[str], dict[str, Callable[[], LiveSource]]]
"""The names to open on, and how to open each target that there is."""


def of_watcher(
    attachment: Attachment, where: TargetChoice, selection: Selection, loop: LoopOptions
) -> Sources:
    from meshwatch.service.client import RemoteWatcher, list_targets

    if _has_loop_options(where, selection, loop):
        raise click.UsageError(
            "a watcher has its own checks and pace, so options that choose them do not go with it; "
            "in the view, / filters"
        )
    served = {name.casefold(): name for name in asyncio.run(list_targets(attachment))}
    wanted = [it.name.strip() for it in where.each() if it.name is not None] or served.values()
    for name in wanted:
        if name.casefold() not in served:
            raise InputError(f"at the watcher: {unknown('target', name, served.values())}")

    def attach(name: str) -> LiveSource:
        place = f"at {urlsplit(attachment.url).netloc}"
        return LiveSource(Board.empty(name), RemoteWatcher(attachment, name), attached_to=place)

    first = [served[name.casefold()] for name in wanted]
    return first, {name: partial(attach, name) for name in served.values()}


def on_this_machine(
    config: Config, where: TargetChoice, selection: Selection, loop: LoopOptions
) -> Sources:
    if where.resolve().source == "none":
        where = replace(where, lab=True)
    named = {it.resolve().name: it for it in where.each()}
    # Settings on the command line are for its own targets only.
    choices = {name: TargetChoice(name) for name in config.targets} | named
    return list(named), {name: partial(_open, it, selection, loop) for name, it in choices.items()}


def _open(choice: TargetChoice, selection: Selection, loop: LoopOptions) -> LiveSource:
    target = choice.resolve()
    if not (choice.lab or _has_loop_options(choice, selection, loop)):
        advert = Advert(target)
        if attachment := advert.read():
            from meshwatch.service.client import RemoteWatcher  # Slow to import.

            watcher = RemoteWatcher(attachment, target.name, advert.read)
            board = Board(target, (), loop)
            return LiveSource(board, watcher, lambda: target, attached_to="on this machine")
    return _own_watcher(choice, target, selection, loop)


def _own_watcher(
    choice: TargetChoice, target: Target, selection: Selection, loop: LoopOptions
) -> LiveSource:
    checks = replace(selection, own=target.checks).checks(witnesses=True)
    load_baseline(target)  # So that a broken file is reported before anything starts.
    if target.snapshots is not None:
        from meshwatch.snapshots.folder import load_snapshots

        load_snapshots(target.snapshots)
    options = loop.for_checks(checks)
    child = child_watcher(choice, target, [check.id for check in checks], options)

    def running() -> Target:
        lab = replace(choice, flags=read_flags(child.lab_settings))
        return lab.resolve() if choice.lab else target

    return LiveSource(Board(target, checks, options), child, running)


def _has_loop_options(where: TargetChoice, selection: Selection, loop: LoopOptions) -> bool:
    """Whether any option was given that a watcher which is already running would ignore."""
    chooses = replace(selection, own=None) != Selection() or loop != LoopOptions()
    return chooses or any(it in where.flags for it in (*CHECK_FLAGS, "dialect"))
