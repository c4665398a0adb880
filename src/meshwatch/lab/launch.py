"""A lab in a process of its own, which goes when we do, however we go."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from meshwatch.model.errors import InputError

_STOP_SECONDS = 10


class LabProcess:
    """Starts at once. `variables()` waits for it, so a caller can do other work meanwhile."""

    def __init__(
        self, shape: str = "full", nodes: int = 1, faults: Sequence[str] = (), agents: int = 0
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "meshwatch.lab", shape, str(nodes), str(agents), *faults],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl+C is for us; we still need the lab to clean up.
        )
        self._variables: dict[str, str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def variables(self) -> dict[str, str]:
        assert self._process.stdout is not None
        if self._variables is None:
            line = self._process.stdout.readline()
            if not line:
                self._process.wait()
                self._log.seek(0)
                said = self._log.read().decode(errors="replace").strip().splitlines()
                raise InputError(said[-1] if said else "the lab did not start")
            self._variables = json.loads(line)
        return self._variables

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):
            self._process.communicate(timeout=_STOP_SECONDS)  # Closes its stdin.
        self._process.kill()
        self._process.wait()
        self._log.close()
