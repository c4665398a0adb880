"""The real view in a terminal, beside a bare Textual app."""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.figure import Figure
from bench.headless import MESHWATCH
from bench.terminal import Terminal
from meshwatch.checks.index import check_index
from meshwatch.engine.options import LoopOptions, cadence, loops
from meshwatch.model.result import Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.history import History, history_path

BARE = [sys.executable, str(Path(__file__).with_name("bare_app.py"))]
VIEW = [MESHWATCH, "--lab"]
UP, DOWN = "\x1b[A", "\x1b[B"
_CPU_SECONDS = 60
WEEK = 7 * 86400


def responsiveness() -> Iterator[Figure]:
    ours, bare = zip(*([_first_paint(it) for it in (VIEW, BARE)] for _ in range(9)), strict=True)
    yield Figure("First paint, beside a bare app", *map(statistics.median, (ours, bare)), "ms", 1.5)

    with Terminal(BARE) as terminal:
        terminal.until_text("c17")
        bare_keys, bare_cpu = _key_to_paint(terminal), _cpu(terminal)
    with Terminal([*VIEW, "--interval", "1"]) as terminal:
        terminal.until_text("PROCEED")
        keys = _key_to_paint(terminal)
        terminal.press("p")
        terminal.idle(20)  # Until the last runs have ended and their results gone stale.
        cpu = _cpu(terminal)
    yield Figure("Key to paint during sweeps, p95, beside it idle", keys, bare_keys, "ms", 4)
    yield Figure("CPU while paused, beside it idle", cpu, bare_cpu, "%", 2)


def _first_paint(command: list[str]) -> float:
    with Terminal(command) as terminal:
        return (terminal.until_text("c17", step=1.5) - terminal.began) * 1000


def _key_to_paint(terminal: Terminal) -> float:
    """From an arrow key until the cursor's colour is on the row that it moves to."""
    row = terminal.row_of("c11 ")
    assert row is not None
    plain = terminal.background(row)

    def has_cursor(row: int) -> bool:
        return terminal.background(row) != plain

    while not has_cursor(row):
        terminal.press(DOWN)
        terminal.idle(0.5)
    times = []
    for key, moves_to in [(DOWN, row + 1), (UP, row)] * 100:
        pressed = terminal.press(key)
        times.append((terminal.until(partial(has_cursor, moves_to)) - pressed) * 1000)
    return statistics.quantiles(times, n=20)[-1]


def _cpu(terminal: Terminal) -> float:
    terminal.idle(2)
    before = sum(terminal.process.cpu_times()[:2])
    terminal.idle(_CPU_SECONDS)
    return float(sum(terminal.process.cpu_times()[:2]) - before) / _CPU_SECONDS * 100


def history() -> Iterator[Figure]:
    homes = [Path(os.environ["XDG_DATA_HOME"]) / name for name in ("week", "tenth")]
    for home, seconds in zip(homes, (WEEK, WEEK / 10), strict=True):
        os.environ["XDG_DATA_HOME"] = str(home)
        _record(seconds)
    week, tenth = zip(*([_open_history(it) for it in homes] for _ in range(7)), strict=True)
    name = "Opening the History tab on a week of results, beside a tenth"
    yield Figure(name, *map(statistics.median, (week, tenth)), "ms", 1.5)


def _record(seconds: float) -> None:
    """Every run that a real mesh would have had at the default pace, one in 500 of them red."""
    start, paced = time.time() - seconds, Target()
    with closing(History(history_path(Target("lab", "lab")))) as stored:
        for day in range(0, int(seconds), 86400):
            stored.mark(Marker(start + day, "deploy"))
        for id, check in check_index().items():
            if loops(check, paced):
                every = cadence(check, paced) or LoopOptions().interval
                stored.add(
                    (
                        Run(
                            id,
                            start + n * every,
                            Status.PASS if n % 500 else Status.FAIL,
                            20,
                            "held",
                        ),
                        None,
                    )
                    for n in range(int(seconds / every))
                )


def _open_history(home: Path) -> float:
    with Terminal(VIEW, {"XDG_DATA_HOME": str(home)}) as terminal:
        terminal.until_text("c17", step=0.02)
        terminal.press("\r4")
        return (terminal.until_text("  held", step=0.02) - terminal.began) * 1000
