"""The clock that ages results."""

from meshwatch.model.uptime import uptime


def now() -> float:
    return uptime()
