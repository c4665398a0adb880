"""What every screen has: the masthead, the key hints, and the keys that work everywhere."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, cast

from rich.style import Style
from textual.app import ComposeResult
from textual.screen import Screen

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.model.result import Message
from meshwatch.tui import actions
from meshwatch.tui.ink import Part, apart, joined, line
from meshwatch.tui.keys import ACTIONS, bindings
from meshwatch.tui.lines import Lines
from meshwatch.tui.masthead import masthead
from meshwatch.tui.source import Source

if TYPE_CHECKING:
    from meshwatch.tui.app import ViewApp

_FAR = 1_000_000


class Frame(Screen[None], inherit_bindings=False):
    """An action that a screen has no `action_` method for does nothing there."""

    BINDINGS = bindings(*ACTIONS)
    AUTO_FOCUS = ""
    FULL_MASTHEAD: ClassVar[bool] = False

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self._masthead, self._hints = Lines("masthead"), Lines("hints")
        self._hinted: object = None

    @property
    def view(self) -> "ViewApp":
        return cast("ViewApp", self.app)

    @property
    def body(self) -> Lines:
        """What the arrow keys move."""
        raise NotImplementedError

    @property
    def row(self) -> Row | None:
        """The check that keys act on."""
        return None

    @property
    def message(self) -> Message | None:
        """The envelope that keys act on."""
        return None

    def compose_body(self) -> ComposeResult:
        yield self.body

    def paint_body(self, now: float) -> None:
        """Bring the body up to date with the board."""

    def hints(self) -> Iterator[tuple[str, str]]:
        """Actions and their labels, the most useful first."""
        yield "back", "back"
        yield "copy", "copy"

    def compose(self) -> ComposeResult:
        yield self._masthead
        yield from self.compose_body()
        yield self._hints

    def repaint(self) -> None:
        now, width = clock.now(), self.app.size.width - 2
        lines = masthead(self.source, self.view.keys, now, width, full=self.FULL_MASTHEAD)
        self._masthead.show(lines)
        self.paint_body(now)
        self.paint_hints()

    def on_mount(self) -> None:
        self.repaint()

    def on_screen_resume(self) -> None:
        self.repaint()

    def on_resize(self) -> None:
        self.repaint()

    def on_lines_clicked(self, clicked: Lines.Clicked) -> None:
        if clicked.url:
            actions.browse(self.view, clicked.url)
        elif clicked.action:
            self.app.call_later(self.app.run_action, clicked.action, self)

    def action_down(self) -> None:
        self.body.step(1)

    def action_up(self) -> None:
        self.body.step(-1)

    def action_page_down(self) -> None:
        self.body.step(max(self.body.size.height - 1, 1))

    def action_page_up(self) -> None:
        self.body.step(-max(self.body.size.height - 1, 1))

    def action_top(self) -> None:
        self.body.step(-_FAR)

    def action_bottom(self) -> None:
        self.body.step(_FAR)

    async def action_back(self) -> None:
        await self.app.pop_screen()

    async def action_rerun(self) -> None:
        if self.row:
            await actions.rerun(self.view, self.row)

    def action_rerun_all(self) -> None:
        self.source.controls.rerun_all()
        self.view.say("Rerunning every check that loops.")

    def action_cancel(self) -> None:
        if self.row:
            actions.cancel(self.view, self.row)

    def action_pause(self) -> None:
        controls, board = self.source.controls, self.source.board
        board.paused = not board.paused  # Ahead of the engine's word, for a second press.
        controls.pause(board.paused)
        self.repaint()

    async def action_mark(self) -> None:
        await actions.mark(self.view)

    async def action_baseline(self) -> None:
        from meshwatch.tui.dialogs.baseline import baseline_dialog

        self.view.permit("update the baseline")
        await self.app.push_screen(baseline_dialog(self.source), self.view.say)

    async def action_accept(self) -> None:
        from meshwatch.tui.dialogs.drift import drift_dialog

        self.view.permit("accept drift")
        await self.app.push_screen(drift_dialog(self.source), self.view.say)

    def action_export(self) -> None:
        actions.export(self.view)

    async def action_console(self) -> None:
        await self.view.open_console(self.message)

    def action_spec(self) -> None:
        if self.row:
            actions.open_spec(self.view, self.row)

    async def action_info(self) -> None:
        from meshwatch.tui.pages import InfoScreen

        await self._toggle(InfoScreen)

    async def action_help(self) -> None:
        from meshwatch.tui.pages import HelpScreen

        await self._toggle(HelpScreen)

    async def action_palette(self) -> None:
        from meshwatch.tui.palette import open_palette

        await open_palette(self.view)

    def action_quit(self) -> None:
        self.app.exit()

    async def _toggle(self, page: type["Frame"]) -> None:
        if isinstance(self, page):
            await self.app.pop_screen()
        else:
            await self.app.push_screen(page(self.source))

    def paint_hints(self) -> None:
        width = self.app.size.width - 2
        wanted = width, list(self.hints())
        if wanted == self._hinted:
            return
        self._hinted = wanted

        def hint(action: str, label: str) -> Part:
            text = line((self.view.keys[action], "accent.strong"), (f" {label}", "muted"))
            text.stylize(Style.from_meta({"action": action}))
            return text

        state = [("read-only", "warn")] if self.view.readonly else []
        always = joined([*state, hint("help", "help"), hint("quit", "quit")], "  ")
        hints = [hint(*it) for it in self.hints()]
        while hints and joined(hints, "  ").cell_len > width - always.cell_len - 2:
            hints.pop()
        self._hints.show([apart(joined(hints, "  "), always, width)])
