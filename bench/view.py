"""The real view in a terminal, beside a bare Textual app."""

import compileall
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import meshwatch
from bench.figure import Figure
from bench.headless import MESHWATCH
from bench.terminal import Terminal
from meshwatch.checks.harness.index import check_index
from meshwatch.model.pace import loops, quiet_cadence
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.history import History, history_path

BARE = [sys.executable, str(Path(__file__).with_name("bare_app.py"))]
VIEW = [MESHWATCH, "--lab"]
UP, DOWN = "\x1b[A", "\x1b[B"
_CPU_SECONDS = 60
DAY = 86400


def responsiveness() -> Iterator[Figure]:
    # As an install does. Textual has its bytecode, and a checkout may have none.
    compileall.compile_dir(Path(meshwatch.__file__).parent, quiet=1)
    pairs = ((_first_paint(VIEW, "fixtures"), _first_paint(BARE, "c17")) for _ in range(21))
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    yield Figure("First paint, beside a bare app", ours, bare, "ms", 1.25)

    with Terminal(BARE) as terminal:
        terminal.until_text("c17")
        bare_keys, bare_cpu = _key_to_paint(terminal), _cpu(terminal)
    with Terminal([*VIEW, "--interval", "1"]) as terminal:
        terminal.until_text("PROCEED")
        terminal.press(" ")
        terminal.until_text("c11 ")
        keys = _key_to_paint(terminal)
        terminal.press("p")
        terminal.idle(20)  # Until the last runs have ended and their results gone stale.
        cpu = _cpu(terminal)
    yield Figure("Key to paint during sweeps, p95, beside it idle", keys, bare_keys, "ms", 1.5)
    yield Figure("CPU of view and watcher while paused, beside it idle", cpu, bare_cpu, "%", 2)


def _first_paint(command: list[str], last_row: str) -> float:
    with Terminal(command) as terminal:
        return (terminal.until_text(last_row, step=1.5) - terminal.began) * 1000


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
    return _p95(times)


def _p95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20)[-1]


def _cpu(terminal: Terminal) -> float:
    terminal.idle(2)
    before = _cpu_seconds(terminal)
    terminal.idle(_CPU_SECONDS)
    return (_cpu_seconds(terminal) - before) / _CPU_SECONDS * 100


def _cpu_seconds(terminal: Terminal) -> float:
    """By the processes' own clocks where Linux shows them. Its usual figures count in steps of
    10 ms, and an idle app uses only a few such steps in a minute."""
    if sys.platform == "linux":  # This is the id that clock_getcpuclockid(3) gives.
        return sum(time.clock_gettime(~it.pid << 3 | 2) for it in terminal.processes)
    return float(sum(sum(it.cpu_times()[:2]) for it in terminal.processes))


def history() -> Iterator[Figure]:
    _record(7 * DAY)
    with Terminal(VIEW) as terminal:
        terminal.until_text("PROCEED")
        terminal.press(" ")
        terminal.until_text("c11 ")
        keys = _key_to_paint(terminal)
        opening = _p95([_open_history(terminal) for _ in range(40)])
    name = "Opening History on a week of results, p95, beside a key to paint"
    yield Figure(name, opening, keys, "ms", 3)


def _record(seconds: float) -> None:
    """Every run that a real mesh would have had at the quiet pace, one in 500 of them red."""
    start, paced = time.time() - seconds, Target(urls=("nats://127.0.0.1",))
    with closing(History(history_path(Target("lab", "lab")))) as stored:
        for day in range(0, int(seconds), DAY):
            stored.mark(Marker(start + day, "deploy"))
            for id, check in check_index().items():
                every = int(quiet_cadence(check, paced))
                times = range(day, day + DAY, every) if loops(check, paced) else ()
                stored.add((_run(id, start + at, red=at // every % 500 == 0), None) for at in times)


def _run(id: str, at: float, *, red: bool) -> Run:
    return Run(id, at, Status.FAIL if red else Status.PASS, 20, "held")


def _open_history(terminal: Terminal) -> float:
    """From the tab's key, on a check that was opened just before, until its runs show."""
    terminal.press("\r")
    terminal.until_text("Envelopes")
    terminal.idle(0.3)
    pressed = terminal.press("4")
    shown = terminal.until_text("  held")
    terminal.press("\x1b")
    terminal.until_text("next red")
    return (shown - pressed) * 1000
