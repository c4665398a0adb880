"""The register's rules by name: `rules.SOME_RULE` is the one whose id is `some-rule`."""

from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Rule


def __getattr__(name: str) -> Rule:
    if name.isupper() and (rule := all_rules().get(name.lower().replace("_", "-"))):
        globals()[name] = rule  # Python then finds it without this call.
        return rule
    raise AttributeError(f"conformance/rules declares no rule {name}")
