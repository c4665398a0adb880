"""Widgets that draw only the lines in sight, and redraw only those that changed."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple, Protocol

from rich.segment import Segment
from rich.style import Style, StyleType
from rich.text import Text
from textual import events
from textual.color import TRANSPARENT
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from meshwatch.tui.styled import BLANK, fitted, line

Layout = Callable[[int], Iterable[Text]]
"""Lines for a given width."""
MOST_LINES = 5000


class Drawable(Protocol):
    """Two that are equal look the same."""

    def draw(self, width: int) -> Text: ...


class LineView(ScrollView, can_focus=False, inherit_bindings=False):
    ALLOW_SELECT = False

    class Clicked(Message):
        """On text that names an action, or links to a page."""

        def __init__(self, action: str | None, url: str | None) -> None:
            super().__init__()
            self.action, self.url = action, url

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.items: Sequence[Text | Drawable] = ()
        self._strips: dict[int, Strip] = {}
        self._width = 0
        """Of those strips."""
        self._styles: dict[tuple[StyleType, ...], Style] = {}

    @property
    def room(self) -> int:
        return self.scrollable_content_region.width

    def show(self, items: Sequence[Text | Drawable]) -> None:
        before, self.items = self.items, items
        if len(items) != len(before):
            self.virtual_size = Size(0, len(items))
            self.redraw()
            return
        for index, (old, new) in enumerate(zip(before, items, strict=True)):
            if old != new:
                self._redraw_line(index)

    def draw_ahead(self, size: Size) -> None:
        """Draw the first screenful while hidden, so that showing it is quick."""
        self._fit(size.width)
        self._strips |= {it: self._strip(it) for it in range(min(size.height, len(self.items)))}

    def redraw(self) -> None:
        self._strips.clear()
        self.refresh()

    def step(self, lines: int) -> None:
        self._slide(lines)

    def text_of(self, index: int, width: int) -> Text:
        item = self.items[index]
        return item if isinstance(item, Text) else item.draw(width)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Without a border or padding, Textual has nothing to add, and takes long to add it."""
        self._fit(self.room)
        if any(self.styles.gutter):
            return super().render_lines(crop)
        strips = map(self.render_line, crop.line_range)
        (ground,) = self._filtered([Segment(" ", self._style())])
        return [strip.crop_extend(crop.x, crop.right, ground.style) for strip in strips]

    def render_line(self, y: int) -> Strip:
        index = min(y + self.scroll_offset.y, len(self.items))  # One blank does for all below.
        if index not in self._strips:
            self._strips[index] = self._strip(index)
        return self._strips[index]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()
        self._styles.clear()

    def on_unmount(self) -> None:
        self.redraw()  # Or Textual keeps the drawn lines of its last thousand widgets.

    def on_click(self, event: events.Click) -> None:
        if (action := event.style.meta.get("action")) or event.style.link:
            self.post_message(self.Clicked(action, event.style.link))

    def _fit(self, width: int) -> None:
        if width != self._width:
            self._width = width
            self._strips.clear()

    def _strip(self, index: int) -> Strip:
        """As `Text.render`, which spends most of its time on combining the same few styles."""
        text = self.text_of(index, self._width) if index < len(self.items) else BLANK
        text = fitted(text, self._width)
        plain, spans = text.plain, text.spans
        cuts = sorted({0, len(plain), *(end for it in spans for end in it[:2] if end < len(plain))})
        segments = [
            Segment(plain[a:b], self._style(*(it.style for it in spans if it.start <= a < it.end)))
            for a, b in pairwise(cuts)
        ]
        return self._filtered(segments)

    def _filtered(self, segments: list[Segment]) -> Strip:
        """As the terminal can show it: without colour, or in ASCII."""
        for line_filter in self.get_line_filters():
            segments = line_filter.apply(segments, TRANSPARENT)
        return Strip(segments, self._width)

    def _style(self, *layers: StyleType) -> Style:
        if layers not in self._styles:
            resolved = (self.app.console.get_style(it, default="none") for it in layers)
            self._styles[layers] = Style.chain(self.rich_style, *resolved)
        return self._styles[layers]

    def _slide(self, lines: int) -> None:
        self.scroll_to(y=self.scroll_offset.y + lines, animate=False)

    def _redraw_line(self, index: int) -> None:
        self._strips.pop(index, None)
        self._refresh_if_in_sight(index)

    def _refresh_if_in_sight(self, index: int) -> None:
        if 0 <= index - self.scroll_offset.y < self.size.height:
            self.refresh_line(index)


