"""Every check there is: one for each module in a suite's folder that declares one."""

import importlib
import pkgutil
from functools import cache

from meshwatch.checks.check import SUITES, Check


@cache
def all_checks() -> dict[str, Check]:
    found: dict[str, Check] = {}
    for suite in SUITES:
        package = importlib.import_module(f"meshwatch.checks.{suite}")
        modules = (
            importlib.import_module(f"{package.__name__}.{module.name}")
            for module in pkgutil.iter_modules(package.__path__)
        )
        checks = {it.id: it for m in modules for it in vars(m).values() if isinstance(it, Check)}
        found |= sorted(checks.items())
    return found
