"""What tests of several packages share."""

import asyncio
import os
import subprocess
import sys

from meshwatch.checks.attempt import attempt
from meshwatch.checks.catalogue import all_checks
from meshwatch.checks.session import Session
from meshwatch.checks.survey import survey
from meshwatch.model.result import Result, Status, UnderTest
from meshwatch.model.target import Target, read_variables

MESHWATCH = [sys.executable, "-m", "meshwatch"]


def target_of(lab, **settings):
    """The target that a lab's env file describes. A setting given as None is left out."""
    values = read_variables(lab.variables()) | settings
    return Target.build("lab", "environment", {k: v for k, v in values.items() if v is not None})


async def run_checks(target, *ids):
    """Survey the target, then run the checks side by side. Gives their results by id."""
    session = Session(target)
    await survey(session)
    results = await asyncio.gather(*(attempt(all_checks()[id], session) for id in ids))
    return dict(zip(ids, results, strict=True))


async def run_check(target, id):
    return (await run_checks(target, id))[id]


def meshwatch(*arguments, env=None, **options):
    """Run the real command."""
    return subprocess.run(
        [*MESHWATCH, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def make_result(id="c16", status=Status.PASS, **fields):
    """A result for tests of what reads results."""
    defaults = {
        "suite": {"c": "core", "t": "peering", "f": "fixtures"}[id[0]],
        "title": f"Title of {id}",
        "detail": f"detail of {id}",
        "sections": ("4.6",),
        "under_test": UnderTest.BROKER,
        "at": 1_800_000_000.0,
        "duration_ms": 12.0,
    }
    return Result(id=id, status=status, **defaults | fields)
