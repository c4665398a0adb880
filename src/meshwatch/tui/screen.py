"""What every screen has: the header, the key hints, and the keys that work everywhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, cast

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.screen import Screen

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.watcher import RerunAll
from meshwatch.tui import actions
from meshwatch.tui.app_base import AppBase
from meshwatch.tui.header import header
from meshwatch.tui.keys import addressed
from meshwatch.tui.source import Source
from meshwatch.tui.styled import apart, joined, line, wrapped
from meshwatch.tui.textual_private import paint_changed_lines
from meshwatch.tui.widgets import LineView

if TYPE_CHECKING:
    from meshwatch.model.result import Message

_FAR = 1_000_000


class ViewScreen(Screen[None], inherit_bindings=False):
    """An action that a screen has no `action_` method for does nothing there."""

    AUTO_FOCUS = ""
    FULL_HEADER: ClassVar[bool] = False

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self._header, self._hints = LineView("header"), LineView("hints")
        self._hinted: object = None

    @property
    def view(self) -> AppBase:
        return cast(AppBase, self.app)

    @property
    def body(self) -> LineView:
        """What the arrow keys move."""
        raise NotImplementedError

    @property
    def row(self) -> Row | None:
        """The check that keys act on."""
        return None

    @property
    def sections(self) -> Sequence[str]:
        """Those of the specification that the key opens."""
        return self.row.check.sections if self.row else ()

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
        yield self._header
        yield from self.compose_body()
        yield self._hints

    def header_lines(self, now: float, width: int) -> list[Text]:
        lines = header(self.source, self.view.keys, now, width, full=self.FULL_HEADER)
        if self.FULL_HEADER and (rollout := self.source.current_rollout(now)):
            from meshwatch.tui.rollout import rollout_lines  # After the first paint.

            lines += rollout_lines(rollout, width, max(self.app.size.height // 4, 1))
        return lines

    def repaint(self) -> None:
        now = clock.now()
        self._header.show(self.header_lines(now, self.app.size.width - 2))
        self.paint_body(now)
        self.paint_hints()

    def on_mount(self) -> None:
        self.repaint()

    def on_screen_resume(self) -> None:
        self.repaint()

    def on_resize(self) -> None:
        self.repaint()

    def on_notice_changed(self) -> None:
        self.paint_hints()

    def on_line_view_clicked(self, clicked: LineView.Clicked) -> None:
        if clicked.url:
            self.view.browse(clicked.url)
        elif clicked.action:
            self.app.call_later(self.app.run_action, addressed(clicked.action), self)

    def action_down(self) -> None:
        self.body.step(1)
        paint_changed_lines(self.body)

    def action_up(self) -> None:
        self.body.step(-1)
        paint_changed_lines(self.body)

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
        self.view.order(RerunAll(), "Rerunning every check that loops.")

    def action_cancel(self) -> None:
        if self.row:
            actions.cancel(self.view, self.row)

    async def action_pause(self) -> None:
        await actions.pause(self.view)
        self.repaint()

    async def action_mark(self) -> None:
        await actions.mark(self.view)

    async def action_baseline(self) -> None:
        from meshwatch.tui.dialogs.baseline import baseline_dialog

        self.view.permit("update the baseline")
        await self.app.push_screen(await baseline_dialog(self.source), self.view.say)

    async def action_accept(self) -> None:
        from meshwatch.tui.dialogs.drift import drift_dialog

        self.view.permit("accept drift")
        await self.app.push_screen(await drift_dialog(self.source), self.view.say)

    def action_export(self) -> None:
        actions.export(self.view)

    def action_bug_report(self) -> None:
        actions.copy_bug_report(
            self.view, self.source.result_to_show(self.row) if self.row else None
        )

    def action_spec(self) -> None:
        if self.sections:
            actions.open_spec(self.view, self.sections)

    def paint_hints(self) -> None:
        width = self.app.size.width - 2
        wanted = width, list(self.hints()), self.view.notice, self.view.readonly
        if wanted == self._hinted:
            return
        self._hinted = wanted
        if notice := self.view.notice:
            self._hints.show(list(wrapped(line(notice), width)))
            return

        def hint(action: str, label: str) -> Text:
            text = line((self.view.keys[action], "accent.strong"), (f" {label}", "muted"))
            text.stylize(Style.from_meta({"action": action}))
            return text

        state = [("read-only", "warn")] if self.view.readonly else []
        always = joined([*state, hint("help", "help"), hint("quit", "quit")], "  ")
        hints, room = [], width - always.cell_len
        for text in (hint(*it) for it in wanted[1]):
            if (room := room - text.cell_len - 2) < 0:
                break
            hints.append(text)
        self._hints.show([apart(joined(hints, "  "), always, width)])
