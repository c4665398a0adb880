"""A list that narrows as one types."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen

from meshwatch.tui.dialogs.prompt import PlainInput
from meshwatch.tui.styled import line
from meshwatch.tui.widgets import LineView, ListEntry, RowList


class PaletteCommand(NamedTuple):
    name: str
    about: str
    run: Callable[[], object]


class PickerDialog(ModalScreen[PaletteCommand | None]):
    """Textual's palette searches in the background, so a quick Enter there runs the best match
    for what was typed a moment before. Here that could be a fault."""

    CSS_PATH = "dialogs.tcss"
    BINDINGS = [  # noqa: RUF012
        Binding("escape", "dismiss(None)", priority=True),
        Binding("enter", "pick", priority=True),
        *(
            Binding(key, f"step({lines})", priority=True)
            for key, lines in {"down": 1, "up": -1, "pagedown": 10, "pageup": -10}.items()
        ),
    ]

    def __init__(self, commands: Sequence[PaletteCommand], example: str) -> None:
        super().__init__()
        self._commands = commands
        self._input = PlainInput(placeholder=example, compact=True)
        self._rows = RowList("commands")
        self._listed_for: str | None = None

    def compose(self) -> ComposeResult:
        yield Vertical(self._input, self._rows, classes="dialog")

    def on_mount(self) -> None:
        self.set_focus(self._input)
        self._narrow()

    def on_input_changed(self) -> None:
        self._narrow()

    async def on_line_view_clicked(self, _: LineView.Clicked) -> None:
        await self.action_pick()

    async def action_step(self, lines: int) -> None:
        await self._input.typed()
        self._narrow()
        self._rows.step(lines)

    async def action_pick(self) -> None:
        await self._input.typed()
        self._narrow()
        if isinstance(command := self._rows.current, PaletteCommand):
            self.dismiss(command)

    def _narrow(self) -> None:
        if self._listed_for == self._input.value:
            return
        self._listed_for = self._input.value
        words = self._listed_for.lower().split()
        found = [it for it in self._commands if _holds(f"{it.name} {it.about}", words)]
        found.sort(key=lambda it: (not _holds(it.name, words), not _begins(it.name, words)))
        entries = [ListEntry(it, line(it.name, (f"  {it.about}", "muted"))) for it in found]
        self._rows.enter(entries or [ListEntry(None, line(("Nothing matches.", "muted")))])
        self._rows.go_to(found[0] if found else None)


def _holds(text: str, words: list[str]) -> bool:
    return all(word in text.lower() for word in words)


def _begins(text: str, words: list[str]) -> bool:
    return _holds(f" {text}", [f" {word}" for word in words])
