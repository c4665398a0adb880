"""The process behind `LabProcess`: prints its settings, then runs until its stdin closes."""

import asyncio
import json
import signal
import sys
from contextlib import suppress

from meshwatch.lab.stage import Lab
from meshwatch.model.errors import InputError


async def _run(shape: str, nodes: str, agents: str, *faults: str) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, lambda: (loop.remove_reader(sys.stdin), stop.set()))  # type: ignore[func-returns-value]
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    async with Lab(shape, int(nodes), faults, int(agents)) as lab:
        with suppress(BrokenPipeError):
            print(json.dumps(lab.variables()), flush=True)
        await stop.wait()


try:
    asyncio.run(_run(*sys.argv[1:]))
except InputError as error:
    sys.exit(str(error))
