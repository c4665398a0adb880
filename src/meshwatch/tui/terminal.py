"""What the terminal can show, and drawing for one that has none of our glyphs."""

import codecs
import locale
import os
import sys
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from meshwatch.model.errors import InputError
from meshwatch.model.text import plain

_INSTEAD = "use `meshwatch watch`, `status` or `run` instead"


class TerminalTraits(NamedTuple):
    encoding: str = "utf-8"
    """Of the keys that it sends."""
    ascii_only: bool = False
    few_colours: bool = False
    """It has 16 at most, among which a theme's green and red may both come out grey."""


FULL_TERMINAL = TerminalTraits()


def this_terminal() -> TerminalTraits:
    """Raises InputError if there is none that can show a screen."""
    if not all(it and it.isatty() for it in (sys.stdin, sys.stderr)):
        raise InputError(f"the view needs a terminal; {_INSTEAD}")
    if (name := os.environ.get("TERM", "").lower()) in ("dumb", "unknown"):
        raise InputError(f"the view needs a terminal that can draw, and TERM is {name}; {_INSTEAD}")
    # Python writes UTF-8 in the C locale, so the locale is asked too.
    encodings = {codecs.lookup(it).name for it in (sys.stderr.encoding, locale.getencoding())}
    narrow = min(encodings - {"utf-8"}, default=None)
    return TerminalTraits(
        narrow if narrow not in (None, "ascii") else "utf-8",
        ascii_only=bool(narrow) or name.startswith(("linux", "vt1", "vt2")),
        few_colours=Console(stderr=True).color_system == "standard",
    )


class AsciiOnly(LineFilter):
    """Links go too: a terminal this plain prints their addresses over the text."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(_in_ascii(text), style.update_link() if style and style.link else style)
            for text, style, _ in segments
        ]


def _in_ascii(text: str) -> str:
    if text.isascii():
        return text
    shown = "".join(it if it.isascii() else "?" * cell_len(it) for it in plain(text))
    cells = cell_len(text)  # Joined emoji are narrower than their parts.
    return shown[:cells].ljust(cells)
