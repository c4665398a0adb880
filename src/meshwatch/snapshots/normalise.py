"""Turning what differs from run to run into placeholders."""

import re

from meshwatch.protocol.keys import PUBLIC_KEY_PATTERN

_VARYING = re.compile(
    "|".join(
        f"(?P<{name}>{pattern})"
        for name, pattern in {
            "sig": r"(?<![\w+/-])[\w+/-]{86}(?:==)?(?![\w+/-])",
            "key": rf"(?<![A-Z2-7]){PUBLIC_KEY_PATTERN}(?![A-Z2-7])",
            "id": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|mw[0-9a-f]{16}"
            r"|(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{32}|[0-9a-f]{16})(?![0-9a-f])"
            r"|(?<=_INBOX\.)[\w.-]+",
            "time": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)",
            "port": r"(?:(?<=127\.0\.0\.1:)|(?<=localhost:))\d{1,5}",
        }.items()
    ),
    re.ASCII,
)


def mask_text(text: str) -> str:
    """`text` with ids, keys, times, loopback ports and signatures as `<id>`, `<key>` and so on."""
    return _VARYING.sub(lambda found: f"<{found.lastgroup}>", text)
