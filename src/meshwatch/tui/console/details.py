"""One line of the transcript, in full."""

import json
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Static

from meshwatch.console.draft import Draft
from meshwatch.console.lines import TranscriptLine
from meshwatch.model.text import printable
from meshwatch.protocol.jsontext import parse_object

MAX_SHOWN = 20_000


class LineDetails(ModalScreen[Draft | None]):
    """Gives a draft if the user wants to start from this envelope."""

    DEFAULT_CSS = """
    LineDetails { background: $background; }
    LineDetails VerticalScroll { border: round $primary; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "back"),
        Binding("s", "start_from", "start from this"),
        Binding("c", "copy", "copy"),
    ]

    def __init__(self, line: TranscriptLine) -> None:
        super().__init__()
        self._line = line
        self._envelope = parse_object(line.body) if line.signature else None

    def compose(self) -> ComposeResult:
        line, envelope = self._line, self._envelope
        verdict = " ".join(filter(None, [line.signature and line.signature.label, line.why]))
        body = json.dumps(envelope, indent=2, ensure_ascii=False) if envelope else line.body
        parts = [line.subject or line.text, verdict, printable(body, MAX_SHOWN, lines=True)]
        with VerticalScroll() as pane:
            pane.border_title = f"{line.kind}{' (simulated)' if line.simulated else ''}"
            yield Static(Text("\n".join(filter(None, parts)), overflow="fold"))
        yield Footer(show_command_palette=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "start_from" or self._envelope is not None

    def action_start_from(self) -> None:
        self.dismiss(Draft.captured(self._line.subject or "", self._envelope or {}))

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._line.body or self._line.text)
        self.notify("Copied.")
