"""The register's rules by name: `rules.SOME_RULE` is the one whose id is `some-rule`."""

from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Rule


def __getattr__(name: str) -> Rule:
    if name.isupper() and (rule := all_rules().get(name.lower().replace("_", "-"))):
        return rule
    raise AttributeError(f"conformance/rules declares no rule {name}")
