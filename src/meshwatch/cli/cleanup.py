"""`meshwatch cleanup`."""

import asyncio
import sys

import click

from meshwatch.checks.cleanup import remove_leftovers
from meshwatch.checks.session import Session
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.model.errors import InputError
from meshwatch.model.text import counted, printable

EXAMPLES = """\b
Example:
  meshwatch cleanup --target prod

\b
Exit: 0 nothing is left, 1 something could not be removed, 2 bad usage or input.
"""


@click.command("cleanup", epilog=EXAMPLES)
@target_options()
def command(where: TargetChoice) -> None:
    """Remove what a killed meshwatch left on the mesh, and nothing that a running one owns."""
    with where.opened() as target:
        session = Session(target)
        removed = 0
        try:
            while True:
                cleaned = asyncio.run(remove_leftovers(session))
                for thing in cleaned.removed:
                    say(f"removed {thing}")
                removed += len(cleaned.removed)
                if not cleaned.removed:
                    break
        except OSError as error:
            raise InputError(f"cannot use the journal: {error}") from None
        for problem in cleaned.failed:
            warn(printable(f"not removed: {problem}"))
        in_use = sum(session.journal.held().values()) - len(cleaned.failed)
    others = f"; {in_use} more in use or waiting" if in_use > 0 else ""
    say(f"{counted(removed, 'thing')} removed{others}")
    sys.exit(Exit.RED if cleaned.failed else Exit.OK)
