"""A question whose reflex answer is no."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Label

from meshwatch.tui.styled import line


class ConfirmDialog(ModalScreen[bool]):
    CSS_PATH = "dialogs.tcss"
    AUTO_FOCUS = "#cancel"
    BINDINGS = [  # noqa: RUF012
        Binding("escape", "dismiss(False)"),
        Binding("left,right", "app.focus_next"),
    ]

    def __init__(self, question: str, consequence: str, yes: str) -> None:
        super().__init__()
        self._question, self._consequence, self._yes = question, consequence, yes

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Label(line(self._question), classes="title")
            yield Label(line(self._consequence))
            with Horizontal(classes="buttons"):
                yield Button("Cancel", id="cancel", compact=True)
                yield Button(self._yes, id="yes", compact=True)

    def on_button_pressed(self, pressed: Button.Pressed) -> None:
        if self.is_current:
            self.dismiss(pressed.button.id == "yes")
