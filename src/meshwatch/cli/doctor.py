"""`meshwatch doctor`."""

import asyncio
import sys
from collections import Counter

import click

from meshwatch.checks.harness.catalogue import checks_of
from meshwatch.checks.harness.index import check_index
from meshwatch.cli.check_options import discover_option, selection_options
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json, warn
from meshwatch.engine.run.runner import barrier_to
from meshwatch.engine.selection import Selection
from meshwatch.mesh.renewal import get_first_credential
from meshwatch.mesh.session import Session
from meshwatch.model.check_info import WITNESSES, totals
from meshwatch.model.records import dump
from meshwatch.model.status import Status
from meshwatch.model.text import printable
from meshwatch.reports.structured import SCHEMA, target_json
from meshwatch.reports.text import describe_target
from meshwatch.setup.examination import examine
from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Rule

_MARKS = {True: Status.PASS.glyph, False: Status.FAIL.glyph, None: Status.SKIP.glyph}
_HEADROOM_MARKS = {False: Status.PASS.glyph, True: "▲", None: Status.SKIP.glyph}
_OTHER_RULES = {
    "cannot_check": "need a check that cannot run",
    "for_witnesses": "are for the witnesses of a rollout or a watch",
    "do_not_apply": "do not apply to this mesh",
    "have_no_check": "have no check",
}
EXAMPLES = """\b
Examples:
  meshwatch doctor --target prod
  meshwatch doctor --url wss://mesh.internal --creds prod.creds --ca-file ca.pem

\b
Exit: 0 all that was given works, 1 something does not, 2 bad usage or input.
A warning that something is running out does not change it.
"""


@click.command("doctor", epilog=EXAMPLES)
@target_options(checks=True)
@selection_options
@discover_option
@click.option("--format", "form", type=choice("text", "json"), default="text")
def command(where: TargetChoice, selection: Selection, discover_nodes: bool, form: str) -> None:
    """Try the addresses, TLS and credential, and say which checks can run. It creates nothing."""
    chosen = selection.checks()
    with where.opened(chosen) as target:
        if news := get_first_credential(target):
            warn(printable(news.text))
        checks = [checks_of(target)[check.id] for check in chosen]
        session = Session(target)
        examination = asyncio.run(examine(session, discover=discover_nodes))
        barriers = {
            check.id: barrier_to(check, session, allow_lasting=False)
            or examination.barrier_to(check)
            for check in checks
        }
    rules = _count_rules(session, {id for id, barrier in barriers.items() if not barrier})
    if form == "json":
        report = {
            "schema": SCHEMA,
            "target": target_json(target, session.survey),
            "findings": [dump(finding) for finding in examination.findings],
            "headroom": [dump(it) for it in examination.headroom],
            "checks": [
                {"id": id, "can_run": not it, "reason": it and it.detail}
                for id, it in barriers.items()
            ],
            "rules": rules,
        }
        say_json(report)
    else:
        say(describe_target(target))
        for finding in examination.findings:
            text = target.in_own_terms(finding.text)
            say(printable(f"{_MARKS[finding.ok]} {finding.topic:<10} {text}"))
        for left in examination.headroom:
            label = "warning" if left.low else "headroom"
            say(printable(f"{_HEADROOM_MARKS[left.low]} {label:<10} {left}"))
        by_reason: dict[str, list[str]] = {}
        for id, barrier in barriers.items():
            by_reason.setdefault(barrier.detail if barrier else "", []).append(id)
        runnable = by_reason.pop("", [])
        say(f"\n{len(runnable)} of {len(checks)} checks can run: {' '.join(runnable)}")
        for reason, ids in by_reason.items():
            say(printable(f"{_MARKS[None]} {' '.join(ids)}: {reason}"))
        if len(watched := selection.checks(witnesses=True)) > len(chosen):
            say(f"The view and `watch` have {len(watched)} in all: {totals(watched)}.")
        say(_rules_in_words(rules))
    broken = any(finding.ok is False for finding in examination.findings)
    unusable = any(barrier and barrier.status.is_red for barrier in barriers.values())
    sys.exit(Exit.RED if broken or unusable else Exit.OK)


def _count_rules(session: Session, runnable: set[str]) -> dict[str, int]:
    """The rules that bind a mesh, by whether one of their checks can run."""

    def standing(rule: Rule) -> str:
        if session.exemption(rule):
            return "do_not_apply"
        if not rule.checks:
            return "have_no_check"
        if all(check_index()[id].suite == WITNESSES for id in rule.checks):
            return "for_witnesses"
        return "can_check" if runnable.intersection(rule.checks) else "cannot_check"

    counts = Counter(standing(rule) for rule in all_rules().values() if rule.party == "mesh")
    return {"total": counts.total()} | {it: counts[it] for it in ("can_check", *_OTHER_RULES)}


def _rules_in_words(rules: dict[str, int]) -> str:
    others = "".join(f"; {rules[it]} {words}" for it, words in _OTHER_RULES.items() if rules[it])
    return (
        f"\n{rules['can_check']} of the mesh's {rules['total']} rules can be checked with this "
        f"credential{others}.\nWith those for agents and registrars, a report counts "
        f"{len(all_rules())}.\nAfter a run, `meshwatch rules` shows which were reached."
    )
