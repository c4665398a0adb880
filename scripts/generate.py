"""Writes the files that are made from the checks. With --check, only says if one is out of date."""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby
from pathlib import Path

from meshwatch.checks.check import Check
from meshwatch.checks.harness import index
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks, catalogue
from meshwatch.lab.catalogue import all_faults
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.check_info import SUITES, CheckInfo, Footprint
from meshwatch.model.pace import ON_ALERT
from meshwatch.model.target import LAB_SHAPES, SETTINGS, Target, read_variables
from meshwatch.model.text import span
from meshwatch.spec import sections
from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import PARTIES, Coverage, Rule

ROOT = Path(__file__).parents[1]
PREFACE = """\
# The checks

<!-- Written by `make generate` from the checks' own declarations. -->

A `cheap` check runs in every sweep at the alert [pace](footprint.md#pace). A `metered` one uses a
quota or leaves records, and runs at its own. A `lasting` one changes the mesh for good and never
loops outside the lab. "Upstream" is the protocol's own conformance suite. Each fault is one that
the [lab](lab.md) can have, and that is proven to break one of the check's [rules](rules.md).
"""
RULES_PREFACE = """\
# The rules

<!-- Written by `make generate` from conformance/rules. -->

What the specification demands, in our own words. "The server" is the reference server, whose source
was read and never run. `meshwatch rules` lists the same, with each rule's last result on a target.
"""
SETTINGS_START, SETTINGS_END = "<!-- settings -->\n", "<!-- /settings -->\n"


def index_file() -> str:
    names = [field.name for field in fields(CheckInfo)]
    entries = (
        json.dumps({it: getattr(check, it) for it in names}) for check in catalogue().values()
    )
    return "[\n" + ",\n".join(entries) + "\n]\n"


def checks_page() -> str:
    lines = [PREFACE]
    for suite in SUITES:
        lines.append(f"## The {suite} suite\n")
        for check in catalogue().values():
            if check.suite == suite:
                lines += describe(check)
    return "\n".join(lines)


def describe(check: Check) -> Iterator[str]:
    cited = map(link_to, check.sections)
    footprint = [str(check.footprint)]
    if check.footprint is Footprint.METERED:
        footprint[0] += ", on alert" if check.every == ON_ALERT else f", every {span(check.every)}"
    footprint += (f"{quota}: {amount:,}" for quota, amount in check.costs.items())
    faults = [f"`{fault.name}`" for fault in all_faults().values() if check.id in fault.breaks]
    needed = [need.summary for need in check.needs] + [
        f"{check.keys} of the pool's keys, if there is one"
    ] * bool(check.keys)
    yield f"### {check.id}: {check.title}\n\n{check.notes}\n"
    yield f"- **Sections:** {', '.join(cited)}"
    yield f"- **Tests:** {check.under_test}{', on each broker' * check.per_node}"
    if check.suite != "fixtures":
        yield f"- **Profile:** {check.profile}"
    yield f"- **Needs:** {', '.join(needed) or 'nothing'}"
    yield f"- **Footprint:** {'; '.join(footprint)}; leaves {check.leaves}"
    yield f"- **Faults:** {', '.join(faults) or 'none; tested against wrong implementations'}\n"


def link_to(section: str) -> str:
    url = sections.url(section)
    return f"[{sections.label(section)}]({url})" if url else sections.label(section)


def rules_page() -> str:
    rules = sorted(all_rules().values(), key=lambda rule: sections.reading_order(rule.section))
    counts = Counter((rule.party, rule.status) for rule in rules)
    lines = [RULES_PREFACE, f"| Binds | {' | '.join(Coverage)} |", "|---|---|---|---|"]
    for party in PARTIES:
        lines.append(f"| {party} | {' | '.join(str(counts[party, it]) for it in Coverage)} |")
    for chapter, within in groupby(rules, lambda rule: sections.chapter(rule.section)):
        lines.append(f"\n## {sections.label(chapter)} {sections.title(chapter)}".rstrip() + "\n")
        lines += map(describe_rule, within)
    return "\n".join(lines) + "\n"


def describe_rule(rule: Rule) -> str:
    traits = [link_to(rule.section), rule.level, rule.party]
    traits += ["forbidden"] * rule.forbidden + ["advisory"] * rule.advisory
    status = {
        Coverage.CHECKED: f"Checked by {', '.join(rule.checks)}.",
        Coverage.NOT_OBSERVABLE: f"Not observable: {rule.unobservable}",
        Coverage.NOT_YET: "Not checked yet.",
    }[rule.status]
    server = " **The server differs.**" if rule.server == "differs" else ""
    line = f"- `{rule.id}` ({', '.join(traits)}): {rule.text} {status}{server} {rule.ruling}"
    return line.rstrip()


def with_settings_table(page: str) -> str:
    rows = [
        f"| `{name}` | `{setting.variable}`{' †' * setting.portable} | {setting.help} |\n"
        for name, setting in SETTINGS.items()
        if not setting.lab_only
    ]
    before, _, rest = page.partition(SETTINGS_START)
    table = "| Key | Variable | Meaning |\n|---|---|---|\n" + "".join(rows)
    return before + SETTINGS_START + table + SETTINGS_END + rest.partition(SETTINGS_END)[2]


def baseline_file(path: Path, shape: str) -> str:
    """The entries that stand, and for each new check what it gives on a healthy lab."""
    known = json.loads(path.read_text()) if path.exists() else {}
    if new := [check for id, check in all_checks().items() if id not in known]:
        known |= asyncio.run(statuses_on_the_lab(shape, new))
    return json.dumps({id: known[id] for id in sorted(all_checks())}, indent=2) + "\n"


async def statuses_on_the_lab(shape: str, checks: list[Check]) -> dict[str, str]:
    async with Lab(shape) as lab:
        session = Session(Target.build("lab", "lab", read_variables(lab.variables())))
        await take_survey(session)
        results = await asyncio.gather(*(attempt(check, session) for check in checks))
    for result in results:
        if result.status.is_red or not result.counts:
            sys.exit(f"{result.id} is {result.status} on a healthy {shape} lab: {result.detail}")
    return {result.id: result.status for result in results}


def main() -> None:
    targets = ROOT / "docs/targets.md"
    wanted = {
        index.PATH: index_file(),
        ROOT / "docs/checks.md": checks_page(),
        ROOT / "docs/rules.md": rules_page(),
        targets: with_settings_table(targets.read_text()),
    }
    for shape in LAB_SHAPES:
        path = ROOT / ("expectations.json" if shape == "full" else f"expectations.{shape}.json")
        wanted[path] = baseline_file(path, shape)
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date, run `make generate`: {', '.join(path.name for path in stale)}")
    for path in stale:
        path.write_text(wanted[path])


if __name__ == "__main__":
    main()
