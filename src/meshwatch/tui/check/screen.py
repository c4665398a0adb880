"""A check, opened. It follows new results only while that takes no evidence away from a reader."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.questions import Evidence, LastRegression, PastRuns
from meshwatch.model.errors import InputError
from meshwatch.model.notary import without_signatures
from meshwatch.model.result import Message, Result
from meshwatch.model.text import clock_time, printable
from meshwatch.model.timeline import Run
from meshwatch.tui import styled
from meshwatch.tui.actions import copy_bug_report
from meshwatch.tui.check import envelopes, steps, timeline
from meshwatch.tui.check.diff import RunComparison
from meshwatch.tui.check.envelope_screen import EnvelopeScreen
from meshwatch.tui.check.timeline import OLDER, PAGE
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import Source
from meshwatch.tui.styled import BLANK, apart, joined, line, wrapped
from meshwatch.tui.widgets import LineView, ListEntry, RowList, TextPane

TABS = ("Steps", "Envelopes", "Diff", "History")
STEPS, ENVELOPES, DIFF, HISTORY = range(len(TABS))
_PATIENCE_SECONDS = 3  # Keys wait meanwhile.


class CheckScreen(ViewScreen):
    BINDINGS = [Binding(str(tab + 1), f"tab({tab})", priority=True) for tab in range(len(TABS))]  # noqa: RUF012

    def __init__(self, source: Source, row: Row, rule: str | None = None) -> None:
        """The steps of `rule` come first."""
        super().__init__(source)
        self._row, self._rule = row, rule
        self._head = LineView("head")
        self._steps, self._envelopes = TextPane("steps"), RowList("envelopes")
        self._diff, self._history = TextPane("diff"), RowList("history")
        self._bodies = (self._steps, self._envelopes, self._diff, self._history)
        self._tab = STEPS
        self._shown: Result | None = None
        self._whole: Result | None = None
        """The one that is shown, once its messages have come."""
        self._listed: dict[int, Run] = {}
        self._held = False
        self._rerun_after: Result | None = None
        self._pages = 1
        self._loaded: dict[int, object] = {}
        self._loading = False

    @property
    def body(self) -> LineView:
        return self._bodies[self._tab]

    @property
    def row(self) -> Row:
        return self._row

    @property
    def message(self) -> Message | None:
        index = self._envelopes.current
        if self._tab == ENVELOPES and self._whole and isinstance(index, int):
            return self._whole.messages[index]
        return None

    @property
    def _latest(self) -> Result | None:
        return self._row.cancelled or self._row.result

    def compose_body(self) -> ComposeResult:
        yield self._head
        for body in self._bodies:
            body.display = body is self.body
            yield body

    def on_mount(self) -> None:
        self._show(self.source.result_to_show(self._row))

    def hints(self) -> Iterator[tuple[str, str]]:
        yield "back", "back"
        yield "right", "next tab"
        if self._tab in (ENVELOPES, HISTORY):
            yield "open", "open"
        if self._shown and self._shown.status.is_red:
            yield "bug_report", "bug report"
        if not self.source.cover:
            yield "rerun", "rerun"
            yield ("console", "console") if self._tab == ENVELOPES else ("cancel", "cancel")
        yield from (("copy", "copy"), ("spec", "spec"))

    def paint_body(self, now: float) -> None:
        latest = self._latest
        asked = self._rerun_after is not None and latest is not self._rerun_after
        follows = self._shown is None or (not self._held and self._tab != ENVELOPES)
        if latest is not self._shown and (asked or follows):
            self._show(latest)
        self._paint_head(now)
        self._load_tab()

    def action_tab(self, tab: int) -> None:
        self.body.display = False
        self._tab = tab % len(TABS)
        self.body.display = True
        self._paint_head(clock.now())
        self.paint_hints()
        self.call_after_refresh(self.repaint)  # Reading the history would hold the paint up.

    def action_right(self) -> None:
        self.action_tab(self._tab + 1)

    def action_left(self) -> None:
        self.action_tab(self._tab - 1)

    async def action_open(self) -> None:
        chosen = self._history.current
        if self._whole and self.message and isinstance(index := self._envelopes.current, int):
            screen = EnvelopeScreen(self.source, self._row, self._whole, index)
            await self.app.push_screen(screen)
        elif self._tab == HISTORY and chosen == OLDER:
            self._pages += 1
            self._history.step(-1)
            self.repaint()
        elif self._tab == HISTORY and isinstance(chosen, int):
            run = self._listed[chosen]
            past = await self.source.ask(Evidence(run.check, run.at), _PATIENCE_SECONDS)
            if past is None:
                raise InputError("that run's evidence is no longer kept")
            self._show(replace(past, expected=self.source.board.expected(past.id)))
            self._held = True
            self.action_tab(STEPS)

    async def action_rerun(self) -> None:
        await super().action_rerun()
        self._rerun_after = self._latest

    def action_cancel(self) -> None:
        super().action_cancel()
        self._rerun_after = self._latest

    def action_bug_report(self) -> None:
        copy_bug_report(self.view, self._whole or self._shown)

    def action_copy(self) -> None:
        if self._tab == DIFF:
            text = self._diff.plain()
        elif self._tab == HISTORY:
            rows = (self._history.text_of(it, 160) for it in range(len(self._history.items)))
            text = "\n".join(row.plain[1:].rstrip() for row in rows)
        elif self.message:
            message = without_signatures(self.message)
            text = printable(message.body or message.subject, lines=True)
        else:
            text = steps.report(self.source, self._row, self._shown)
        self.view.copy(text)

    def _show(self, result: Result | None) -> None:
        self._shown, self._whole, self._rerun_after = result, None, None
        self._held = result is not None and (result.status.is_red or result.drift is not None)
        self._steps.write(partial(steps.page, self.source, self._row, result, self._rule))
        if result is None:
            self._envelopes.enter(envelopes.listing(None))
        else:
            self._envelopes.enter([ListEntry(None, line(("Reading…", "muted")))])
            self.run_worker(self._load_messages(result))

    async def _load_messages(self, result: Result) -> None:
        try:
            whole = await self.source.with_messages(result)
        except InputError as error:
            if result is self._shown:
                self._envelopes.enter(_problem(error))
            return
        if result is self._shown:
            self._whole = whole
            self._steps.write(partial(steps.page, self.source, self._row, whole, self._rule))
            self._envelopes.enter(envelopes.listing(whole))
            if blamed := envelopes.blamed(whole):
                self._envelopes.go_to(envelopes.culprit(whole, blamed))

    def _paint_head(self, now: float) -> None:
        row, shown, width = self._row, self._shown, self.app.size.width - 2
        state = styled.section_links(row.check.sections)
        if shown and shown is not self._latest and row.result:
            latest = styled.status_word(row.result.status)
            if self.source.is_stale(row, now):
                latest = line((latest.plain, "muted"))
            state = line((f"run of {clock_time(shown.at)[-8:]} · latest ", "muted"), latest)
        running = row.running_since is not None and not self.source.failure
        state = line(("↻ " if running else "", "accent"), state)
        tabs = joined(map(self._tab_label, range(len(TABS))), " ")
        title = steps.title(row.check, steps.state_of(self.source, row, shown, now), width)
        self._head.show([title, line(tabs, apart(BLANK, state, width - tabs.cell_len)), BLANK])

    def _tab_label(self, tab: int) -> Text:
        label = line((f" {TABS[tab]} ", "accent.badge" if tab == self._tab else "muted"))
        label.stylize(Style.from_meta({"action": f"tab({tab})"}))
        return label

    def _load_tab(self) -> None:
        board = self.source.board
        wanted = board.history, self._row.result, self._shown, self.source.last_marker, self._pages
        tab = self._tab if self._tab in (DIFF, HISTORY) else HISTORY  # Read ahead, once.
        behind = self._loaded.get(tab) != wanted if tab == self._tab else tab not in self._loaded
        if behind and not self._loading:
            self._loading, self._loaded[tab] = True, wanted
            self.run_worker(self._load(tab))

    async def _load(self, tab: int) -> None:
        try:
            await (self._load_diff() if tab == DIFF else self._load_history())
        except InputError as error:
            if tab == DIFF:
                self._diff.write(partial(wrapped, line((str(error), "warn"))))
            else:
                self._history.enter(_problem(error))
        self._loading = False
        self._load_tab()

    async def _load_diff(self) -> None:
        shown, regression = self._shown, await self.source.ask(LastRegression(self._row.check.id))
        if regression and shown and shown.failures:
            with suppress(InputError):  # Its steps can be compared even so.
                shown = await self.source.with_messages(shown)
        self._diff.write((await asyncio.to_thread(RunComparison, regression, shown)).page)

    async def _load_history(self) -> None:
        board, id, rows = self.source.board, self._row.check.id, self._history
        marker = board.marker
        past = await self.source.ask(PastRuns(id, self._pages * PAGE, marker))
        self._listed = {run.id: run for run in (*past.older_reds, *past.runs)}
        at_newest = rows.current == next((key for key in rows.keys if key is not None), None)
        flapping, slow = board.is_flapping(self._row), bool(board.slowdown(id))
        rows.enter(list(timeline.entries(past, marker, flapping=flapping, slow=slow)))
        if at_newest and past.runs and not rows.scroll_offset.y:
            rows.go_to(past.runs[-1].id)
        if self._tab != HISTORY:
            rows.draw_ahead(Size(self.app.size.width - 1, self.app.size.height))


def _problem(error: InputError) -> list[ListEntry]:
    return [ListEntry(None, it) for it in wrapped(line((str(error), "warn")), 70)]
