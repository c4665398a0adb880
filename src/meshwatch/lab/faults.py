"""Named defects. Each is declared beside the code that it changes."""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from meshwatch.model.errors import InputError
from meshwatch.model.text import unknown
from meshwatch.protocol.jsontext import Json
from meshwatch.spec.rule import Rule

LATE_SECONDS = 0.5


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    breaks: tuple[str, ...]
    live: bool
    drifts: tuple[str, ...]
    shape: str
    per_node: bool
    nodes: int
    rules: tuple[str, ...] = ()
    late: bool = False

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "description": self.description,
            "breaks": list(self.breaks),
            "rules": list(self.rules),
            "live": self.live,
            "drifts": list(self.drifts),
            "shape": self.shape,
            "per_node": self.per_node,
            "nodes": self.nodes,
        }


_DECLARED: dict[str, Fault] = {}


def fault(
    name: str,
    description: str,
    breaks: Sequence[str] = (),
    *,
    live: bool = True,
    drifts: Sequence[str] = (),
    shape: str = "full",
    per_node: bool = False,
    nodes: int = 1,
    rules: Sequence[Rule] = (),
    late: bool = False,
) -> Fault:
    """Declare a fault.

    breaks:   the checks that it must turn red
    live:     it can be switched while the lab runs
    drifts:   the checks that stay green while their wire snapshots change
    shape:    the shape of lab in which it shows
    per_node: it can be switched for one broker
    nodes:    the fewest brokers with which it shows
    rules:    the rules that those checks must find broken, and no others
    late:     its effect comes after a marker has overtaken it
    """
    if name in _DECLARED:
        raise ValueError(f"the fault {name} is declared twice")
    ids = tuple(rule.id for rule in rules)
    declared = _DECLARED[name] = Fault(
        name, description, tuple(breaks), live, tuple(drifts), shape, per_node, nodes, ids, late
    )
    return declared


def fault_for(rule: Rule, name: str, description: str, *, late: bool = False) -> Fault:
    """A fault that breaks just `rule`, in every check that is about it."""
    return fault(name, description, rule.checks, rules=[rule], late=late)


def part_modules() -> list[ModuleType]:
    package = importlib.import_module("meshwatch.lab.parts")
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def all_faults() -> dict[str, Fault]:
    part_modules()
    return dict(sorted(_DECLARED.items()))


def find_fault(name: str) -> Fault:
    faults = all_faults()
    if name.strip().lower() not in faults:
        raise InputError(unknown("fault", name, faults))
    return faults[name.strip().lower()]
