"""Timestamps as the protocol writes them."""

import re
import time
from datetime import UTC, datetime

INSTANT_PATTERN = r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:[0-5]\d)"


def instant(epoch: float | None = None) -> str:
    """RFC 3339 in UTC to the millisecond; now, unless `epoch` says when."""
    moment = datetime.fromtimestamp(time.time() if epoch is None else epoch, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_instant(text: object) -> float | None:
    """Seconds since the epoch, or None unless `text` has a date, a time and a zone."""
    if not isinstance(text, str) or not re.fullmatch(INSTANT_PATTERN, text):
        return None
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        return None
