"""The view's watcher as a program, and what the view tells it to watch."""

import asyncio
import gc
import json
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from meshwatch.cli.target_options import TargetChoice, read_flags
from meshwatch.cli.terminal import on_interrupt, prepare_process
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.engine.watcher import CLEANUP_SECONDS, Stop
from meshwatch.engine.watchers.child import OVERDUE, ChildWatcher
from meshwatch.model.target import SETTINGS, Target, spell_settings
from meshwatch.wire import pipes


def child_watcher(
    choice: TargetChoice, target: Target, ids: list[str], options: LoopOptions
) -> ChildWatcher:
    """`target` is what `choice` resolves to."""
    files = [it for name in SETTINGS if isinstance(it := getattr(target, name), Path)]

    def launch() -> dict[str, Any]:
        return {
            "choice": asdict(replace(choice, flags=spell_settings(choice.flags))),
            "ids": ids,
            "options": options,
            "pipes": pipes.share(files),
        }

    return ChildWatcher(__name__, launch, pipes.descriptors(files))


def main() -> None:
    prepare_process()
    threading.Thread(target=_end_after_parent, daemon=True).start()
    gc.disable()  # Collecting while modules load only costs time.
    from meshwatch.engine.watchers.serving import reporting_failure

    link = socket.socket(fileno=int(sys.argv[1]))
    link.set_inheritable(False)
    with link, ExitStack() as lab, reporting_failure(link):
        with link.makefile("rb", buffering=0) as unbuffered:  # Calls may follow it.
            launch = json.loads(unbuffered.readline())
        _watch(link, launch, lab)


def _watch(link: socket.socket, launch: dict[str, Any], lab: ExitStack) -> None:
    from meshwatch.engine.watchers.codec import encode, reader
    from meshwatch.engine.watchers.serving import serve

    pipes.adopt(launch["pipes"])
    choice = TargetChoice(**launch["choice"])
    choice = replace(choice, faults=tuple(choice.faults), flags=read_flags(choice.flags))
    known = Selection(own=choice.own_checks).index()

    async def watch(target: Target) -> None:
        from meshwatch.engine.watchers.local import LocalWatcher

        watcher = LocalWatcher(target, launch["ids"], reader(LoopOptions)(launch["options"]))
        gc.freeze()
        gc.enable()
        on_interrupt(lambda: asyncio.ensure_future(watcher.order(Stop())))
        await serve(watcher, link)

    target = lab.enter_context(choice.opened([known[id] for id in launch["ids"]]))
    if choice.lab:
        link.sendall(encode({"lab": spell_settings({it: getattr(target, it) for it in SETTINGS})}))
    asyncio.run(watch(target))


def _end_after_parent() -> None:
    """Once the parent has closed our stdin, exit even if the clean-up hangs."""
    os.read(0, 1)
    time.sleep(CLEANUP_SECONDS)
    os._exit(OVERDUE)


if __name__ == "__main__":
    main()
