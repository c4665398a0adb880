"""Widgets that draw only the lines in sight, and redraw only those that changed."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from meshwatch.tui.ink import fitted, line

Layout = Callable[[int], Iterable[Text]]
"""Lines for a given width."""
MOST_LINES = 5000


class Drawable(Protocol):
    """Two that are equal look the same."""

    def draw(self, width: int) -> Text: ...


class Lines(ScrollView, can_focus=False, inherit_bindings=False):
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

    def redraw(self) -> None:
        self._strips.clear()
        self.refresh()

    def step(self, lines: int) -> None:
        self._slide(lines)

    def text_of(self, index: int, width: int) -> Text:
        item = self.items[index]
        return item if isinstance(item, Text) else item.draw(width)

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        if index >= len(self.items):
            return Strip.blank(self.room, self.rich_style)
        if index not in self._strips:
            width = self.room
            segments = fitted(self.text_of(index, width), width).render(self.app.console)
            self._strips[index] = Strip(Segment.apply_style(segments, self.rich_style), width)
        return self._strips[index]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def on_resize(self) -> None:
        self.redraw()

    def on_unmount(self) -> None:
        self.redraw()  # Or Textual keeps the drawn lines of its last thousand widgets.

    def on_click(self, event: events.Click) -> None:
        if (action := event.style.meta.get("action")) or event.style.link:
            self.post_message(self.Clicked(action, event.style.link))

    def _slide(self, lines: int) -> None:
        self.scroll_to(y=self.scroll_offset.y + lines, animate=False)

    def _redraw_line(self, index: int) -> None:
        self._strips.pop(index, None)
        if 0 <= index - self.scroll_offset.y < self.size.height:
            self.refresh_line(index)


class Page(Lines):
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


class Entry(NamedTuple):
    key: Hashable
    """What it stands for. None for a line that the cursor passes over."""
    face: Text | Drawable


class Rows(Lines):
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

    def enter(self, entries: Sequence[Entry]) -> None:
        before, current, top = self.keys, self.current, self.scroll_offset.y
        self.keys = [entry.key for entry in entries]
        self.show([entry.face for entry in entries])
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
        chosen = index == self._cursor
        text = line(("▌" if chosen else " ", "accent"), super().text_of(index, width - 1))
        if chosen:
            text = fitted(text, width)
            text.stylize_before("cursor")
        return text

    def on_resize(self) -> None:
        self._reveal()

    def on_click(self, event: events.Click) -> None:
        index = event.y + self.scroll_offset.y
        if index < len(self.keys) and self.keys[index] is not None:
            self._place(index)
            if event.chain == 2 and not event.style.link:
                self.post_message(self.Clicked("open", None))

    def _nearest(self, index: int, direction: int) -> int:
        stops = [it for it, key in enumerate(self.keys) if key is not None]
        return min(
            stops, key=lambda it: ((it - index) * direction < 0, abs(it - index)), default=-1
        )

    def _place(self, index: int) -> None:
        self._redraw_line(self._cursor)
        self._cursor = index
        self._redraw_line(index)
        self._reveal()
        self.post_message(self.Moved())

    def _reveal(self) -> None:
        top, height = self.scroll_offset.y, self.size.height
        if height and self._cursor >= 0 and not top <= self._cursor < top + height:
            self._slide(self._cursor - top - (height - 1 if self._cursor > top else 0))
