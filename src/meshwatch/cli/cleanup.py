"""`meshwatch cleanup`."""

import asyncio
import sys

import click

from meshwatch.checks.harness.cleanup import Cleaned, remove_leftovers
from meshwatch.checks.harness.witnesses import remove_witnesses
from meshwatch.cli.exits import Exit
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.mesh.session import Session
from meshwatch.model.errors import InputError
from meshwatch.model.text import counted, printable
from meshwatch.store.witnesses import WitnessStore

EXAMPLES = """\b
Example:
  meshwatch cleanup --target prod

\b
Exit: 0 nothing is left, 1 something could not be removed, 2 bad usage or input.
"""


@click.command("cleanup", epilog=EXAMPLES)
@target_options(also=["checks"])
def command(where: TargetChoice) -> None:
    """Remove what a killed meshwatch left on the mesh, and nothing that a running one owns."""
    with where.opened() as target:
        session = Session(target)
        removed = 0
        try:
            if not (witnesses := WitnessStore(target)).is_kept():
                witnesses.gate_passed()
            while True:
                cleaned = asyncio.run(_remove_some(session))
                for thing in cleaned.removed:
                    say(f"removed {thing}")
                removed += len(cleaned.removed)
                if not cleaned.removed:
                    break
        except OSError as error:
            raise InputError(f"cannot use the journal: {error}") from None
        for problem in cleaned.failed:
            warn(printable(f"not removed: {problem}"))
        held = (*session.journal.held().values(), *witnesses.journal.held().values())
        in_use = sum(held) - len(cleaned.failed)
    others = f"; {in_use} more in use or waiting" if in_use > 0 else ""
    say(f"{counted(removed, 'thing')} removed{others}")
    sys.exit(Exit.RED if cleaned.failed else Exit.OK)


async def _remove_some(session: Session) -> Cleaned:
    witnesses, others = await remove_witnesses(session), await remove_leftovers(session)
    return Cleaned(witnesses.removed + others.removed, witnesses.failed + others.failed)
