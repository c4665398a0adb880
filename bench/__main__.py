"""`make bench`. Name parts to run only those, as in `make bench ARGS="sweeps view"`."""

import os
import platform
import sys
import tempfile

from bench import headless, longevity, view
from meshwatch.model.target import SETTINGS

PARTS = {
    "sweeps": headless.sweeps,
    "help": headless.help_time,
    "detection": headless.detection,
    "view": view.responsiveness,
    "history": view.history,
    "longevity": longevity.growth,
}

chosen = sys.argv[1:] or list(PARTS)
if not set(chosen) <= set(PARTS):
    sys.exit(f"the parts are: {' '.join(PARTS)}")
for setting in SETTINGS.values():
    os.environ.pop(setting.variable, None)
print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}\n")
print("| Figure | meshwatch | Beside | Ratio | Target |\n|---|---|---|---|---|")
missed = False
for name in chosen:
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_DATA_HOME"] = os.environ["XDG_CONFIG_HOME"] = home
        for figure in PARTS[name]():
            print(figure, flush=True)
            missed |= not figure.met
sys.exit(missed)
