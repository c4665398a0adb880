"""Two screens that are only read: the help, and the mesh in full."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rich.text import Text

from meshwatch.engine import clock
from meshwatch.model.errors import InputError
from meshwatch.model.result import Status
from meshwatch.model.text import clock_time, counted
from meshwatch.model.timeline import Marker
from meshwatch.reports.text import describe_parts
from meshwatch.tui import actions, ink
from meshwatch.tui.frame import Frame
from meshwatch.tui.ink import BLANK, Part, field, heading, line, wrapped
from meshwatch.tui.keys import ACTIONS
from meshwatch.tui.lines import Page
from meshwatch.tui.masthead import alerts, verdict_words
from meshwatch.tui.source import Source

_MARKERS_SHOWN = 20
_STATUSES = {
    Status.PASS: "Every assertion held.",
    Status.FAIL: "The target broke a rule.",
    Status.ERROR: "No verdict could be reached.",
    Status.SKIP: "A prerequisite is missing.",
    Status.NOT_VALIDATED: "Our credential, SDK or adapter cannot be used.",
}
_NOTES = {
    "↻": "It is running.",
    "▁▂█·": "Its latest runs: a pass, a slow pass, a red, a skip.",
    "stale": "Too old, or from before an outage, to speak for now.",
    "flapping": "It has changed sides and back since the last marker.",
    "drift": "Its exchange is not one of the recorded wire snapshots.",
    "lost": "The baseline has it passing, and it is now skipped.",
    "known": "The baseline records this red.",
    "built-in": "It tested meshwatch's own agent, adapter or resolver.",
    "deferred": "Held back by a quota or the budget.",
    "throttled": "The mesh asked us to slow down.",
}


class Reading(Frame):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._page = Page("page")

    @property
    def body(self) -> Page:
        return self._page

    def action_copy(self) -> None:
        actions.copy(self.view, self._page.plain())


class HelpScreen(Reading):
    def on_mount(self) -> None:
        self._page.write(self._help)

    def _help(self, width: int) -> Iterator[Text]:
        yield heading("Keys")
        for name, action in ACTIONS.items():
            keys = " ".join(self.view.keys.shown(name))
            yield from wrapped(line(action.help), width, (f"{keys:<16} ", "bold"))
        yield line((f"{'1 2 3 4':<17}", "bold"), "Steps, Envelopes, Diff, History")
        yield from (BLANK, heading("Rows"))
        for status, meaning in _STATUSES.items():
            yield from wrapped(line(meaning), width, ink.fitted(ink.status_word(status), 17))
        for word, meaning in _NOTES.items():
            yield from field(word, meaning, width, 17)


class InfoScreen(Reading):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._markers: list[Marker] = []
        self._markers_up_to: object = None

    def paint_body(self, now: float) -> None:
        wanted = self.source.board.history, self.source.last_marker
        if wanted != self._markers_up_to:
            self._markers_up_to = wanted
            self.run_worker(self._read_markers())
        self._page.write(self._info)

    async def _read_markers(self) -> None:
        if history := self.source.board.history:
            with suppress(InputError):  # The engine warns of a history that has failed.
                self._markers = (await asyncio.to_thread(history.markers))[-_MARKERS_SHOWN:]
                self._page.write(self._info)

    def _info(self, width: int) -> Iterator[Text]:
        for label, text in (verdict_words(self.source, clock.now()), *alerts(self.source)):
            yield from wrapped(line(text), width, line(label, " "))
        yield BLANK
        for name, values in self._facts():
            for number, value in enumerate(values):
                yield from field("" if number else name, value, width)

    def _facts(self) -> Iterator[tuple[str, Iterable[Part]]]:
        board, cover = self.source.board, self.source.cover
        yield "target", [board.target.name, *board.target.urls]
        if cover:
            yield "bundle", [f"made by {cover.made_by} at {clock_time(cover.made_at)}"]
            yield "reproduce", [cover.reproduce]
        up = [f"{it.name} {it.version}" for it in board.servers if it.name not in board.down]
        yield "brokers", [*up, *((f"{name} cannot be reached", "fail") for name in board.down)]
        if facts := board.facts:
            yield "wire", [f"{facts.dialect.name} ({facts.dialect_source})"]
            yield "release", filter(None, [facts.release])
            yield "parts", filter(None, [describe_parts(facts)])
        yield "builds", (f"{subject}: {build}" for subject, build in board.builds.items())
        if not cover:
            today, held = board.spent.today, board.spent.held
            yield (
                "spent",
                [f"{counted(today.messages, 'message')}, {ink.size(today.bytes)} in 24 h"],
            )
            yield "held", [f"{count} {kind}" for kind, count in held.items()] or ["nothing"]
            yield "baseline", [str(board.baseline.path)] if board.baseline else []
            yield "history", [str(board.history.path or "in memory")] if board.history else []
        yield "markers", (f"{clock_time(it.at)} {it.text}" for it in reversed(self._markers))
