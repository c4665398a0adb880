"""The clock that ages results."""

from meshwatch.model.mesh_clock import uptime


def now() -> float:
    return uptime()
