"""The headings in `--help`: commands by their job, and options by their subject."""

import re
from collections.abc import Mapping

import click

JOBS = {
    "Set up": "target enroll doctor",
    "Watch": "view watch run status fleet",
    "Roll out": "rollout gate mark waive",
    "Look back": "report history compare export open",
    "Dig deeper": "explore send verify snapshot list rules",
    "Rehearse and tidy": "lab cleanup",
}
_SUBJECTS = {
    "Which mesh": "target url watcher token-file watcher-ca reference",
    "Which checks (repeat a flag, or use commas for ids)": "suite only exclude section profile",
    "The verdict": "timeout interval sweeps settle max-slowdown max-lost discover-nodes one-broker",
}
# Few users give these, so they are only named.
_IN_BRIEF = {
    "Settings, usually kept in config.toml (see `meshwatch target add --help`)": (
        "creds api ca-file cert-file key-file dialect baseline snapshots checks daily-messages "
        "daily-bytes"
    ),
    "For SDK authors (likewise)": "agent-cmd adapter-cmd resolver-cmd fixtures",
    "For the lab, a mesh of our own (see `meshwatch lab up --help`)": "lab fault shape nodes",
}
_FEW_OPTIONS = 12
_RANGE = re.compile(r"  \[[\dx<>=]+\]$|; [\dx<>=]+(?=\]$)")
"""Click's note of a number's limits. Help leaves it out, as the error message gives them."""


def write_commands(formatter: click.HelpFormatter, commands: Mapping[str, str]) -> None:
    width = max(map(len, commands))
    for job, names in JOBS.items():
        with formatter.section(job):
            formatter.write_dl(
                [(it.ljust(width), commands[it]) for it in names.split() if it in commands]
            )


def write_options(ctx: click.Context, formatter: click.HelpFormatter) -> None:
    rows = {
        option.opts[0].removeprefix("--"): row
        for option in ctx.command.get_params(ctx)
        if isinstance(option, click.Option) and (row := option.get_help_record(ctx))
    }
    rows = {name: (usage, _RANGE.sub("", text)) for name, (usage, text) in rows.items()}
    headings = _SUBJECTS | _IN_BRIEF if len(rows) > _FEW_OPTIONS else {}
    if "listen" in rows:  # For `watch`, the token is the one that it asks for.
        headings = headings | {"Which mesh": "target url reference"}
    sections = {
        heading: [rows.pop(it) for it in names.split() if it in rows]
        for heading, names in headings.items()
    }
    for heading, section in {"Options": list(rows.values()), **sections}.items():
        if section:
            with formatter.section(heading):
                if heading in _IN_BRIEF:
                    formatter.write_text(" ".join(usage.split()[0] for usage, _ in section))
                else:
                    formatter.write_dl(section, col_max=24)
