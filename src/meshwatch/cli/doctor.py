"""`meshwatch doctor`."""

import asyncio
import json
import sys

import click

from meshwatch.checks.catalogue import all_checks
from meshwatch.checks.session import Session
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import TargetChoice, choice, selection_options, target_options
from meshwatch.cli.terminal import say
from meshwatch.engine.examination import examine
from meshwatch.engine.selection import Selection
from meshwatch.engine.sweep import barrier_to
from meshwatch.model.records import dump
from meshwatch.model.result import Status
from meshwatch.model.text import printable
from meshwatch.reports.structured import SCHEMA, target_json
from meshwatch.reports.text import describe_target

_MARKS = {True: Status.PASS.glyph, False: Status.FAIL.glyph, None: Status.SKIP.glyph}
EXAMPLES = """\b
Examples:
  meshwatch doctor --target prod
  meshwatch doctor --url wss://mesh.internal --creds prod.creds --ca-file ca.pem

\b
Exit: 0 all that was given works, 1 something does not, 2 bad usage or input.
"""


@click.command("doctor", epilog=EXAMPLES)
@target_options(checks=True)
@selection_options
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(where: TargetChoice, selection: Selection, form: str) -> None:
    """Try the addresses, TLS and credential, and say which checks can run. It creates nothing."""
    checks = [all_checks()[check.id] for check in selection.checks()]
    with where.opened(checks) as target:
        session = Session(target)
        examination = asyncio.run(examine(session))
        barriers = {
            check.id: barrier_to(check, session, allow_lasting=False)
            or examination.barrier_to(check)
            for check in checks
        }
    if form == "json":
        report = {
            "schema": SCHEMA,
            "target": target_json(target, session.facts),
            "findings": [dump(finding) for finding in examination.findings],
            "checks": [
                {"id": id, "can_run": not it, "reason": it and it.detail}
                for id, it in barriers.items()
            ],
        }
        say(json.dumps(report, indent=2))
    else:
        say(describe_target(target))
        for finding in examination.findings:
            say(
                printable(
                    f"{_MARKS[finding.ok]} {finding.topic:<10} {target.in_own_terms(finding.text)}"
                )
            )
        by_reason: dict[str, list[str]] = {}
        for id, barrier in barriers.items():
            by_reason.setdefault(barrier.detail if barrier else "", []).append(id)
        runnable = by_reason.pop("", [])
        say(f"\n{len(runnable)} of {len(checks)} checks can run: {' '.join(runnable)}")
        for reason, ids in by_reason.items():
            say(printable(f"{_MARKS[None]} {' '.join(ids)}: {reason}"))
    broken = any(finding.ok is False for finding in examination.findings)
    unusable = any(barrier and barrier.status.is_red for barrier in barriers.values())
    sys.exit(Exit.RED if broken or unusable else Exit.OK)
