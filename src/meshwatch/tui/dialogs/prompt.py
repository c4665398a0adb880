"""One line of input at the foot of the screen."""

import asyncio

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from meshwatch.model.text import printable


class PlainInput(Input):
    """A paste may hold control characters, which the terminal would obey."""

    def validate_value(self, value: str) -> str:
        return printable(value)

    async def typed(self) -> str:
        """The value, once the keys that were typed ahead have arrived."""
        arrived = asyncio.Event()
        self.call_later(arrived.set)
        await arrived.wait()
        return self.value


class PromptDialog(ModalScreen[str | None]):
    CSS_PATH = "dialogs.tcss"
    BINDINGS = [  # noqa: RUF012
        Binding("escape", "dismiss(None)", priority=True),
        Binding("enter", "submit", priority=True),
    ]

    def __init__(self, label: str, example: str, value: str = "") -> None:
        super().__init__()
        self._label = label
        self._input = PlainInput(value, example, max_length=200, compact=True)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield Horizontal(Label(self._label), self._input)

    def on_mount(self) -> None:
        self.set_focus(self._input)

    async def action_submit(self) -> None:
        self.dismiss(await self._input.typed())
