"""Take docs/view.svg: the real view on a three-node lab, one of whose brokers admits strangers.

python scripts/screenshot.py [FILE]
"""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from meshwatch.cli.options import TargetChoice
from meshwatch.engine.board import Board
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.engine.watchers.local import LocalWatcher
from meshwatch.lab.launch import LabProcess
from meshwatch.lab.remote import RemoteLab
from meshwatch.model.target import Target
from meshwatch.tui.app import ViewApp
from meshwatch.tui.keys import Keymap
from meshwatch.tui.live import LiveSource
from meshwatch.tui.themes import Themes
from meshwatch.verdict.decision import Decision

SIZE = (140, 32)
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, monospace"


class LabWithFleet(TargetChoice):
    def start_lab(self) -> LabProcess:
        return LabProcess(self.shape, self.nodes, agents=12)


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(300):
        while not condition():
            await asyncio.sleep(0.1)


async def regression(watch: LiveSource, target: Target) -> str:
    app, board = ViewApp(watch, Keymap(), Themes("dark")), watch.board
    async with app.run_test(size=SIZE) as pilot:
        await until(lambda: board.verdict.decision is Decision.PROCEED)
        await asyncio.sleep(60)  # For some latency to show before the marker.
        await pilot.press("m", *"deploy 0.6.2", "enter")
        await until(lambda: board.marker and board.verdict.decision is Decision.PROCEED)
        await RemoteLab(target).switch("broker-admits-anonymous", broken=True, node=2)
        await until(lambda: sum(run.status.is_red for run in board.rows["c16"].recent) >= 2)
        await until(lambda: board.rows["c16"].running_since is None)
        await pilot.press("n")
        app.clear_notifications()
        await pilot.pause(0.5)
        svg = app.export_screenshot(title="meshwatch")
    await asyncio.to_thread(watch.close)
    return svg


def main() -> None:
    lab, checks = LabWithFleet(lab=True, nodes=3), Selection().checks(witnesses=True)
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        os.environ |= {"XDG_DATA_HOME": home, "XDG_CONFIG_HOME": home, "NO_COLOR": ""}
        target, options = stack.enter_context(lab.opened()), LoopOptions().for_checks(checks)
        watcher = LocalWatcher(target, [check.id for check in checks], options)
        watch = LiveSource(Board(target, checks, options), watcher)
        svg = asyncio.run(regression(watch, target))
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S).replace("Fira Code, monospace", FONTS)
    # Not every renderer keeps the spaces at the start of a run of text unasked.
    svg = svg.replace("&#160;", " ").replace("<text ", '<text xml:space="preserve" ')
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "view.svg"
    path.write_text(svg)


if __name__ == "__main__":
    main()
