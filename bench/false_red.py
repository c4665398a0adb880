"""Is a healthy lab ever red, and does it fill up?

Run as `python -m bench.false_red [SWEEPS] [--nodes N] [--busy SHARE]`. The brokers are the first
`nats-server` on the path.
"""

import argparse
import asyncio
import json
import os
import sys
from typing import Any

from bench.load import cpu_load
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.lab.launch import LabProcess
from meshwatch.lab.remote import RemoteLab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.status import Status
from meshwatch.store.targets import lab_target


async def measure(session: Session, sweeps: int, busy: float) -> dict[str, Any]:
    """Every check in every sweep, the last share of them with every core busy."""
    await take_survey(session)
    lab = RemoteLab(session.target)
    not_passing, first = [], {}
    for number in range(sweeps):
        with cpu_load(os.cpu_count() or 1 if number >= sweeps * (1 - busy) else 0):
            results = await asyncio.gather(*(attempt(it, session) for it in all_checks().values()))
        for it in results:
            if it.status is not Status.PASS:
                not_passing.append(f"sweep {number + 1}: {it.id} {it.status}: {it.detail}")
                print(not_passing[-1], file=sys.stderr)
        first = first or (await lab.state())["census"]
    last = (await lab.state())["census"]
    return {
        "results": sweeps * len(all_checks()),
        "not_passing": not_passing,
        "leaked": [it for it in last if last[it] > first[it] and not it.startswith("expiring ")],
        "held_after_first_and_last": {name: f"{first[name]} → {last[name]}" for name in last},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sweeps", type=int, nargs="?", default=200)
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--busy", type=float, default=0.5)
    given = parser.parse_args()
    with LabProcess(nodes=given.nodes) as running:
        session = Session(lab_target(running.variables(), {}))
        measured = asyncio.run(measure(session, given.sweeps, given.busy))
    print(json.dumps(measured, indent=2, ensure_ascii=False))
    sys.exit(bool(measured["not_passing"] or measured["leaked"]))
