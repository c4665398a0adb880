"""The view as an app: it paces the repaints, and opens the screens that any screen leads to."""

import asyncio
import gc
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from textual.binding import Binding
from textual.events import Event, Key
from textual.message import Message
from textual.screen import Screen

from meshwatch.engine import clock
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.tui.app_base import AppBase
from meshwatch.tui.keys import Keymap, addressed
from meshwatch.tui.live import LiveSource
from meshwatch.tui.overview.screen import OverviewScreen
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import Source
from meshwatch.tui.terminal import FULL_TERMINAL, TerminalTraits
from meshwatch.tui.themes import Themes

_BATCH_SECONDS = 0.25
# While keys keep coming they go first. News that has waited this long is drawn just behind a key,
# when the next one is furthest off.
_BUSY_SECONDS = 1.0
_AFTER_KEY_SECONDS = 0.02
# How often ages are brought up to date when no event does it.
_BEAT_SECONDS = {False: 1.0, True: 10.0}  # by whether it is paused
_TRENDS_SECONDS = 20.0
_CONSOLE = "console"


class ViewApp(AppBase):
    TITLE = "meshwatch"
    CSS_PATH = "view.tcss"
    ENABLE_COMMAND_PALETTE = False  # Ours is on a key that can be remapped.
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
        beside: Sequence[LiveSource] = (),
        targets: Mapping[str, Callable[[], LiveSource]] | None = None,
        terminal: TerminalTraits = FULL_TERMINAL,
    ) -> None:
        """With `beside`, it opens on a line for each target. `targets` can be switched to."""
        super().__init__(source, keys, themes, readonly, terminal)
        self.targets = targets or {}
        self._shown = [source, *beside]
        self.watches = [it for it in self._shown if isinstance(it, LiveSource)]
        """Those that have yet to be closed."""
        for watch in self.watches:
            watch.asked_readonly = readonly
        self._switched = False
        self._lost: set[tuple[Source, bool]] = set()
        """The watchers that the bell has rung for, and whether each has failed or is silent."""
        self._console_of: Source | None = None
        self._painted = self._acted = 0.0
        self._overdue_since_key: float | None = None
        self._trends_due, self._trends_gap = 0.0, 1.0
        self._stale: object = None
        self._due: asyncio.TimerHandle | None = None

    def get_default_screen(self) -> Screen[Any]:
        if len(self._shown) == 1:
            return OverviewScreen(self.source)
        from meshwatch.tui.targets import TargetsScreen

        return TargetsScreen(self._shown, self._choose, self._enter)

    async def on_event(self, event: Event) -> None:
        """Our keys are taken here, in order even when they come faster than screens open. Textual's
        bindings would be worked out anew for each key, which takes longer than the repaint."""
        if isinstance(event, Key) and not event.is_forwarded:
            screen = self.screen
            if isinstance(screen, ViewScreen) and (action := self.keys.action_of(event)):
                await self.run_action(addressed(action), screen)
                return
        await super().on_event(event)

    def on_ready(self) -> None:
        self.call_after_refresh(self._after_first_paint)

    def _after_first_paint(self) -> None:
        self.has_painted = True
        if not gc.isenabled():  # `meshwatch view` turns it off until the first paint.
            gc.freeze()  # Or the first collection, of all there is, would hold up that paint.
            gc.enable()
        self._start_watches()
        self._repaint()

    def on_view_app_due(self) -> None:
        due = max(self._painted, self._acted) + _BATCH_SECONDS
        if self._overdue_since_key is not None:
            due = self._overdue_since_key + _AFTER_KEY_SECONDS
        if (early := due - time.monotonic()) > 0:
            self._come_back(early)
        else:
            self.read_news()

    def read_news(self) -> None:
        watches = [it for it in self._shown if isinstance(it, LiveSource)]
        if not (watches and self.screen_stack):
            return
        self._painted, self._overdue_since_key = time.monotonic(), None
        with_news = [watch for watch in watches if self._read(watch)]
        is_due = self._painted > self._trends_due
        if is_due and self.source in with_news and self.source.board.history:
            self.run_worker(self._read_trends())
        self._ring_for_lost(watches)
        if self._time_has_told() or with_news:
            self._repaint()
        self._come_back(min(_BEAT_SECONDS[it.board.paused] for it in watches))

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

    async def action_info(self) -> None:
        from meshwatch.tui.pages import InfoScreen

        await self._toggle(InfoScreen)

    async def action_fleet(self) -> None:
        from meshwatch.tui.fleet import FleetScreen

        await self._toggle(FleetScreen)

    async def action_help(self) -> None:
        from meshwatch.tui.pages import HelpScreen

        await self._toggle(HelpScreen)

    async def action_palette(self) -> None:
        from meshwatch.tui.palette import open_palette

        switches = {it: partial(self.switch_target, it) for it in self.targets}
        if len(self._shown) > 1:
            switches = {it.board.target.name: partial(self._enter, it) for it in self._shown}
        await open_palette(self, switches)

    async def action_console(self) -> None:
        from meshwatch.tui.console.screen import ConsoleScreen

        board, message = self.source.board, cast(ViewScreen, self.screen).message
        if not (isinstance(self.source, LiveSource) and self.source.began):
            why = "this is a bundle" if self.source.cover else "the watch has not started"
            raise InputError(f"{why}: there is no mesh to probe")
        if self._console_of is not self.source:
            self.run_worker(self._retire(self._detach_console()))
            own, self._console_of = self.source.own_target, self.source
            console = ConsoleScreen(
                own() if own else Target(board.target.name, "config"),
                readonly=self.readonly,
                survey=board.survey,
                start_from=message,
                attached=own is None,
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
        await self._to_first_screen()
        self.run_worker(self._retire(self._detach_console(), cast(LiveSource, self.source)))
        self._shown, self._switched, watch.asked_readonly = [watch], True, self.asked_readonly
        self.watches.append(watch)
        self._choose(watch)
        self.clear_notifications()
        await cast(OverviewScreen, self.screen).change_source(watch)
        self._start_watches()

    def _choose(self, source: Source) -> None:
        if source is not self.source:
            self.source, self._trends_due, self._trends_gap = source, 0.0, 1.0
            self.awaited.clear()

    async def _enter(self, source: Source) -> None:
        await self._to_first_screen()
        self._choose(source)
        await self.push_screen(OverviewScreen(source))

    async def _to_first_screen(self) -> None:
        while len(self.screen_stack) > 1:
            await self.pop_screen()

    def _read(self, watch: LiveSource) -> bool:
        """Whether there was any news."""
        causes, news, several = watch.causes, watch.read(), len(self._shown) > 1
        for event in news:
            from meshwatch.tui.announcements import announce  # After the first paint.

            announce(self, watch, event, named=several)
        if watch.causes and watch.causes != causes:
            self.run_worker(self._read_evidence(watch))
        if watch.failure:
            self.crash = watch.failure
            if not (watch.began or self._switched or several):
                self.exit()
        return bool(news)

    def _ring_for_lost(self, watches: Sequence[LiveSource]) -> None:
        now, before = clock.now(), self._lost
        self._lost = {(it, bool(it.failure)) for it in watches if it.failure or it.is_quiet(now)}
        if self._lost - before:
            self.bell()

    def _repaint(self) -> None:
        screens = (it for it in reversed(self.screen_stack) if isinstance(it, ViewScreen))
        screen = next(screens, None)  # There is none once the app has begun to close.
        if screen and screen.is_mounted and screen.is_current:
            screen.repaint()

    async def _read_evidence(self, source: Source) -> None:
        before = source.evidence
        await source.read_evidence()
        if before.keys() != source.evidence.keys():
            self._repaint()

    async def _read_trends(self) -> None:
        """Often at first, while each few seconds still move the figures."""
        self._trends_gap = min(2 * self._trends_gap, _TRENDS_SECONDS)
        self._trends_due = time.monotonic() + self._trends_gap
        await self.source.read_trends()
        self._repaint()

    async def _toggle(self, kind: type[ViewScreen]) -> None:
        if isinstance(self.screen, kind):
            await self.pop_screen()
        else:
            await self.push_screen(kind(self.source))

    def _detach_console(self) -> Screen[Any] | None:
        console = self.get_screen(_CONSOLE) if self._console_of else None
        self.uninstall_screen(_CONSOLE)
        self._console_of = None
        return console

    async def _retire(self, console: Screen[Any] | None, watch: LiveSource | None = None) -> None:
        if console is not None:
            await console.remove()  # First, since it may need the lab to clean up on.
        if watch is not None:
            await asyncio.to_thread(watch.close)
            self.watches.remove(watch)

    def _start_watches(self) -> None:
        for source in self._shown:
            if isinstance(source, LiveSource):
                source.start(lambda: self.post_message(self.Due()))
            else:
                self.run_worker(self._read_trends())

    def _time_has_told(self) -> bool:
        """While paused, time changes nothing on the screen except what is stale."""
        now = clock.now()
        rows = [(it, row) for it in self._shown for row in it.board.rows.values()]
        before, self._stale = self._stale, (self._lost, [it.is_stale(row, now) for it, row in rows])
        running = any(row.running_since is not None for _, row in rows)
        return running or not all(it.board.paused for it in self._shown) or before != self._stale

    def _come_back(self, seconds: float) -> None:
        if self._due is not None:
            self._due.cancel()
        self._due = asyncio.get_running_loop().call_later(seconds, self.post_message, self.Due())
