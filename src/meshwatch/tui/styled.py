"""Building lines of text. Every string passes `line`, so that nothing shown is ever obeyed."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rich.console import Console
from rich.style import Style
from rich.text import Span, Text

from meshwatch.model.status import Status
from meshwatch.model.text import printable, span
from meshwatch.spec import sections

Part = str | tuple[str, str | Style] | Text
LONGEST = 2000
BLANK = Text()
_BARS = "▁▂▃▄▅▆▇█"
_LONG_TOKEN = re.compile(r"(?:[A-Za-z0-9]{30,}|[0-9a-f]{8}-[0-9a-f-]{27})")
_LONG_WORD = re.compile(r"\S{56,}")
_MEASURE = Console(width=80, color_system=None)


def line(*parts: Part, limit: int = LONGEST) -> Text:
    """Strings, or strings with a style, as one line with no markup or control character."""
    plain, spans = "", []
    for part in parts:
        start = len(plain)
        if isinstance(part, Text):
            plain += part.plain
            spans += (
                [Span(a + start, b + start, c) for a, b, c in part.spans] if start else part.spans
            )
        elif isinstance(part, str):
            plain += printable(part, limit)
        elif part[0]:
            plain += printable(part[0], limit)
            spans += [Span(start, len(plain), part[1])] if part[1] else []
    return Text(plain, spans=spans)


def joined(parts: Iterable[Part | None], gap: str = " · ") -> Text:
    spaced = [it for part in parts if part for it in ((gap, "muted"), part)]
    return line(*spaced[1:])


def fitted(text: Text, width: int) -> Text:
    """A copy, cut or padded to `width`."""
    if (spare := width - text.cell_len) >= 0:
        return line(text, " " * spare)
    if width <= 0:
        return Text()
    text = text.copy()
    text.truncate(width, overflow="ellipsis")
    return text


def apart(left: Text, right: Text, width: int) -> Text:
    """`right` against the edge, and as much of `left` as leaves room for it."""
    return line(fitted(left, width - right.cell_len - 1), " ", right)


def wrapped(text: Text, width: int, lead: Part = "") -> Iterator[Text]:
    """`text` after `lead`, its further lines indented to match."""
    first = line(lead)
    room = max(width - first.cell_len, 8)
    pieces = [text] if text.cell_len <= room else text.wrap(_MEASURE, room, overflow="fold")
    for number, piece in enumerate(pieces):
        yield line(" " * first.cell_len if number else first, piece)


def shortened(text: str) -> str:
    """Keys, ids and long subjects cut in the middle, since their ends tell them apart."""
    text = _LONG_TOKEN.sub(lambda it: f"{it[0][:6]}…{it[0][-4:]}", text[:LONGEST])
    return _LONG_WORD.sub(lambda it: f"{it[0][:26]}…{it[0][-20:]}", text)


def field(name: str, value: Part, width: int, column: int = 12) -> Iterator[Text]:
    return wrapped(line(value), width, (f"{name:<{column - 1}} ", "muted"))


def heading(title: str) -> Text:
    return line((title, "accent.strong"))


def tone(status: Status) -> str:
    return "fail" if status.is_red else "pass" if status is Status.PASS else "warn"


def status_word(status: Status) -> Text:
    return line((f"{status.glyph} {status}", tone(status)))


def section_links(cited: Iterable[str], *, short: bool = False) -> Text:
    return joined((_section_link(section, short) for section in cited), " ")


@lru_cache(512)
def _section_link(section: str, short: bool) -> Text:
    label = sections.label(section)
    text = line((label.replace("naming ", "n") if short else label, "muted"))
    if url := sections.url(section):
        text.stylize(Style(link=url, underline=True))
    return text


def bar(share: float) -> str:
    return _BARS[round(min(max(share, 0), 1) * (len(_BARS) - 1))]


def took(milliseconds: float) -> str:
    if 999.5 <= milliseconds < 9950:
        return f"{milliseconds / 1000:.1f} s"
    return span(milliseconds / 1000)


def age(seconds: float) -> str:
    """In steps of ten seconds, so that a screenful of ages stands still."""
    return "now" if seconds < 10 else span(seconds // 10 * 10)


def size(count: float) -> str:
    for unit, bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= bytes:
            return f"{count / bytes:.1f} {unit}"
    return f"{count:.0f} B"
