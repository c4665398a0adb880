"""What tests of several packages share."""

import asyncio
import json
import os
import signal
import subprocess
import sys

from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks, checks_of
from meshwatch.engine.board import Board
from meshwatch.engine.events import SweepFinished
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.monitor import Monitor
from meshwatch.lab.services.gateway import Gateway
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.result import Result
from meshwatch.model.status import Status, UnderTest
from meshwatch.model.target import Target, read_variables

MESHWATCH = [sys.executable, "-m", "meshwatch"]


def target_of(lab, **settings):
    """The target that a lab's env file describes. A setting given as None is left out."""
    values = read_variables(lab.variables()) | settings
    return Target.build("lab", "environment", {k: v for k, v in values.items() if v is not None})


async def run_checks(target, *ids, second_look=0):
    """Survey the target, then run the checks side by side. Gives their results by id."""
    session = Session(target)
    session.second_look = second_look  # It is still taken, but only late faults need the wait.
    await take_survey(session)
    results = await asyncio.gather(*(attempt(all_checks()[id], session) for id in ids))
    return dict(zip(ids, results, strict=True))


def freeze(process):
    """Returns once it has stopped. On a busy machine it can still answer after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def leave_out_the_peers(monkeypatch):
    """Their two brokers are half of what a lab costs to start. Only t10 uses them, and it is red
    without them."""

    async def stay_down(_):
        pass

    monkeypatch.setattr(Gateway, "refresh", stay_down)


def lasting_census(lab):
    return {name: count for name, count in lab.census().items() if not name.startswith("expiring ")}


async def run_check(target, id, **options):
    return (await run_checks(target, id, **options))[id]


def meshwatch(*arguments, env=None, **options):
    """Run the real command, in a fork of a process that has imported it (see tests/startup).
    `MESHWATCH` starts it from cold."""
    forked = {} if "preexec_fn" in options else {"FORK_MESHWATCH": "1"}
    return subprocess.run(
        [*MESHWATCH, *map(str, arguments)],
        env=os.environ | forked | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def make_result(id="c16", status=Status.PASS, **fields):
    """A result for tests of what reads results."""
    defaults = {
        "suite": {"t": "peering", "r": "rules", "f": "fixtures"}.get(id[0], "core"),
        "title": f"Title of {id}",
        "detail": f"detail of {id}",
        "sections": ("4.6",),
        "under_test": UnderTest.BROKER,
        "at": 1_800_000_000.0,
        "duration_ms": 12.0,
    }
    return Result(id=id, status=status, **defaults | fields)


class Watch:
    """A monitor running in the test's own loop, with the events that it has told."""

    def __init__(self, target, *ids, **options):
        self.events = []
        self._news = asyncio.Event()
        options = LoopOptions(**{"interval": 0.1} | options)
        known = checks_of(target)
        self.board = Board(target, [known[id] for id in ids or all_checks()], options)
        self.monitor = Monitor(target, self.board.rows, options, self._on_event)

    async def __aenter__(self):
        self._running = asyncio.create_task(self.monitor.run())
        self._running.add_done_callback(lambda _: self._news.set())
        return self

    async def __aexit__(self, *_):
        self.monitor.stop()
        await self._running

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def until(self, condition, seconds=90):
        try:
            async with asyncio.timeout(seconds):
                while not condition():
                    assert not self._running.done(), self._running.exception()
                    self._news.clear()
                    await self._news.wait()
        except TimeoutError:
            raise AssertionError(f"gave up waiting; the verdict is {self.board.verdict}") from None

    async def until_verdict(self, decision):
        await self.until(lambda: self.board.verdict.decision is decision)
        return self.board.verdict

    async def sweeps(self, count):
        goal = len(self.of(SweepFinished)) + count
        await self.until(lambda: len(self.of(SweepFinished)) >= goal)

    def _on_event(self, event):
        self.board.apply(event)
        self.events.append(event)
        self._news.set()


def write_baseline(path, **statuses):
    path.write_text(json.dumps(statuses))
    return path


async def meshwatch_beside(*arguments, **options):
    """`meshwatch`, without blocking a lab that runs in the test's own loop."""
    return await asyncio.to_thread(meshwatch, *arguments, **options)
