"""`meshwatch rules`."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

import click

from meshwatch.cli.options import choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import say, say_json
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.text import brief, clock_time, counted
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.rule_results import RuleOutcome, RuleResult, rule_results, rules_in_order
from meshwatch.spec import sections
from meshwatch.spec.rule import PARTIES, Coverage, Rule
from meshwatch.store.history import History, history_path

_MARKS = dict(zip(RuleOutcome, "✗!✓○", strict=True))
EXAMPLES = """\b
Examples:
  meshwatch rules --section 6.2
  meshwatch rules --target prod --party mesh
  meshwatch rules --format json
"""


@click.command("rules", epilog=EXAMPLES)
@click.option(
    "--section",
    "wanted",
    metavar="N",
    multiple=True,
    help="Only this section and those in it, such as 6.2, 9 or naming. Repeatable.",
)
@click.option("--party", type=choice(*PARTIES), help="Only the rules that bind this party.")
@click.option("--format", "form", type=choice("text", "json"), default="text")
@target_options(connects=False)
def command(where: TargetChoice, wanted: tuple[str, ...], party: str | None, form: str) -> None:
    """List the specification's rules, and which check asserts each.

    Given a target, it adds each rule's last result from the history: kept, broken, not reached or
    not run. It contacts nothing.
    """
    rules = _selected([it for text in wanted for it in text.split(",") if it.strip()], party)
    target = where.resolve()
    results = {} if target.source == "none" else rule_results(rules, _latest_results(target))
    if form == "json":
        say_json(list(_entries(rules, results)))
    else:
        say("\n".join([*_listing(rules, results), *_totals(rules, results)]))


def _selected(wanted: list[str], party: str | None) -> list[Rule]:
    rules = [rule for rule in rules_in_order() if party in (None, rule.party)]
    for section in wanted:
        if not any(sections.within(rule.section, section) for rule in rules):
            chapters = ", ".join(dict.fromkeys(sections.chapter(it.section) for it in rules))
            raise InputError(f"no rule is in section '{brief(section, 40)}'; try {chapters}")
    return [
        rule
        for rule in rules
        if not wanted or any(sections.within(rule.section, it) for it in wanted)
    ]


def _latest_results(target: Target) -> list[Result]:
    if not (path := history_path(target)).exists():
        return []
    with closing(History(path)) as history:
        runs = [run for id in history.checks() for run in history.runs(id, limit=1)]
        return [result for run in runs if (result := history.evidence(run.id))]


def _entries(rules: list[Rule], results: dict[str, RuleResult]) -> Iterator[Json]:
    from meshwatch.lab.catalogue import all_faults  # It loads the whole lab.

    faults = all_faults().values()
    for rule in rules:
        entry: Json = {
            "id": rule.id,
            "section": rule.section,
            "level": rule.level,
            "party": rule.party,
            "text": rule.text,
            "status": rule.status,
            "checks": rule.checks,
            "faults": [fault.name for fault in faults if rule.id in fault.rules],
            "forbidden": rule.forbidden,
            "advisory": rule.advisory,
            "reason": rule.unobservable or None,
            "server": rule.server or None,
            "ruling": rule.ruling or None,
            "link": sections.url(rule.section),
        }
        if found := results.get(rule.id):
            at = found.run and instant(found.run.at)
            entry |= {"result": found.outcome, "why": found.why, "at": at}
        yield entry


def _listing(rules: list[Rule], results: dict[str, RuleResult]) -> Iterator[str]:
    width = max(min(shutil.get_terminal_size((120, 24)).columns, 120), 40)
    for section, its_rules in groupby(rules, lambda rule: rule.section):
        yield f"{sections.label(section)} {sections.title(section)}".rstrip()
        for rule in its_rules:
            found = results.get(rule.id)
            about = [rule.party, rule.level, " ".join(rule.checks) or rule.status]
            about += ["forbidden"] * rule.forbidden + ["advisory"] * rule.advisory
            yield f"  {_MARKS[found.outcome] if found else '-'} {rule.id}  ({', '.join(about)})"
            for text in filter(None, (rule.text, _fared(found) if found else rule.unobservable)):
                yield textwrap.indent(textwrap.fill(text, width - 6), " " * 6)
        yield ""


def _fared(found: RuleResult) -> str:
    when = f" ({clock_time(found.run.at)})" if found.run else ""
    return brief(f"{found.outcome.replace('-', ' ')}{when}: {found.why}", 600)


def _totals(rules: list[Rule], results: dict[str, RuleResult]) -> Iterator[str]:
    for party in PARTIES:
        if its_rules := [rule for rule in rules if rule.party == party]:
            counts = Counter(results[it.id].outcome if results else it.status for it in its_rules)
            words = (f"{counts[it]} {it}" for it in (*Coverage, *RuleOutcome) if counts[it])
            said = ", ".join(words).replace("-", " ")
            yield f"{party}: {counted(len(its_rules), 'rule')}; {said}"
    if broken := [id for id, found in results.items() if found.outcome is RuleOutcome.BROKEN]:
        yield f"broken: {', '.join(broken)}"
