"""Does the view grow? As a program, this is the view, answering SIGUSR1 with its count of tasks."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from bench.figure import Figure
from bench.terminal import Terminal
from meshwatch.checks.harness.index import check_index
from meshwatch.cli.main import main
from meshwatch.model.target import Target
from meshwatch.store.history import History, history_path


def growth() -> Iterator[Figure]:
    command = [sys.executable, "-m", "bench.longevity", "--lab", "--interval", "1"]
    with Terminal(command) as terminal:
        terminal.until_text("PROCEED")
        early, late = (_after(sweeps, terminal) for sweeps in (100, 1000))
    for (name, unit), before in early.items():
        title, target = f"{name} after 1,000 sweeps, beside 100", 1.05 if unit == "MB" else 1.1
        yield Figure(title, late[name, unit], before, unit, target)


def _after(sweeps: int, terminal: Terminal) -> dict[tuple[str, str], float]:
    """A sweep starts each check that is not still running, so the median check counts them."""
    with closing(History(history_path(Target("lab", "lab")))) as history:
        while median(history.tally(id, 0).runs for id in check_index()) < sweeps:
            terminal.read(5)
    terminal.press("p")
    terminal.read(40)  # Until the last runs have had their second looks.
    terminal.process.send_signal(signal.SIGUSR1)
    terminal.read(3)
    measured = {
        ("Memory", "MB"): terminal.process.memory_info().rss / 1e6,
        ("Open files", ""): terminal.process.num_fds(),
        ("Tasks", ""): int(_count_file().read_text()),
    }
    _count_file().unlink()
    terminal.press("p")
    return measured


def _count_file() -> Path:
    return Path(os.environ["XDG_DATA_HOME"]) / "tasks"


def _count_tasks(*_: object) -> None:
    tasks = [it for it in gc.get_objects() if type(it) is asyncio.Task and not it.done()]
    _count_file().write_text(str(len(tasks)))


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _count_tasks)
    main()
