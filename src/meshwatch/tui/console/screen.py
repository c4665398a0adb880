"""The probe console: a draft above, and the transcript below."""

import asyncio
from contextlib import suppress
from functools import cached_property, partial
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Button, Checkbox, Footer, Static

from meshwatch.console.background import Background
from meshwatch.console.compose import Outgoing
from meshwatch.console.console import Console
from meshwatch.console.draft import BadDraft, Draft
from meshwatch.console.live import CLEAN_UP_SECONDS
from meshwatch.console.script import Script
from meshwatch.console.transcript import Transcript
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.mesh import Survey
from meshwatch.model.result import Message
from meshwatch.model.target import Target
from meshwatch.model.text import brief
from meshwatch.reports.text import describe_target
from meshwatch.tui.console.details import LineDetails
from meshwatch.tui.console.form import DraftForm, Toggle
from meshwatch.tui.console.log import TranscriptLog
from meshwatch.tui.dialogs.confirm import ConfirmDialog
from meshwatch.tui.styled import line

_REPAINT_SECONDS = 0.2
_CLOSE_SECONDS = CLEAN_UP_SECONDS + 3
_REFUSALS = (InputError, Missing, Unusable)


class ConsoleScreen(ModalScreen[None]):
    """Modal, so that the app's key bindings are off while it is open. It keeps its draft,
    transcript and key when the user leaves it, and removes what it registered when unmounted."""

    CSS_PATH: ClassVar = ["../dialogs/dialogs.tcss", "screen.tcss"]
    AUTO_FOCUS = "#preset"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "send", "send", priority=True),
        Binding("ctrl+g", "cancel", "cancel", priority=True),
        Binding("ctrl+l", "toggle_live", "live/dry", priority=True),
        Binding("ctrl+t", "transcript", "transcript", priority=True),
        Binding("escape", "app.pop_screen", "back"),
    ]

    def __init__(
        self,
        target: Target,
        *,
        readonly: bool = False,
        survey: Survey | None = None,
        start_from: Message | None = None,
        attached: bool = False,
    ) -> None:
        super().__init__()
        self.probe = Console(
            target, Transcript(), readonly=readonly, survey=survey, attached=attached
        )
        self.busy = False
        """From the moment of a send until its outcome."""
        self._start_from = start_from
        self._ready = False
        live = target.is_lab and not self.probe.why_not_live
        self.form = DraftForm(target.echo_target or "", live=live)
        self.transcript = TranscriptLog()

    @cached_property
    def _background(self) -> Background:
        return Background()

    def compose(self) -> ComposeResult:
        with Horizontal(id="heading"):
            yield Static(line(f"console · {brief(describe_target(self.probe.target))}"), id="where")
            yield Static(id="mode")
        yield self.form
        yield Static(id="status")
        yield self.transcript
        yield Static(id="notice")
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self._ready = True
        self._show_mode()
        self._show_status("Ready.")
        self._painter = self.set_interval(_REPAINT_SECONDS, self._repaint)
        if self._start_from is not None:
            self.load(self._start_from)

    def on_screen_suspend(self) -> None:
        self._painter.pause()

    def on_screen_resume(self) -> None:
        self._painter.resume()
        self.on_notice_changed()

    def on_notice_changed(self) -> None:
        notice, shown = getattr(self.app, "notice", None), self.query_one("#notice", Static)
        shown.update(line(notice.text if notice else ""))
        shown.display = notice is not None

    async def on_unmount(self) -> None:
        clean = False
        with suppress(TimeoutError, OSError):
            clean = await asyncio.wait_for(self._background.run(self.probe.close()), _CLOSE_SECONDS)
        self._background.stop()
        if clean:
            return
        name = brief(self.probe.target.name, 40)
        warning = f"The console could not clean up on {name}: run `meshwatch cleanup`."
        if self.app.is_running:
            self.app.notify(warning, severity="warning", markup=False)
        else:  # It is printed once the terminal is restored.
            self.app.exit(self.app.return_value, self.app.return_code or 0, line(warning))

    def load(self, message: Message) -> None:
        """Start from a captured envelope."""
        if not self._ready:
            self._start_from = message
            return
        try:
            self._start(Draft.from_message(message))
        except BadDraft as refusal:
            self._show_status(f"Refused: {refusal}", "bad")
        else:
            if not message.verbatim:
                self._show_status(
                    "Loaded, but secrets in it were redacted when it was captured.", "doubt"
                )

    @on(Button.Pressed, "#send")
    def action_send(self) -> None:
        if self.busy:
            self._show_status("A call is running: wait for it, or cancel it with Ctrl+G.", "doubt")
            return
        try:
            draft, script = self.form.draft(), self.form.script()
            messages = self.probe.check(draft, script)
        except _REFUSALS as refusal:
            self._refuse(refusal)
            return
        self.form.blame(None)
        self._set_busy(True)
        if script is not None:
            self.run_worker(self._send(draft, script))
        else:
            self.app.push_screen(self._question(draft, messages), partial(self._answered, draft))

    @on(Button.Pressed, "#stop")
    def action_cancel(self) -> None:
        self.run_worker(self._cancel())

    def action_toggle_live(self) -> None:
        self.query_one("#live", Toggle).toggle()

    def action_transcript(self) -> None:
        (self.query_one("#preset") if self.transcript.has_focus else self.transcript).focus()

    @on(Checkbox.Changed, "#live")
    def _show_mode(self) -> None:
        if self.form.is_live and (reason := self.probe.why_not_live):
            self.query_one("#live", Toggle).value = False
            self._show_status(f"Refused: {reason}", "bad")
        live = self.form.is_live
        dry = "DRY RUN · read-only" if self.probe.readonly else "DRY RUN · simulated"
        self.query_one("#mode", Static).set_class(live, "live").update("LIVE" if live else dry)
        self.query_one("#script-row").display = not live

    @on(DraftForm.PresetChosen)
    def _suggest(self) -> None:
        self.form.blame(None)
        latest = {"respond": self.probe.last_request, "cancel": self.probe.last_task}
        if known := latest.get(self.form.preset):
            self.form.suggest(*known)

    @on(TranscriptLog.Opened)
    def _open_line(self, event: TranscriptLog.Opened) -> None:
        self.app.push_screen(LineDetails(event.line), self._start)

    def _start(self, draft: Draft | None) -> None:
        if draft is not None:
            self.form.show(draft)
            self.form.blame(None)
            self._show_status("Loaded. It goes from the console's own key, with a new id and time.")

    def _question(self, draft: Draft, messages: list[Outgoing]) -> ConfirmDialog:
        what = [f"{brief(it.envelope['type'], 20)} on {brief(it.subject, 100)}" for it in messages]
        if self.probe.has_to_look_up(draft):  # Its key is not known yet.
            what[0] = f"{messages[0].envelope['type']} to {brief(draft.address, 100)}"
        lines = [
            brief(describe_target(self.probe.target)),
            *(what or [f"a subscription to {brief(draft.address, 100)}"]),
            ", ".join(it for it in ("unsigned", "altered", "twice") if getattr(draft, it)),
        ]
        title = f"Send live to {brief(self.probe.target.name, 40)}?"
        return ConfirmDialog(title, " · ".join(filter(None, lines)), "Send")

    def _answered(self, draft: Draft, agreed: bool | None) -> None:
        if agreed:
            self.run_worker(self._send(draft, None))
        else:
            self._set_busy(False)
            self._show_status("Not sent.")

    async def _send(self, draft: Draft, script: Script | None) -> None:
        self._show_status("Running… Ctrl+G cancels.")
        self.transcript.action_follow()
        try:
            outcome = await self._background.run(self.probe.send(draft, script))
        except _REFUSALS as refusal:
            self._refuse(refusal, in_field=False)
        else:
            tone = "good" if outcome.ending.is_good else "bad" if outcome.ending.is_red else "doubt"
            self._show_status(f"{'Simulated: ' if script else ''}{outcome.text}", tone)
        self._set_busy(False)
        self._repaint()

    async def _cancel(self) -> None:
        listening = bool(self.probe.subscriptions) and not self.busy
        if self.busy:
            self._show_status("Cancelling…")
        await self._background.run(self.probe.cancel())
        if listening:
            self._show_status("No longer listening.")
            self._set_busy(self.busy)

    def _refuse(self, refusal: Exception, *, in_field: bool = True) -> None:
        self._show_status(f"Refused: {refusal}", "bad")
        self.form.blame(refusal.field if in_field and isinstance(refusal, BadDraft) else None)

    def _show_status(self, text: str, tone: str = "") -> None:
        self.query_one("#status", Static).set_classes(tone).update(line(brief(text)))

    def _set_busy(self, busy: bool) -> None:
        self.busy = busy
        self.query_one("#stop").disabled = not (busy or self.probe.subscriptions)

    def _repaint(self) -> None:
        self.transcript.show(self.probe.transcript.page())
