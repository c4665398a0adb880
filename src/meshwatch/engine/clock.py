"""The clock that ages results."""

import time

# Linux's monotonic clock stops while a laptop sleeps, and its wall clock can be set.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(_CLOCK)