class TextPane(LineView):
    """Text that is laid out again when its width changes."""

    def __init__(self, id: str, *, scrolls: bool = True) -> None:
        super().__init__(id)
        self._scrolls = scrolls
        self._lay_out: Layout = lambda width: ()

    def write(self, layout: Layout) -> None:
        self._lay_out = layout
        if self.room <= 0:
            return
        most = MOST_LINES if self._scrolls else self.size.height
        lines = list(islice(layout(self.room), most + 1))
        if len(lines) > most > 0:
            lines[most - 1 :] = [line(lines[most - 1], (" …", "muted"))]
        self.show(lines if self._scrolls else lines + [Text()] * (most - len(lines)))

    def plain(self) -> str:
        return "\n".join(it.plain.rstrip() for it in islice(self._lay_out(160), MOST_LINES))

    def on_resize(self) -> None:
        self.write(self._lay_out)


class ListEntry(NamedTuple):
    key: Hashable
    """What it stands for. None for a line that the cursor passes over."""
    content: Text | Drawable


class RowList(LineView):
    """Lines with a cursor, which stays with its entry whatever comes and goes around it."""

    class Moved(Message):
        pass

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.keys: list[Hashable] = []
        self._cursor = -1

    @property
    def current(self) -> Hashable:
        return self.keys[self._cursor] if self._cursor >= 0 else None

    def enter(self, entries: Sequence[ListEntry]) -> None:
        before, current, top = self.keys, self.current, self.scroll_offset.y
        self.keys = [entry.key for entry in entries]
        self.show([entry.content for entry in entries])
        if self.keys == before:
            return
        kept = current is not None and current in self.keys
        self._cursor = self.keys.index(current) if kept else self._nearest(self._cursor, 1)
        if kept and top:
            self._slide(self._cursor - before.index(current))
        self.redraw()

    def go_to(self, key: Hashable) -> None:
        if key is not None and key in self.keys:
            self._place(self.keys.index(key))

    def step(self, lines: int) -> None:
        before = self._cursor
        self._place(self._nearest(before + lines, 1 if lines > 0 else -1))
        if self._cursor != before + lines:
            self._slide(lines - (self._cursor - before))

    def text_of(self, index: int, width: int) -> Text:
        return line(" ", super().text_of(index, width - 1))

    def render_line(self, y: int) -> Strip:
        """The cursor is laid over the line as it was drawn, so that a move draws nothing anew."""
        strip = super().render_line(y)
        if y + self.scroll_offset.y != self._cursor or not strip.cell_length:
            return strip
        cursor, accent = map(self.app.console.get_style, ("cursor", "accent"))
        rest = Segment.apply_style(strip.crop(1), post_style=cursor)
        return self._filtered([Segment("▌", accent + cursor), *rest])

    def on_resize(self) -> None:
        self._reveal()

    def on_click(self, event: events.Click) -> None:
        index = event.y + self.scroll_offset.y
        if index < len(self.keys) and self.keys[index] is not None:
            self._place(index)
            if event.chain == 2 and not event.style.link:
                self.post_message(self.Clicked("open", None))

    def _nearest(self, index: int, direction: int) -> int:
        """The first stop for the cursor from `index` onward, or else the first before it."""
        index, count = min(max(index, 0), len(self.keys) - 1), len(self.keys)
        down, up = range(index, count), range(index, -1, -1)
        order = chain(down, up) if direction > 0 else chain(up, down)
        return next((it for it in order if count and self.keys[it] is not None), -1)

    def _place(self, index: int) -> None:
        self._refresh_if_in_sight(self._cursor)
        self._cursor = index
        self._refresh_if_in_sight(index)
        self._reveal()
        self.post_message(self.Moved())

    def _reveal(self) -> None:
        top, height = self.scroll_offset.y, self.size.height
        if height and self._cursor >= 0 and not top <= self._cursor < top + height:
            self._slide(self._cursor - top - (height - 1 if self._cursor > top else 0))
