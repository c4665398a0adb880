"""Busy cores."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Spins until its parent goes, however that goes.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


@contextmanager
def cpu_load(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", _SPIN]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
