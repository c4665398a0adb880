"""Take docs/view.svg: the real view on a three-node lab, one of whose brokers admits strangers.

python scripts/screenshot.py [FILE]
"""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from meshwatch.cli.options import TargetChoice
from meshwatch.engine.events import Decision
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.lab.remote import RemoteLab
from meshwatch.tui.app import ViewApp
from meshwatch.tui.keys import Keymap
from meshwatch.tui.themes import Themes
from meshwatch.tui.watch import Watch

SIZE = (140, 38)
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, monospace"


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.1)


async def regression(watch: Watch) -> str:
    app, board = ViewApp(watch, Keymap(), Themes("dark")), watch.board
    async with app.run_test(size=SIZE) as pilot:
        await until(lambda: board.verdict.decision is Decision.PROCEED)
        await pilot.press("m", *"deploy 0.6.2", "enter")
        await until(lambda: board.marker and board.verdict.decision is Decision.PROCEED)
        await RemoteLab(board.target).switch("broker-admits-anonymous", broken=True, node=2)
        await until(lambda: sum(run.status.is_red for run in board.rows["c16"].recent) >= 3)
        await until(lambda: all(row.running_since is None for row in board.rows.values()))
        await pilot.press("n", *"j" * 9, *"k" * 9)
        return app.export_screenshot(title="meshwatch")


def main() -> None:
    lab, checks = TargetChoice(lab=True, nodes=3), Selection().checks()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"XDG_DATA_HOME": home, "XDG_CONFIG_HOME": home, "NO_COLOR": ""}
        watch = Watch(lab.resolve(), lab.opened, checks, LoopOptions())
        try:
            svg = asyncio.run(regression(watch))
        finally:
            watch.close()
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S).replace("Fira Code, monospace", FONTS)
    # Not every renderer keeps the spaces at the start of a run of text unasked.
    svg = svg.replace("&#160;", " ").replace("<text ", '<text xml:space="preserve" ')
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "view.svg"
    path.write_text(svg)


if __name__ == "__main__":
    main()
