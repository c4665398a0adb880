"""The first screen: the tree, and beside or under it the check that the cursor is on."""

from collections.abc import Iterator

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.timer import Timer

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.options import loops
from meshwatch.model.errors import InputError
from meshwatch.tui import actions
from meshwatch.tui.check import steps
from meshwatch.tui.faces import check_face
from meshwatch.tui.frame import Frame
from meshwatch.tui.ink import BLANK, heading, line, status_word, wrapped
from meshwatch.tui.lines import Page
from meshwatch.tui.source import Source
from meshwatch.tui.tree import CheckTree

_SIDE_BY_SIDE = 132
_SETTLE_SECONDS = 0.1


class Overview(Frame):
    FULL_MASTHEAD = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.checks = CheckTree(source)
        self._preview = Page("preview", scrolls=False)
        self._previewed: object = None
        self._settling: Timer | None = None
        self.checks.repaint(clock.now())

    @property
    def body(self) -> CheckTree:
        return self.checks

    @property
    def row(self) -> Row | None:
        return self.checks.row

    def compose_body(self) -> ComposeResult:
        self._arrange()
        yield Container(self.checks, self._preview, id="overview")

    def on_mount(self) -> None:
        self.checks.to_first_check(clock.now())

    def on_resize(self) -> None:
        self._arrange()

    async def change_source(self, source: Source) -> None:
        old, self.source, self.checks = self.checks, source, CheckTree(source)
        await old.remove()
        await self.query_one("#overview").mount(self.checks, before=self._preview)
        self.checks.to_first_check(clock.now())
        self.repaint()

    def paint_body(self, now: float) -> None:
        self.checks.repaint(now)
        self._paint_preview(now)

    def hints(self) -> Iterator[tuple[str, str]]:
        tree, live = self.checks, not self.source.cover
        if tree.words or tree.reds_only:
            filters = ["reds only"] * tree.reds_only + [f"/{tree.words[:20]}"] * bool(tree.words)
            yield "back", f"clear {', '.join(filters)}"
        yield "open", "open"
        if live and self.row and self.row.result and self.row.result.drift:
            yield "accept", "accept drift"
        if live:
            yield "rerun", "rerun"
        yield "next_red", "next red"
        yield "filter", "filter"
        if live:
            yield "pause", "resume" if self.source.board.paused else "pause"
            if not self.view.readonly:
                yield from (("mark", "mark"), ("baseline", "baseline"))
            yield from (("export", "export"), ("console", "console"))
        yield from (("spec", "spec"), ("info", "info"), ("palette", "palette"))

    def on_rows_moved(self) -> None:
        # The cursor is drawn first, and the rest once it has come to rest.
        if self._settling is not None:
            self._settling.stop()
        self._settling = self.set_timer(_SETTLE_SECONDS, self._settled)

    def _settled(self) -> None:
        self._paint_preview(clock.now())
        self.paint_hints()

    async def action_open(self) -> None:
        from meshwatch.tui.check.screen import CheckScreen

        if self.row is None:
            self.action_fold()
        else:
            await self.app.push_screen(CheckScreen(self.source, self.row))

    async def action_back(self) -> None:
        place = self.checks.place
        self.checks.words, self.checks.reds_only = "", False
        self.repaint()
        self.checks.go_to(place)

    def action_fold(self) -> None:
        self.checks.fold(clock.now())

    def action_left(self) -> None:
        self.checks.fold(clock.now(), True)

    def action_right(self) -> None:
        self.checks.fold(clock.now(), False)

    async def action_filter(self) -> None:
        from meshwatch.tui.dialogs.prompt import Prompt

        def apply(words: str | None) -> None:
            if words is not None:
                self.checks.words = words.strip()
                self.checks.to_first_check(clock.now())
                self.repaint()

        prompt = Prompt("Filter", "an id, words or a section: c16, broker, 4.6", self.checks.words)
        await self.app.push_screen(prompt, apply)

    def action_reds(self) -> None:
        place = self.checks.place
        self.checks.reds_only = not self.checks.reds_only
        self.checks.to_first_check(clock.now())
        if place and place.check:
            self.checks.go_to(place)
        self.repaint()

    def action_next_red(self, direction: int = 1) -> None:
        if not self.checks.to_red(direction, clock.now()):
            self.view.say("No check is red.")

    def action_previous_red(self) -> None:
        self.action_next_red(-1)

    async def action_rerun(self) -> None:
        if self.row is None and (place := self.checks.place):
            for row in self.checks.rows_of(place.suite):
                if loops(row.check, self.source.board.target):
                    self.source.controls.rerun(row.check.id)
            self.view.say(f"Rerunning {place.suite}.")
        await super().action_rerun()

    def action_copy(self) -> None:
        if (place := self.checks.place) is None:
            raise InputError("there is nothing to copy")
        if self.row:
            actions.copy(self.view, steps.report(self.source, self.row, self.row.result))
            return
        faces = (
            check_face(self.source, it, clock.now()) for it in self.checks.rows_of(place.suite)
        )
        actions.copy(self.view, "\n".join(face.draw(120).plain.strip() for face in faces))

    def _arrange(self) -> None:
        self.set_class(self.app.size.width >= _SIDE_BY_SIDE, "-wide")
        self.set_class(self.app.size.height < 16, "-short")

    def _paint_preview(self, now: float) -> None:
        place, row = self.checks.place, self.row
        if row is None:
            rows = self.checks.rows_of(place.suite) if place else []
            self._previewed = None
            self._preview.write(lambda width: _suite_preview(rows, width))
            return
        stale = self.source.is_stale(row, now)
        shown = row.check, row.cancelled or row.result, row.deferred, stale
        if shown != self._previewed:
            self._previewed = shown
            self._preview.write(lambda width: self._check_preview(row, stale, width))

    def _check_preview(self, row: Row, stale: bool, width: int) -> Iterator[Text]:
        result = row.cancelled or row.result
        yield steps.title(row.check, result, stale, width, self.source)
        yield from steps.outcome(self.source, row, result, width)
        if result and self.has_class("-wide"):
            yield from steps.particulars(row.check, result, width)
        if result and self._preview.size.height > 6:
            yield BLANK
            yield from steps.steps(result, width, brief=True)


def _suite_preview(rows: list[Row], width: int) -> Iterator[Text]:
    if not rows:
        return
    yield heading(rows[0].check.suite)
    results = [row.result for row in rows if row.result and row.result.status != "pass"]
    for result in sorted(results, key=lambda it: -it.status.severity):
        lead = line(status_word(result.status), f" {result.id} ")
        yield from wrapped(line((result.detail, "muted")), width, lead)
    if not results:
        yield line(("Nothing is red or skipped.", "muted"))
