"""How a loop is run, and what follows from that for each check."""

from dataclasses import dataclass

from meshwatch.checks.check import CheckInfo, Footprint
from meshwatch.model.target import Target

# A paced lab loops its lasting checks, which declare no cadence of their own.
_LASTING_EVERY = 900.0


@dataclass(frozen=True)
class LoopOptions:
    interval: float = 5.0
    sweeps: int = 3
    """Clean sweeps that the verdict needs before it proceeds."""
    settle: float = 60.0
    """Seconds that a silence may last before the verdict rolls back."""
    discover_nodes: bool = False
    gate: bool = False
    """Count only this process's runs, and sweep back to back."""


def loops(check: CheckInfo, target: Target) -> bool:
    return check.footprint is not Footprint.LASTING or target.is_lab


def cadence(check: CheckInfo, target: Target) -> float:
    """Seconds between a check's runs in a loop; 0 for every sweep."""
    if check.footprint is Footprint.CHEAP or target.lab_unpaced:
        return 0
    return check.every or _LASTING_EVERY
