"""How fast does exploring go, and does it ever find something on a sound mesh?

The second question takes long, so it runs apart: `python -m bench.explore [SEQUENCES] [--seed N]`.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

from bench.figure import Figure
from meshwatch.agent.client import Client
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.engine.exploring import DeepSearch
from meshwatch.lab.catalogue import all_faults
from meshwatch.lab.launch import LabProcess
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import EXPLORE
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.protocol import subjects
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.targets import lab_target

SUITE = [id for id, it in all_checks().items() if it.suite == EXPLORE]
FAULTS = ("cuts-long-text", "mixes-overlapping-writes", "undoes-a-neighbours-update", "denies-once")
LAWFUL = [name for name in all_faults() if name.startswith("lawful-")]
# A mesh that lags takes seconds for each sequence.
_SLOW, _SLOW_SHARE = "lawful-slow-registry", 0.02


def speed() -> Iterator[Figure]:
    with LabProcess() as lab:
        target = lab_target(lab.variables(), {})
        _, sound = _search(target, ["x01"], 0)
        search, seconds = _search(target, ["x01"], 100)
        bare = asyncio.run(_lookups_a_second(target))
    name = f"A step of `explore` ({search.calls / seconds:.0f} a second), beside a bare lookup"
    yield Figure(name, 1000 * seconds / search.calls, 1000 / bare, "ms", 5)
    times = []
    for fault in FAULTS:
        with LabProcess(faults=[f"registry-{fault}"]) as lab:
            search, seconds = _search(lab_target(lab.variables(), {}), ["x01"], 0)
        assert [it.smallest for it in search.parts[0].asked.findings] == [True], fault
        times.append(seconds)
    name = "Time to a shrunk finding, beside a run that finds none"
    yield Figure(name, statistics.median(times), sound, "s", 3)


def _search(
    target: Target, ids: Sequence[str], sequences: float, seed: int = 1
) -> tuple[DeepSearch, float]:
    checks, began = [all_checks()[id] for id in ids], time.monotonic()
    search = DeepSearch(target, checks, seed, lambda: search.sequences >= sequences)
    asyncio.run(search.run())
    return search, time.monotonic() - began


async def _lookups_a_second(target: Target, count: int = 500) -> float:
    async with Access(session := Session(target)) as access:
        link, began = await access.connect("bare"), time.monotonic()
        for _ in range(count):
            client = Client(link, KeyPair.generate(), session.survey.dialect)
            await client.call(subjects.manifest_get(client.id), {})
        return count / (time.monotonic() - began)


def sound_meshes(sequences: int, seed: int, ids: Sequence[str]) -> dict[str, Any]:
    meshes: dict[str, tuple[float, dict[str, Any]]] = {
        "healthy": (0.4 - _SLOW_SHARE, {}),
        "lawful variants": (0.3, {"faults": [it for it in LAWFUL if it != _SLOW]}),
        "a lagging registry": (_SLOW_SHARE, {"faults": [_SLOW]}),
        "three nodes": (0.3, {"nodes": 3}),
    }
    ran, reds = {}, []
    for number, (name, (share, options)) in enumerate(meshes.items()):
        with LabProcess(**options) as lab:
            target = lab_target(lab.variables(), {})
            search, seconds = _search(target, ids, share * sequences, seed + number * sequences)
        ran[name] = {it.check.id: it.asked.sequences for it in search.parts}
        print(f"{name}: {ran[name]} in {seconds:.0f} s", file=sys.stderr)
        for it in search.parts:
            if it.result is None or it.result.status is not Status.PASS:
                story = [line for found in it.asked.findings for line in found.story]
                reds.append([f"{name}: {it.check.id}: {it.result and it.result.detail}", *story])
    total = sum(count for counts in ran.values() for count in counts.values())
    return {"seed": seed, "sequences": total, "by_mesh": ran, "not_passing": reds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sequences", type=int, nargs="?", default=10_000)
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(3)))
    parser.add_argument("--only", nargs="+", default=SUITE, choices=SUITE)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_DATA_HOME"] = os.environ["XDG_CONFIG_HOME"] = home
        measured = sound_meshes(given.sequences, given.seed, given.only)
    print(json.dumps(measured, indent=2, ensure_ascii=False))
    sys.exit(bool(measured["not_passing"]))
