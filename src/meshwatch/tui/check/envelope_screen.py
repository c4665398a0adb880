"""One message, opened."""

import asyncio
from collections.abc import Iterator

from meshwatch.engine.board import Row
from meshwatch.model.mesh import Survey
from meshwatch.model.notary import without_signatures
from meshwatch.model.result import Message, Result
from meshwatch.model.text import printable
from meshwatch.tui.check.envelopes import ExaminedMessage
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import Source
from meshwatch.tui.widgets import TextPane


class EnvelopeScreen(ViewScreen):
    def __init__(self, source: Source, row: Row, result: Result, index: int) -> None:
        super().__init__(source)
        self._row, self._captured, self._index = row, result.messages, index
        self._roles = result.roles
        self._page = TextPane("page")

    @property
    def body(self) -> TextPane:
        return self._page

    @property
    def row(self) -> Row:
        return self._row

    @property
    def message(self) -> Message:
        return self._captured[self._index]

    def hints(self) -> Iterator[tuple[str, str]]:
        yield "back", "back"
        yield "right", f"next ({self._index + 1} of {len(self._captured)})"
        yield "copy", "copy the body"
        if not self.source.cover:
            yield "console", "try it in the console"

    def on_mount(self) -> None:
        self._turn(0)

    def action_right(self) -> None:
        self._turn(1)

    def action_left(self) -> None:
        self._turn(-1)

    def action_copy(self) -> None:
        self.view.copy(printable(without_signatures(self.message).body, lines=True))

    def _turn(self, by: int) -> None:
        self._index = (self._index + by) % len(self._captured)
        self.run_worker(self._examine, exclusive=True)  # type: ignore[arg-type]
        self.repaint()

    async def _examine(self) -> None:
        dialect = (self.source.board.survey or Survey()).dialect
        examined = await asyncio.to_thread(ExaminedMessage, self.message, dialect, self._roles)
        self._page.write(examined.page)
        self._page.scroll_to(y=0, animate=False)
