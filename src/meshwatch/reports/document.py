"""A report as titled sections of sentences and a table, and its forms as text and as Markdown."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshwatch.model.text import printable, span
from meshwatch.reports.markdown import escaped


@dataclass(frozen=True)
class Section:
    """All of it is plain text, which each form escapes in its own way."""

    title: str
    lines: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def as_text(sections: Sequence[Section]) -> str:
    def block(it: Section) -> str:
        lines = (f"  {line}" for line in (*it.lines, *aligned(it.header, it.rows)))
        return "\n".join(map(printable, [it.title, *lines]))

    return "\n\n".join(map(block, sections))


def as_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for place, it in enumerate(sections):
        blocks += [f"{'##' if place else '#'} {escaped(it.title)}", *map(escaped, it.lines)]
        if it.rows:
            head, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in (it.header, *it.rows))
            blocks.append("\n".join([head, "|---" * len(it.header) + "|", *rows]))
    return "\n\n".join(blocks)


def moment(epoch: float, *, zone: bool = False) -> str:
    """Local time, with its date, since a report is read on another day."""
    return time.strftime("%Y-%m-%d %H:%M" + " %Z" * zone, time.localtime(epoch))


def length(seconds: float) -> str:
    """A duration in its two largest units."""
    whole = round(seconds)
    units = ("d", whole // 86400), ("h", whole // 3600 % 24), ("min", whole // 60 % 60)
    counts = [*units, ("s", whole % 60)]
    first = next((place for place, (_, count) in enumerate(counts) if count), 0)
    said = " ".join(f"{count} {unit}" for unit, count in counts[first : first + 2] if count)
    return said or (span(seconds) if seconds else "0 s")


def percent(share: float) -> str:
    """Never rounded up to 100%, nor down to 0%."""
    rounded = math.floor(share * 10_000 + 1e-9) / 100
    return "<0.01%" if share and not rounded else f"{rounded:g}%"


def milliseconds(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:,.0f} ms" if ms >= 10 else f"{ms:.1f} ms"


def aligned(header: Sequence[str], body: Sequence[Sequence[str]]) -> Iterator[str]:
    """A table's lines. Without a body there are none."""
    rows = [[printable(cell) for cell in row] for row in (header, *body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if body else ():
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
