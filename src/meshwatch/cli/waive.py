"""`meshwatch waive`."""

from contextlib import closing, suppress

import click

from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, warn
from meshwatch.engine.record.recall import note_baseline_change, recorded_verdict
from meshwatch.model.errors import InputError
from meshwatch.model.text import printable, unknown
from meshwatch.spec.register import all_rules
from meshwatch.store.baseline import Baseline, load_baseline, waive
from meshwatch.store.decisions import RULINGS, decisions_path
from meshwatch.store.history import existing_history
from meshwatch.verdict.decision import Decision

EXAMPLES = """\b
Examples:
  meshwatch waive --target prod          list the waivers
  meshwatch waive --target prod RULE --ruling environment --reason "only our VPN reaches it"
  meshwatch waive --target prod RULE --withdraw
"""


@click.command("waive", epilog=EXAMPLES)
@click.argument("rule", required=False)
@target_options(connects=False, also=["baseline"])
@click.option("--ruling", type=choice(*RULINGS), help="Where the defect lies.")
@click.option("--reason", default="", metavar="TEXT", help="Why it can be lived with.")
@click.option("--withdraw", is_flag=True, help="Take the waiver back.")
def command(
    where: TargetChoice, rule: str | None, ruling: str | None, reason: str, withdraw: bool
) -> None:
    """Live with one forbidden success: breaking RULE no longer rolls back.

    The rest of its check still counts. A ROLL BACK names the rule, and so does `status`.
    """
    target = where.named()
    before = load_baseline(target)
    if rule is None:
        if ruling or reason or withdraw:
            raise click.UsageError("name the rule")
        lines = [f"{id}  {it.lies_in}: {it.reason}" for id, it in before.waivers.items()]
        say("\n".join(map(printable, lines)) or "no rule is waived")
        return
    verdict = None
    with suppress(InputError), closing(existing_history(target)) as history:
        verdict = recorded_verdict(history, before)
    runs = verdict.runs if verdict else ()
    id = _rule_id(rule, before, withdraw, {it.rule for run in runs for it in run.failures})
    after = waive(target, before, [id], ruling, reason, withdraw=withdraw)
    warn(printable(f"{decisions_path(after.path)}: {id} is {'no longer ' * withdraw}waived"))
    note_baseline_change(target, before, after)
    if verdict and verdict.decision is Decision.ROLL_BACK and not withdraw:
        warn("the ROLL BACK on record stands until `meshwatch mark`")


def _rule_id(given: str, baseline: Baseline, withdraw: bool, broken: set[str | None]) -> str:
    """`broken` has the rules on record, among them those of the operator's own checks."""
    id, rules = given.strip().lower().replace("_", "-"), all_rules()
    if withdraw:
        if id not in baseline.waivers:
            raise InputError(unknown("waiver", given, baseline.waivers))
    elif own := [it.id for it in rules.values() if it.forbidden and id in it.checks]:
        raise InputError(f"{id} is a check; waive one of its rules: {', '.join(own)}")
    elif id in rules and not rules[id].forbidden:
        raise InputError(f"{id} needs no waiver; record its failure with `meshwatch run --update`")
    elif id not in rules and id not in broken:
        raise InputError(unknown("rule", given, (it.id for it in rules.values() if it.forbidden)))
    return id
