"""`meshwatch gate`."""

import asyncio
import json
import sys
import time

import click

from meshwatch.cli.exits import Exit
from meshwatch.cli.options import (
    Seconds,
    TargetChoice,
    choice,
    loop_options,
    selection_options,
    target_options,
)
from meshwatch.cli.terminal import on_interrupt, say, warn
from meshwatch.engine.events import Decision, Event
from meshwatch.engine.gate import Gate
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.records import dump
from meshwatch.model.text import printable
from meshwatch.reports.stream import Narrator
from meshwatch.reports.structured import SCHEMA, target_json

EXITS = {Decision.PROCEED: Exit.OK, Decision.ROLL_BACK: Exit.RED, Decision.HOLD: Exit.INCONCLUSIVE}
EXAMPLES = """\b
Examples:
  meshwatch gate --target prod --sweeps 5 --timeout 600
  meshwatch gate --url wss://a.internal --url wss://b.internal --format json

\b
Exit: 0 proceed, 1 roll back, 2 bad usage or input, 3 hold.
"""


@click.command("gate", epilog=EXAMPLES)
@target_options(checks=True)
@selection_options
@loop_options(gate=True)
@click.option(
    "--timeout",
    type=Seconds(),
    metavar="S",
    default=600,
    show_default=True,
    help="Seconds after which a hold is final.",
)
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(
    where: TargetChoice, selection: Selection, loop: LoopOptions, timeout: float, form: str
) -> None:
    """Sweep until the verdict is to proceed or to roll back, and exit with it."""
    checks, narrator = selection.checks(), Narrator()

    def narrate(event: Event) -> None:
        for line in narrator.news(event):
            warn(line)

    with where.opened(checks) as target:
        gate = Gate(target, [check.id for check in checks], loop, narrate)

        async def decide() -> None:
            on_interrupt(gate.close)
            await gate.decide(timeout)

        began = time.monotonic()
        asyncio.run(decide())
    verdict, board = gate.verdict, gate.board
    if form == "text":
        say(printable(str(verdict)))
    else:
        report = {
            "schema": SCHEMA,
            "target": target_json(target, board.facts),
            "builds": board.builds,
            "verdict": verdict.decision,
            "reason": verdict.reason,
            "checks": verdict.checks,
            "nodes": verdict.nodes,
            "sweeps": board.sweep.number if board.sweep else 0,
            "duration_ms": round((time.monotonic() - began) * 1000, 1),
            "incidents": [dump(incident) for incident in board.incidents],
            "results": [row.result.to_json() for row in board.rows.values() if row.result],
        }
        say(json.dumps(report, indent=2))
    sys.exit(EXITS[verdict.decision])
