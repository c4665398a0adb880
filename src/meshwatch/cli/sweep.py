"""One sweep for a command, with progress on a terminal and an orderly end on a signal."""

import asyncio
import sys
from collections.abc import Sequence

import click

from meshwatch.cli.terminal import can_draw, on_interrupt, warn
from meshwatch.engine import events
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.monitor import Monitor
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.mesh import Survey
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.text import printable


class Sweep:
    def __init__(self, target: Target, checks: Sequence[CheckInfo], options: LoopOptions) -> None:
        self._waiting, self._total = dict.fromkeys(check.id for check in checks), len(checks)
        self.monitor = Monitor(target, self._waiting, options, self._on_event)
        self.results: list[Result] = []
        self.survey: Survey | None = None
        """None if the checks needed none."""
        self.duration_ms = 0.0
        self.interrupted = False

    def run(self) -> None:
        async def sweep() -> None:
            on_interrupt(self._interrupt)
            await self.monitor.run()

        asyncio.run(sweep())
        self._draw("")
        self.results = self.monitor.results()

    def _interrupt(self) -> None:
        self.interrupted = True
        self.monitor.stop()

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.Notice(text=str(text)) if text:
                warn(printable(text))
            case events.HeadroomMeasured(headroom):
                for low in (it for it in headroom if it.low):
                    warn(printable(str(low)))
            case events.MeshSurveyed(survey):
                self.survey = survey
            case events.SweepFinished(duration_ms=duration_ms):
                self.duration_ms = round(duration_ms, 1)
            case events.CheckFinished(result):
                self._waiting.pop(result.id, None)
                done, running = self._total - len(self._waiting), " ".join([*self._waiting][:8])
                self._draw(running and f"{done}/{self._total} done; running {running}")

    def _draw(self, line: str) -> None:
        if can_draw(sys.stderr):
            click.echo(f"\r\x1b[K{line}", nl=False, err=True)
