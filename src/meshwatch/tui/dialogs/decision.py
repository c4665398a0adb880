"""The deliberate way to change what results are held against: a baseline, or a snapshot."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Label, OptionList, RadioButton, RadioSet

from meshwatch.model.errors import InputError
from meshwatch.tui.dialogs.prompt import PlainInput
from meshwatch.tui.ink import line

T = TypeVar("T")


@dataclass(frozen=True)
class Choice(Generic[T]):
    change: T
    label: str
    chosen: bool
    """Whether it starts out selected."""


# Textual's own boxes and radio buttons show their state by colour alone. These two also by shape.
class Ticks(OptionList):
    BINDINGS = [Binding("space", "select")]  # noqa: RUF012

    def __init__(self, labels: Sequence[str], ticked: set[int]) -> None:
        self._labels, self.ticked = labels, ticked
        super().__init__(*map(self._prompt, range(len(labels))), compact=True)

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        at = selected.option_index
        self.ticked ^= {at}
        self.replace_option_prompt_at_index(at, self._prompt(at))

    def _prompt(self, at: int) -> Text:
        return line("[x] " if at in self.ticked else "[ ] ", self._labels[at], limit=200)


class Radio(RadioButton):
    def render(self) -> Content:
        return Content(f"({'•' if self.value else ' '}) {self.label}")


class DecisionDialog(ModalScreen[str | None], Generic[T]):
    """Shows a frozen list of changes, and is dismissed with what `record` said, or None.

    `record` gets the selected changes, the ruling and the reason. It runs in a thread, and
    refuses with InputError, which leaves the dialog open with all that was typed.
    """

    AUTO_FOCUS = "#cancel"
    BINDINGS = [Binding("escape", "cancel")]  # noqa: RUF012

    def __init__(
        self,
        title: str,
        note: str,
        choices: Sequence[Choice[T]],
        record: Callable[[list[T], str | None, str], str],
        rulings: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._heading, self._note = title, note
        self._choices, self._record, self._rulings = choices, record, rulings
        ticked = {at for at, choice in enumerate(choices) if choice.chosen}
        self._list = Ticks([choice.label for choice in choices], ticked)
        self._ruling = RadioSet(*(Radio(it, compact=True) for it in rulings), compact=True)
        self._reason = PlainInput(placeholder="why, for whoever reviews this", compact=True)
        self._problem = Label(id="problem")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Label(line(self._heading), classes="title")
            yield Label(line(self._note), classes="note")
            yield self._list
            if self._rulings:
                yield Horizontal(Label("Ruling"), self._ruling, classes="field")
            yield Horizontal(Label("Reason"), self._reason, classes="field")
            yield self._problem
            with Horizontal(classes="buttons"):
                yield Label("tab moves · space selects", classes="note")
                yield Button("Cancel", id="cancel", compact=True)
                yield (record := Button("Record", id="record", compact=True))
                record.active_effect_duration = 0  # It ignores Enter for as long as that lasts.

    def action_cancel(self) -> None:
        if self.is_current:
            self.dismiss(None)

    async def on_button_pressed(self, pressed: Button.Pressed) -> None:
        if pressed.button.id == "cancel" or not self.is_current:
            self.action_cancel()
            return
        chosen = [self._choices[at].change for at in sorted(self._list.ticked)]
        ruled = self._ruling.pressed_index if self._rulings else -1
        ruling = self._rulings[ruled] if ruled >= 0 else None
        try:
            if not chosen:
                raise InputError("nothing is selected")
            said = await asyncio.to_thread(self._record, chosen, ruling, self._reason.value)
        except InputError as error:
            self._problem.update(line(str(error)))
        else:
            self.dismiss(said)
