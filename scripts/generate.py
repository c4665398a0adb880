"""Writes the files that are made from the checks. With --check, only says if one is out of date."""

import json
import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from meshwatch.checks import index
from meshwatch.checks.catalogue import all_checks
from meshwatch.checks.check import SUITES, Check, CheckInfo, Footprint
from meshwatch.lab.faults import all_faults
from meshwatch.model.target import SETTINGS
from meshwatch.model.text import span
from meshwatch.protocol import sections

ROOT = Path(__file__).parents[1]
PREFACE = """\
# The checks

<!-- Written by `make generate` from the checks' own declarations. -->

A `cheap` check runs in every sweep. A `metered` one uses a quota or leaves records that expire,
and runs at its own pace. A `lasting` one changes the mesh for good and never loops outside the
lab. "Upstream" is the protocol's own conformance suite. Each fault is one that the [lab](lab.md)
can have, and that is proven to turn the check red.
"""
SETTINGS_START, SETTINGS_END = "<!-- settings -->\n", "<!-- /settings -->\n"


def index_file() -> str:
    names = [field.name for field in fields(CheckInfo)]
    entries = (
        json.dumps({it: getattr(check, it) for it in names}) for check in all_checks().values()
    )
    return "[\n" + ",\n".join(entries) + "\n]\n"


def checks_page() -> str:
    lines = [PREFACE]
    for suite in SUITES:
        lines.append(f"## The {suite} suite\n")
        for check in all_checks().values():
            if check.suite == suite:
                lines += describe(check)
    return "\n".join(lines)


def describe(check: Check) -> Iterator[str]:
    cited = [
        f"[{sections.label(it)}]({url})" if (url := sections.url(it)) else sections.label(it)
        for it in check.sections
    ]
    footprint = [str(check.footprint)]
    if check.footprint is Footprint.METERED:
        footprint[0] += f", every {span(check.every)}"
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


def with_settings_table(page: str) -> str:
    rows = [
        f"| `{name}` | `{setting.variable}`{' †' * setting.portable} | {setting.help} |\n"
        for name, setting in SETTINGS.items()
        if not setting.lab_only
    ]
    before, _, rest = page.partition(SETTINGS_START)
    table = "| Key | Variable | Meaning |\n|---|---|---|\n" + "".join(rows)
    return before + SETTINGS_START + table + SETTINGS_END + rest.partition(SETTINGS_END)[2]


def main() -> None:
    targets = ROOT / "docs/targets.md"
    wanted = {
        index.PATH: index_file(),
        ROOT / "docs/checks.md": checks_page(),
        targets: with_settings_table(targets.read_text()),
    }
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date, run `make generate`: {', '.join(path.name for path in stale)}")
    for path in stale:
        path.write_text(wanted[path])


if __name__ == "__main__":
    main()
