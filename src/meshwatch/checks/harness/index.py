"""The list of checks without their code, so that the view can draw before they are imported.

`make generate` writes `index.json` from the checks, and a test keeps it true.
"""

import json
from functools import cache
from pathlib import Path

from meshwatch.model.check_info import CheckInfo
from meshwatch.model.records import load

PATH = Path(__file__).with_name("index.json")


@cache
def check_index() -> dict[str, CheckInfo]:
    return {entry["id"]: load(CheckInfo, entry) for entry in json.loads(PATH.read_bytes())}
