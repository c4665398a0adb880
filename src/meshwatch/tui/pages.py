"""Two screens that are only read: the help, and the mesh in full."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from rich.text import Text

from meshwatch.engine import clock
from meshwatch.engine.questions import LatestMarkers
from meshwatch.model.check_info import totals
from meshwatch.model.errors import InputError
from meshwatch.model.text import clock_time, counted
from meshwatch.model.timeline import Marker
from meshwatch.reports.text import describe_parts
from meshwatch.tui import styled
from meshwatch.tui.header import alerts, next_step, verdict_words
from meshwatch.tui.keys import ACTIONS
from meshwatch.tui.rollout import owed_in_full
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import Source
from meshwatch.tui.styled import BLANK, Part, field, heading, line, wrapped
from meshwatch.tui.widgets import TextPane

_MARKERS_SHOWN = 20
_STATES = {
    "✓ pass": "Every assertion held.",
    "✗ fail": "The target broke a rule.",
    "! error": "No verdict could be reached.",
    "? not-validated": "Our credential, SDK or adapter cannot be used.",
    "○ skip": "It was tried, but a prerequisite is missing.",
    "· not run": "Nothing has tried this check, or all of this rule.",
    "○ no check": "meshwatch has no check for this rule.",
    "✗ lost": "What was on the mesh before the deploy is gone.",
    "○ lost": "The baseline has it passing, and it is now skipped.",
    "▲ slow": "It passes, but its part is much slower than before the marker.",
    "▲ drift": "Its exchange is not one of the recorded wire snapshots.",
    "· stale": "It passed, but too long ago, or before an outage, to speak for now.",
    "↻": "It is running.",
    "▁▂█·": "Its latest runs: a pass, a slow pass, a red, a skip.",
}
_QUALIFIERS = {
    "passes now": "The verdict still rests on this earlier run, until the next marker.",
    "now in baseline": "Likewise, though the baseline has recorded the red since.",
    "known": "The baseline records this red.",
    "waived": "You have waived the rule that it breaks.",
    "in the roll": "A broker's restart explains it, and it will run again.",
    "cut off": "It lost its broker, as others did. One red stands for them all.",
    "flapping": "It has failed since the last marker, and passed again.",
    "built-in": "It tested meshwatch's own agent, adapter or resolver.",
    "deferred": "Held back by a quota or the budget.",
    "throttled": "The mesh asked us to slow down.",
    "on request": "It does not loop here, and runs only when you rerun it.",
}


class TextScreen(ViewScreen):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._page = TextPane("page")

    @property
    def body(self) -> TextPane:
        return self._page

    def action_copy(self) -> None:
        self.view.copy(self._page.plain())


class HelpScreen(TextScreen):
    def on_mount(self) -> None:
        self._page.write(self._help)

    def _help(self, width: int) -> Iterator[Text]:
        yield heading("Keys")
        for name, action in ACTIONS.items():
            keys = " ".join(self.view.keys.shown(name))
            yield from wrapped(line(action.help), width, (f"{keys:<16} ", "bold"))
        yield line((f"{'1 2 3 4':<17}", "bold"), "Steps, Envelopes, Diff, History")
        for title, meanings in ("States", _STATES), ("Qualifiers", _QUALIFIERS):
            yield from (BLANK, heading(title))
            for word, meaning in meanings.items():
                yield from field(word, meaning, width, 17)


class InfoScreen(TextScreen):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._markers: tuple[Marker, ...] = ()
        self._markers_up_to: object = None

    def paint_body(self, now: float) -> None:
        wanted = self.source.board.history, self.source.last_marker
        if wanted != self._markers_up_to:
            self._markers_up_to = wanted
            self.run_worker(self._read_markers())
        self._page.write(self._info)

    async def _read_markers(self) -> None:
        with suppress(InputError):  # The header tells of a history or a watcher that has failed.
            self._markers = await self.source.ask(LatestMarkers(_MARKERS_SHOWN))
            self._page.write(self._info)

    def _info(self, width: int) -> Iterator[Text]:
        verdict = self.source.verdict(clock.now())
        told: list[tuple[Part, Part]] = [verdict_words(self.source, verdict)]
        if advice := next_step(self.source, self.view.keys, verdict):
            told.append((("→", "accent"), advice))
        for label, text in (*told, *alerts(self.source, clock.now())):
            yield from wrapped(line(text), width, line(label, " "))
        yield BLANK
        for name, values in self._facts():
            for number, value in enumerate(values):
                yield from field("" if number else name, value, width)

    def _facts(self) -> Iterator[tuple[str, Iterable[Part]]]:
        board, cover = self.source.board, self.source.cover
        yield "target", [board.target.name, *board.target.urls]
        yield "watcher", filter(None, [self.source.attached_to])
        if cover:
            yield "bundle", [f"made by {cover.made_by} at {clock_time(cover.made_at)}"]
            yield "reproduce", [cover.reproduce]
        up = [f"{it.name} {it.version}" for it in board.servers if it.name not in board.down]
        yield "brokers", [*up, *((f"{name} cannot be reached", "fail") for name in board.down)]
        if survey := board.survey:
            yield "wire", [survey.wire]
            yield "release", filter(None, [survey.release])
            yield "parts", filter(None, [describe_parts(survey)])
        idle = sum(not row.loops for row in board.rows.values()) * (not cover)
        on_request = f"; {idle} run only when you ask" * bool(idle)
        yield "checks", [totals(row.check for row in board.rows.values()) + on_request]
        yield "builds", (f"{subject}: {build}" for subject, build in board.builds.items())
        yield "fleet", [str(board.fleet)] if board.fleet else []
        yield "headroom", (str(it) for it in board.headroom if not it.low)
        yield "slow", map(str, board.verdict.slow)
        if rollout := board.rollout:
            yield "rollout", [f"{rollout.name}: {rollout.decision or rollout.phase}"]
        yield "coverage", map(owed_in_full, rollout.owed if rollout else board.verdict.coverage)
        if not cover:
            yield "sweeps", [str(board.sweep.number)] if board.sweep else []
            if board.spent:
                (messages, size), held = board.spent.today, board.spent.held
                yield "spent", [f"{counted(messages, 'message')}, {styled.size(size)} in 24 h"]
                yield "held", [f"{count} {kind}" for kind, count in held.items()] or ["nothing"]
            yield "baseline", [str(board.baseline.path)] if board.baseline else []
            waivers = board.baseline.waivers.items() if board.baseline else ()
            yield "waived", (f"{rule}: {ruling.reason}" for rule, ruling in waivers)
            yield "history", [board.history.path or "in memory"] if board.history else []
        yield "timeline", (f"{clock_time(it.at)} {it.text}" for it in reversed(self._markers))
