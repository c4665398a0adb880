"""The view as an app: it owns the source, paces the repaints and speaks to the operator."""

import asyncio
import gc
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

from textual.app import App
from textual.binding import Binding
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.screen import Screen

from meshwatch.engine import clock, events
from meshwatch.model import result
from meshwatch.model.errors import InputError
from meshwatch.model.text import brief
from meshwatch.tui import ink
from meshwatch.tui.frame import Frame
from meshwatch.tui.keys import Keymap
from meshwatch.tui.overview import Overview
from meshwatch.tui.source import Source
from meshwatch.tui.themes import Themes
from meshwatch.tui.watch import Watch

_BATCH_SECONDS = 0.25
# While keys keep coming they go first. News that has waited this long is drawn just behind a key,
# when the next one is furthest off.
_BUSY_SECONDS = 1.0
_AFTER_KEY_SECONDS = 0.02
# How often ages are brought up to date when no event does it.
_BEAT_SECONDS = {False: 1.0, True: 5.0}  # by whether it is paused
_CONSOLE = "console"


class ViewApp(App[None]):
    TITLE = "meshwatch"
    CSS_PATH = "view.tcss"
    ENABLE_COMMAND_PALETTE = False  # `Frame` opens ours, on a key that can be remapped.
    BINDINGS = [Binding("ctrl+c", "quit")]  # noqa: RUF012

    class Due(Message):
        """Events are waiting, or time has passed."""

    def __init__(
        self,
        source: Source,
        keys: Keymap,
        themes: Themes,
        *,
        readonly: bool = False,
        targets: Mapping[str, Callable[[], Watch]] | None = None,
    ) -> None:
        if not os.environ.get("NO_COLOR"):
            os.environ.pop("NO_COLOR", None)  # Textual takes even an empty one as set.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.animation_level = "none"
        self.source, self.keys, self.themes = source, keys, themes
        self.readonly = readonly
        self.targets = targets or {}
        self.watches = [source] if isinstance(source, Watch) else []
        """Those that have yet to be closed."""
        self.awaited: set[str] = set()
        """Checks whose next result the operator asked for."""
        self.last_link: str | None = None
        self.crash: BaseException | None = None
        self._switched = False
        self._painted = self._acted = 0.0
        self._overdue_since_key: float | None = None
        self._stale: object = None
        self._due: asyncio.TimerHandle | None = None
        for colours in themes.all.values():
            self.register_theme(colours.for_widgets())
        self.console.push_theme(themes.all[themes.first].for_text())
        # Not by assignment, which would have every style sheet parsed twice before the first paint.
        self.set_reactive(App.theme, themes.first)
        self.stylesheet.set_variables(self.get_css_variables())
        self.set_class(self.current_theme.dark, "-dark-mode", update=False)
        self.set_class(not self.current_theme.dark, "-light-mode", update=False)

    def get_default_screen(self) -> Screen[Any]:
        return Overview(self.source)

    def on_load(self) -> None:
        self.set_keymap(self.keys.by_action())

    def on_ready(self) -> None:
        gc.enable()  # `meshwatch view` turns it off until the first paint.
        self._start_watch()

    def on_view_app_due(self) -> None:
        due = max(self._painted, self._acted) + _BATCH_SECONDS
        if self._overdue_since_key is not None:
            due = self._overdue_since_key + _AFTER_KEY_SECONDS
        if (early := due - time.monotonic()) > 0:
            self._come_back(early)
        else:
            self.read_news()

    def read_news(self) -> None:
        if not (isinstance(watch := self.source, Watch) and self.screen_stack):
            return
        self._painted, self._overdue_since_key = time.monotonic(), None
        news = watch.read()
        for event in news:
            self._announce(event)
        if watch.failure and not watch.began and not self._switched:
            self.crash = watch.failure
            self.exit()
        elif watch.failure and watch.failure is not self.crash:
            self.crash = watch.failure
            self.bell()
        if self._time_has_told() or news:
            frame = next(it for it in reversed(self.screen_stack) if isinstance(it, Frame))
            if frame.is_mounted and frame.is_current:
                frame.repaint()
        self._come_back(_BEAT_SECONDS[watch.board.paused])

    async def run_action(self, *action: Any, **options: Any) -> bool:
        self._acted = time.monotonic()
        if self._overdue_since_key is None and self._acted > self._painted + _BUSY_SECONDS:
            self._overdue_since_key = self._acted
            self._come_back(_AFTER_KEY_SECONDS)
        try:
            return await super().run_action(*action, **options)
        except InputError as error:
            self.refuse(error)
            return True

    def say(self, text: str | None, severity: SeverityLevel = "information") -> None:
        if text:
            seconds = {"information": 3, "warning": 5, "error": 8}[severity] + len(text) / 40
            self.notify(brief(text, 240), severity=severity, timeout=seconds, markup=False)

    def refuse(self, error: InputError) -> None:
        self.say(str(error), "warning")

    def permit(self, deed: str) -> None:
        """Raises InputError if the view may change nothing."""
        if self.readonly or self.source.cover:
            why = "this is a bundle" if self.source.cover else "--readonly"
            raise InputError(f"{why}: cannot {deed}")

    def in_background(self, work: Callable[[], str | None]) -> None:
        """Do something slow in a thread, and say what came of it."""

        async def wait() -> None:
            try:
                self.say(await asyncio.to_thread(work))
            except InputError as error:
                self.refuse(error)

        self.run_worker(wait())

    def choose_theme(self, name: str) -> None:
        self.console.pop_theme()
        self.console.push_theme(self.themes.all[name].for_text())
        self.theme = name
        self.in_background(lambda: self.themes.remember(name))

    async def open_console(self, message: result.Message | None) -> None:
        from meshwatch.tui.console.screen import ConsoleScreen

        board = self.source.board
        if not (isinstance(self.source, Watch) and self.source.began):
            why = "this is a bundle" if self.source.cover else "the watch has not started"
            raise InputError(f"{why}: there is no mesh to probe")
        if not self.is_screen_installed(_CONSOLE):
            console = ConsoleScreen(
                board.target, readonly=self.readonly, facts=board.facts, start_from=message
            )
            self.install_screen(console, _CONSOLE)
        elif message is not None:
            self.get_screen(_CONSOLE, ConsoleScreen).load(message)
        await self.push_screen(_CONSOLE)

    async def switch_target(self, name: str) -> None:
        try:
            watch = self.targets[name]()
        except InputError as error:
            self.refuse(error)
            return
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        console = self.get_screen(_CONSOLE) if self.is_screen_installed(_CONSOLE) else None
        self.uninstall_screen(_CONSOLE)
        self.run_worker(self._retire(cast(Watch, self.source), console))
        self.source, self._switched = watch, True
        self.watches.append(watch)
        self.awaited.clear()
        self.clear_notifications()
        await cast(Overview, self.screen).change_source(watch)
        self._start_watch()

    async def _retire(self, watch: Watch, console: Screen[Any] | None) -> None:
        if console is not None:
            await console.remove()  # First, since it may need the lab to clean up on.
        await asyncio.to_thread(watch.close)
        self.watches.remove(watch)

    def _start_watch(self) -> None:
        if isinstance(self.source, Watch):
            self.source.start(lambda: self.post_message(self.Due()))

    def _time_has_told(self) -> bool:
        """While paused, time changes nothing on the screen except what is stale."""
        source, now = self.source, clock.now()
        rows = source.board.rows.values()
        before, self._stale = (
            self._stale,
            (source.failure, [source.is_stale(it, now) for it in rows]),
        )
        running = any(row.running_since is not None for row in rows)
        return running or not source.board.paused or before != self._stale

    def _come_back(self, seconds: float) -> None:
        if self._due is not None:
            self._due.cancel()
        self._due = asyncio.get_running_loop().call_later(seconds, self.post_message, self.Due())

    def _announce(self, event: events.Event) -> None:
        match event:
            case events.IncidentsChanged(_, opened) if opened:
                self.bell()
                self.say(f"New incident: {', '.join(map(_headline, opened))}", "error")
            case events.Notice(_, text, warning=False):
                self.say(text)
            case events.CheckDeferred(id, reason) if id in self.awaited:
                self.awaited.discard(id)
                self.say(f"{id} {reason}", "warning")
            case events.CheckFinished(found) if found.id in self.awaited:
                self.awaited.discard(found.id)
                word = found.status if found.counts else "cancelled"
                self.say(f"{found.id} {word} after {ink.took(found.duration_ms)}")

    def _handle_exception(self, error: Exception) -> None:
        self.crash = getattr(error, "error", error)  # A failed worker wraps the cause.
        super()._handle_exception(error)

    def _print_error_renderables(self) -> None:
        """Textual's report shows locals, and a seed may be one. `tui.launch` reports instead."""


def _headline(incident: events.Incident) -> str:
    """Without the detail, which the masthead has."""
    return str(incident).removesuffix(f": {incident.detail}")
