"""Making text from the wire or the user safe to show and to store."""

import difflib
import json
import re
import time
from collections.abc import Iterable
from functools import cache

from meshwatch.model.addresses import conceal_echoes
from meshwatch.model.signatures import remove_signatures
from meshwatch.protocol.credentials import JWT_PATTERN
from meshwatch.protocol.keys import SEED_PATTERN

REDACTED = "<redacted>"
_SEED, _JWT = re.compile(SEED_PATTERN), re.compile(f"(?<![A-Za-z0-9_-]){JWT_PATTERN}")
_KEY_KINDS = ("api", "access", "private", "secret", "client", "admin")
# A name that ends in one of these, in any spelling: access_token, accessToken, X-Api-Key.
_SECRET_NAME = (
    r"[\w.-]{0,40}?(?:token|secret|seed|passw(?:or)?d|passphrase|jwt|creds|cookie|authorization"
    rf"|(?:{'|'.join(_KEY_KINDS)})[_-]?key)(?<!pagetoken)(?<!page_token)"
)
# Most text has none of these, and finding that out is far quicker than the patterns are.
_TELLTALES = ("token", "secret", "seed", "pass", "jwt", "creds", "cookie", "authoriz", "bearer")
_KEY_NAMES = (f"{kind}{joint}key" for kind in _KEY_KINDS for joint in ("", "_", "-"))
_A_KEY_NAME = re.compile(f"key(?:{'|'.join(f'(?<={it})' for it in _KEY_NAMES)})")
_AFTER_A_NAME = (
    rf'("{_SECRET_NAME}"\s{{0,9}}:\s{{0,9}}")(?:[^"\\]|\\.)++',
    # The same in JSON that is quoted inside a JSON string.
    rf'(\\"{_SECRET_NAME}\\" {{0,9}}: {{0,9}}\\")[^"\\]++',
    # In a query, an environment, and a dictionary as Python or Node prints it.
    rf"((?:^|[\s?&;{{,']){_SECRET_NAME}=)[^&\s\"'\\<]++",
    rf"((?:^|[\s{{,']){_SECRET_NAME}'?: ?')[^'\n]++",
    r"(authorization: {0,9}(?:bearer |basic )?+)[^\s\"'\\<]++",
)
# Not in a sentence about a bearer, nor in a challenge.
_BEARER = (
    r"((?:Bearer|BEARER|bearer(?! +[a-z]{1,12}\b(?![\w~+/=-]|\.\w))) +)"
    r"(?!(?:tokens?|credentials?|auth|authentication|scheme|realm|error)(?:[\s.,]|=\\?\"|$))"
    r"[\w.~+/=-]{4,}+"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s\"]{1,1000}(?=@)")
# Each takes one cell, as its glyph does, so that no column moves.
_STAND_INS = {
    "+": "✓╭╮╰╯┌┐└┘├┤",
    "x": "✗×",
    "o": "○",
    "*": "●•↻",
    ">": "▶▌→▸",
    "<": "←",
    "v": "▼↓",
    "^": "▲↑",
    "|": "│▊▎▐▏▕",
    "-": "─━▃▄▅▆▔",
    "_": "▁▂",
    "#": "▇█≠",
    ".": "·⋯",
    "~": "…",
    "F": "⚑",
    "!": "⚠",
    "S": "§",
}
_ASCII = {ord(glyph): stand_in for stand_in, glyphs in _STAND_INS.items() for glyph in glyphs}


class Secret:
    """A token that shows itself only when asked, so that no traceback or log can."""

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return REDACTED


def redact(text: str) -> str:
    """Blank all that would let a reader act as someone else."""
    return redact_signatures(redact_secrets(text))


def redact_signatures(text: str) -> str:
    return remove_signatures(text, redact)


def redact_secrets(text: str) -> str:
    """Blank seeds, JWTs, bearer tokens, logins in URLs, and values that are named like secrets."""
    lower = text.lower()
    if any(map(lower.__contains__, _TELLTALES)) or _A_KEY_NAME.search(lower):
        for pattern in _named_secrets():
            text = pattern.sub(rf"\1{REDACTED}", text)
    text = conceal_echoes(text)
    for telltale, pattern in (("eyJ", _JWT), ("S", _SEED), ("@", _URL_LOGIN)):
        if telltale in text:
            text = pattern.sub(REDACTED, text)
    return text


@cache
def _named_secrets() -> list[re.Pattern[str]]:
    """Compiled on first use, as that takes long and most commands never get here."""
    return [*(re.compile(it, re.I) for it in _AFTER_A_NAME), re.compile(_BEARER)]


def plain(text: str) -> str:
    """Our glyphs as ASCII, one cell for one, where a terminal or a pipe cannot carry them."""
    return text.translate(_ASCII)


def printable(text: str, limit: int | None = None, *, lines: bool = False) -> str:
    """`text` with control, bidi and surrogate characters spelled out, cut to `limit`."""
    if limit is not None and len(text) > limit:
        text = text[: max(limit - 1, 0)] + "…"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (lines and c == "\n") else _escape(c) for c in text)


def brief(value: object, limit: int = 300) -> str:
    """Any value as one safe line without secrets."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
    return printable(redact(text), limit)


def unknown(what: str, given: object, valid: Iterable[str]) -> str:
    """Name an unknown word and the nearest valid one."""
    word, choices = str(given).strip().lower(), list(valid)
    few = len(choices) <= 8
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5 if few else 0.2)
    hint = f"; use one of {', '.join(choices)}" if few and choices else ""
    if nearest:
        hint = f"; did you mean '{nearest[0]}'?"
    return f"unknown {what} '{brief(given, 60)}'{hint}"


def span(seconds: float) -> str:
    """A duration or an age in its largest sensible unit."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f} ms"


def clock_time(epoch: float) -> str:
    """Local time, with the date unless it is today's."""
    moment = time.localtime(epoch)
    today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M:%S", moment)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def few(names: Iterable[str], most: int = 4) -> str:
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def _escape(character: str) -> str:
    # JSON's own spelling, so that escaped JSON still reads as the same JSON.
    return json.dumps(character)[1:-1] if character != "\x7f" else "\\u007f"
