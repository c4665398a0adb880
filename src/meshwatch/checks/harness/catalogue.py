"""Every check there is: one for each module in a suite's folder that declares one."""

import importlib
import pkgutil
from functools import cache

from meshwatch.checks.check import Check
from meshwatch.checks.harness.own import own_checks
from meshwatch.model.check_info import SUITES, WITNESSES
from meshwatch.model.target import Target


@cache
def all_checks() -> dict[str, Check]:
    """All but the witnesses, which say nothing unless they were planted before a deploy."""
    return {id: check for id, check in catalogue().items() if check.suite != WITNESSES}


def checks_of(target: Target) -> dict[str, Check]:
    """Every check that can be named for `target`, its own included."""
    return catalogue() | own_checks(target.checks)


@cache
def catalogue() -> dict[str, Check]:
    found: dict[str, Check] = {}
    for suite in SUITES:
        package = importlib.import_module(f"meshwatch.checks.{suite}")
        modules = (
            importlib.import_module(f"{package.__name__}.{module.name}")
            for module in pkgutil.iter_modules(package.__path__)
        )
        checks = (it for module in modules for it in vars(module).values() if isinstance(it, Check))
        for check in sorted(checks, key=lambda it: it.id):
            if found.setdefault(check.id, check) is not check:
                raise ValueError(f"the check {check.id} is declared twice")
    return found
