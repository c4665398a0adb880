"""The transcript's pane. It draws only the rows in sight, however fast lines come."""

from bisect import bisect_right
from itertools import accumulate
from typing import ClassVar

from rich.cells import chop_cells, set_cell_size
from rich.segment import Segment
from textual.binding import Binding, BindingType
from textual.events import Click
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from meshwatch.agent.answers import MessageKind
from meshwatch.console.lines import Signature, TranscriptLine
from meshwatch.console.transcript import Page
from meshwatch.model.text import clock_time, counted

MAX_ROWS = 3
"""For one line. The whole of it opens with Enter."""
_SIGNATURE_TONES = {None: "plain", Signature.VERIFIED: "good", Signature.UNSIGNED: "doubt"}
_EMPTY = "Nothing sent yet."

Pieces = list[tuple[str, str]]
"""Pieces of text, each with its tone."""


class TranscriptLog(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {
        f"log--{tone}" for tone in ("plain", "faint", "good", "doubt", "bad", "cursor")
    }
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "older", show=False),
        Binding("down,j", "move(1)", "newer", show=False),
        Binding("pageup", "move(-10)", "much older", show=False),
        Binding("pagedown", "move(10)", "much newer", show=False),
        Binding("home", "oldest", "oldest", show=False),
        Binding("end", "follow", "follow"),
        Binding("enter", "open", "open"),
    ]

    class Opened(Message):
        def __init__(self, line: TranscriptLine) -> None:
            super().__init__()
            self.line = line

    def __init__(self) -> None:
        super().__init__()
        self.page = Page((), 0, 0)
        self.following = True
        self._cursor: int | None = None
        """The selected line's number. None follows the newest."""
        self._rows: dict[int, list[Pieces]] = {}
        self._tops = [0]
        self._width = 0

    def show(self, page: Page) -> None:
        width = self.scrollable_content_region.width
        known = (self.page.first, len(self.page.lines), self.page.dropped, self._width)
        if width <= 0 or (page.first, len(page.lines), page.dropped, width) == known:
            return
        following, top = self.following, int(self.scroll_y)
        anchor = self._number_at(top)
        within = top - self._top_of(anchor)
        laid_out = self._rows if width == self._width else {}
        self._rows = {
            number: laid_out.get(number) or _lay_out(line, width)
            for number, line in enumerate(page.lines, page.first)
        }
        self.page, self._width = page, width
        self._tops = [0, *accumulate(map(len, self._rows.values()))]
        self.virtual_size = Size(width, self._tops[-1])
        self._jump(self.max_scroll_y if following else self._top_of(anchor) + within)
        self._set_following(following)

    def on_resize(self) -> None:
        self.show(self.page)
        if self.following:
            self.action_follow()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value >= self.max_scroll_y:
            self._set_following(self._cursor is None)
        elif new_value < old_value:
            self._set_following(False)

    def on_click(self, event: Click) -> None:
        if self.page.lines and (spot := event.get_content_offset(self)):
            self._point_at(self._number_at(spot.y + int(self.scroll_y)))
            if event.chain > 1:
                self.action_open()

    def action_move(self, lines: int) -> None:
        self._point_at(self._selected + lines)

    def action_oldest(self) -> None:
        self._point_at(self.page.first)

    def action_follow(self) -> None:
        self._cursor = None
        self._jump(self.max_scroll_y)
        self._set_following(True)

    def action_open(self) -> None:
        if self.page.lines:
            self.post_message(self.Opened(self.page.lines[self._selected - self.page.first]))

    def render_line(self, y: int) -> Strip:
        row, pieces, marked = y + int(self.scroll_y), [(_EMPTY if y == 0 else "", "faint")], False
        if row < self._tops[-1]:
            number = self._number_at(row)
            pieces = self._rows[number][row - self._top_of(number)]
            marked = self.has_focus and number == self._selected
        style = self.get_component_rich_style
        strip = Strip(
            Segment(text, style(f"log--{'cursor' if marked else tone}")) for text, tone in pieces
        )
        return strip.adjust_cell_length(
            self._width, style("log--cursor" if marked else "log--plain")
        )

    @property
    def _newest(self) -> int:
        return self.page.first + max(len(self.page.lines) - 1, 0)

    @property
    def _selected(self) -> int:
        return self._newest if self._cursor is None else max(self._cursor, self.page.first)

    def _point_at(self, number: int) -> None:
        if number >= self._newest or not self.page.lines:
            self.action_follow()
            return
        self._cursor = number = max(number, self.page.first)
        spot = Region(0, self._top_of(number), 1, len(self._rows[number]))
        self.scroll_to_region(spot, animate=False, immediate=True)
        self._set_following(False)

    def _jump(self, y: int) -> None:
        self.scroll_target_y = self.scroll_y = y

    def _set_following(self, following: bool) -> None:
        self.following = following
        dropped = f" · {counted(self.page.dropped, 'line')} dropped" if self.page.dropped else ""
        self.border_title = f"transcript{dropped}"
        self.border_subtitle = "" if following else "scrolled up · End follows"
        self.refresh()

    def _number_at(self, row: int) -> int:
        return min(self.page.first + bisect_right(self._tops, row) - 1, self._newest)

    def _top_of(self, number: int) -> int:
        return self._tops[max(number - self.page.first, 0)]


def _lay_out(line: TranscriptLine, width: int) -> list[Pieces]:
    lead = [(f"{clock_time(line.at)[-8:]} ", "faint")]
    if line.simulated:
        lead.append(("sim ", "doubt"))
    lead.append((f"{line.arrow} ", "plain"))
    tone = "plain" if line.direction else "faint"
    if line.direction:
        verdict = line.signature.label if line.signature else ""
        lead.append((f"{line.kind:<8}", "bad" if line.kind is MessageKind.ERROR else "plain"))
        lead.append((f"{verdict:<12}", _SIGNATURE_TONES.get(line.signature, "bad")))
    elif line.ending:
        tone = "good" if line.ending.is_good else "bad" if line.ending.is_red else "doubt"
    indent = sum(len(text) for text, _ in lead)
    room = max(width - indent, 8)
    parts = chop_cells(line.gist, room) or [""]
    if len(parts) > MAX_ROWS:
        parts[MAX_ROWS - 1 :] = [f"{set_cell_size(parts[MAX_ROWS - 1], room - 1)}…"]
    first, *rest = parts
    return [[*lead, (first, tone)], *([(" " * indent + part, tone)] for part in rest)]
