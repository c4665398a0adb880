"""Does a healthy lab ever drift from its own snapshots? Run as `python -m bench.false_drift`."""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.load import cpu_load
from meshwatch.agent.client import Client
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.lab.launch import LabProcess
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.target import LAB_SHAPES
from meshwatch.protocol import subjects
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.snapshots.folder import load_snapshots, record
from meshwatch.store.targets import lab_target
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks

_VISITORS_AT_ONCE = 3
_VISIT_SECONDS = 0.1


def measure(
    sweeps: int = 50, shape: str = "full", nodes: int = 1, per_lab: int = 5, spinners: int = 2
) -> dict[str, Any]:
    """Record on a quiet lab, then compare `sweeps` sweeps on busy ones, `per_lab` on each."""
    results: list[Result] = []
    drifts: list[str] = []
    visits: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder), _on_a_new_lab(shape, nodes, 1, None))
        snapshots = load_snapshots(Path(folder))
    with cpu_load(spinners):
        for done in range(0, sweeps, per_lab):
            results += _on_a_new_lab(shape, nodes, min(per_lab, sweeps - done), visits)
    for result in results:
        if drift := snapshots.drift(result):
            drifts.append(f"{result.id} {drift.where}: {drift.expected} became {drift.seen}")
    recorded = [it for it in results if it.id in snapshots.histories]
    return {
        "sweeps": sweeps,
        "labs": len(range(0, sweeps, per_lab)),
        "checks": len(snapshots.histories),
        "histories": sum(map(len, snapshots.histories.values())),
        "compared": sum(it.status is Status.PASS for it in recorded),
        "not_passing": [f"{it.id}: {it.detail}" for it in recorded if it.status is not Status.PASS],
        "other_agents": visits["agents"],
        "false_drifts": drifts,
    }


def _on_a_new_lab(shape: str, nodes: int, sweeps: int, visits: Counter[str] | None) -> list[Result]:
    with LabProcess(shape, nodes) as lab:
        return asyncio.run(_sweep(Session(lab_target(lab.variables(), {})), sweeps, visits))


async def _sweep(session: Session, sweeps: int, visits: Counter[str] | None) -> list[Result]:
    await take_survey(session)
    checks = [
        check for check in all_checks().values() if check.suite not in ("fixtures", "explore")
    ]
    visitors = []
    # On a rate-limited lab, visitors would use up the checks' own quota.
    if visits is not None and session.target.lab_unpaced:
        visitors.append(asyncio.create_task(_come_and_go(session, visits)))
    results: list[Result] = []
    try:
        for _ in range(sweeps):
            results += await asyncio.gather(*(attempt(check, session) for check in checks))
        for ended in filter(asyncio.Task.done, visitors):
            ended.result()
    finally:
        await end_tasks(visitors)
    return results


async def _come_and_go(session: Session, visits: Counter[str]) -> None:
    """Public agents that register, beat, emit, misuse a task and leave."""
    async with Access(session, NoTap(30)) as access:
        link, present = await access.connect("visitors"), []
        while True:
            agent = Client(link, KeyPair.generate(), access.dialect)
            listing = manifest(agent.id, agent.key, "visitor", access.dialect, visibility="public")
            await agent.register(listing)
            beat = agent.build("emit", {"node": agent.id, "availability": "online"})
            await agent.publish(subjects.heartbeat(agent.id), beat)
            await agent.emit("visitors", "built", {})
            await _update_task(agent, ("submitted", "working", "completed", "working"))
            visits["agents"] += 1
            present.append(agent)
            if len(present) > _VISITORS_AT_ONCE:
                await present.pop(0).deregister()
            await asyncio.sleep(_VISIT_SECONDS)


async def _update_task(agent: Client, states: Sequence[str]) -> None:
    task = agent.id.lower()
    for state in states:
        update = agent.build("respond", {"status": state}, to=agent.id, task_id=task)
        await agent.publish(subjects.task_update(task), update)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=LAB_SHAPES, default=argparse.SUPPRESS)
    for name in ("--sweeps", "--nodes", "--per-lab", "--spinners"):
        parser.add_argument(name, type=int, default=argparse.SUPPRESS)
    print(
        json.dumps(measured := measure(**vars(parser.parse_args())), indent=2, ensure_ascii=False)
    )
    sys.exit(bool(measured["false_drifts"]))
