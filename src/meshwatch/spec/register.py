"""Every rule there is, from `conformance/rules`."""

import tomllib
from collections.abc import Iterable
from functools import cache

from meshwatch.package_data import shipped
from meshwatch.spec.rule import Rule


@cache
def all_rules() -> dict[str, Rule]:
    files = sorted(shipped("conformance/rules").glob("*.toml"))
    return read_rules(file.read_text("utf-8") for file in files)


def read_rules(chapters: Iterable[str]) -> dict[str, Rule]:
    """Raises ValueError on a rule that is malformed or declared twice."""
    rules: dict[str, Rule] = {}
    for chapter in chapters:
        for id, members in tomllib.loads(chapter).items():
            if id in rules:
                raise ValueError(f"the rule {id} is declared twice")
            lists = {name: tuple(members.get(name, ())) for name in ("checks", "wires")}
            rules[id] = Rule(id, **members | lists)
    return rules


@cache
def rules_of(check: str) -> tuple[Rule, ...]:
    return tuple(rule for rule in all_rules().values() if check in rule.checks)


def can_find_forbidden(check: str) -> bool:
    return any(rule.forbidden for rule in rules_of(check))
