"""Named defects. Each is declared beside the code that it changes."""

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from meshwatch.model.errors import InputError
from meshwatch.model.text import unknown
from meshwatch.protocol.jsontext import Json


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

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "description": self.description,
            "breaks": list(self.breaks),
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
) -> Fault:
    """Declare a fault.

    breaks:   the checks that it must turn red
    live:     it can be switched while the lab runs
    drifts:   the checks that stay green while their wire snapshots change
    shape:    the shape of lab in which it shows
    per_node: it can be switched for one broker
    nodes:    the fewest brokers with which it shows
    """
    declared = Fault(name, description, tuple(breaks), live, tuple(drifts), shape, per_node, nodes)
    _DECLARED[name] = declared
    return declared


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
