"""The first screen where there are several targets: a line for each, which Enter opens."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence

from rich.text import Text
from textual.app import ComposeResult

from meshwatch.engine import clock
from meshwatch.model.errors import InputError
from meshwatch.model.result import BUILT_IN
from meshwatch.model.text import counted, few
from meshwatch.tui.header import header
from meshwatch.tui.row_state import Urgency, row_state
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import DECISION_TONES, Source
from meshwatch.tui.styled import BLANK, Part, field, fitted, joined, line
from meshwatch.tui.widgets import ListEntry, RowList, TextPane
from meshwatch.verdict.decision import Decision

_VERDICT, _REDS = 12, 26


class TargetsScreen(ViewScreen):
    def __init__(
        self,
        sources: Sequence[Source],
        choose: Callable[[Source], None],
        enter: Callable[[Source], Awaitable[None]],
    ) -> None:
        """`choose` is told which target the cursor is on."""
        super().__init__(sources[0])
        self._sources, self._choose, self._enter = sources, choose, enter
        self._list, self._about = RowList("targets"), TextPane("about", scrolls=False)

    @property
    def body(self) -> RowList:
        return self._list

    def compose_body(self) -> ComposeResult:
        yield from (self._list, self._about)

    def header_lines(self, now: float, width: int) -> list[Text]:
        counts = Counter(it.verdict(now).decision for it in self._sources)
        verdicts = (
            (f"{counts[it]} {it}", DECISION_TONES[it]) for it in reversed(Decision) if counts[it]
        )
        places = {it.attached_to for it in self._sources}
        watcher = f"watcher {it}" if len(places) == 1 and (it := places.pop()) else ""
        about: list[Part] = [(counted(len(self._sources), "target"), "bold"), *verdicts, watcher]
        titles = f" {'target':<{self._column}}{' verdict':<{_VERDICT}}{'reds':<{_REDS}}builds"
        return [line(("meshwatch  ", "accent.strong"), joined(about)), line((titles[1:], "muted"))]

    def paint_body(self, now: float) -> None:
        self._list.enter([ListEntry(it, self._line(it, now)) for it in self._sources])
        self._about.write(self._describe)

    def hints(self) -> Iterator[tuple[str, str]]:
        yield from (("open", "open"), ("next_red", "next in trouble"))
        yield from (("info", "info"), ("fleet", "fleet"), ("palette", "palette"))

    def on_screen_resume(self) -> None:
        self._list.go_to(self.view.source)

    def on_row_list_moved(self) -> None:
        self._follow_cursor()
        self.repaint()

    async def action_open(self) -> None:
        await self._enter(self._follow_cursor())

    async def action_back(self) -> None:
        pass

    def action_next_red(self) -> None:
        at, now = self._sources.index(self._follow_cursor()) + 1, clock.now()
        for source in (*self._sources[at:], *self._sources[:at]):
            if source.verdict(now).decision is not Decision.PROCEED:
                return self._list.go_to(source)
        raise InputError("every target may proceed")

    def _refuse(self) -> None:
        raise InputError(f"open a target first, with {self.view.keys['open']}")

    # A slip of the cursor must not mark or pause the wrong mesh.
    action_mark = action_pause = action_baseline = action_accept = _refuse  # type: ignore[assignment]
    action_rerun_all = action_export = _refuse

    @property
    def _column(self) -> int:
        return min(max(len(it.board.target.name) for it in self._sources), 22) + 2

    def _follow_cursor(self) -> Source:
        if isinstance(self._list.current, Source):
            self.source = self._list.current
            self._choose(self.source)
        return self.source

    def _line(self, source: Source, now: float) -> Text:
        decision = source.verdict(now).decision
        return line(
            fitted(line((source.board.target.name, "bold")), self._column - 1),
            " ",
            fitted(line((f" {decision} ", f"{DECISION_TONES[decision]}.badge")), _VERDICT),
            fitted(line(_reds(source, now)), _REDS - 1),
            " ",
            (" · ".join(_builds(source)), "muted"),
        )

    def _describe(self, width: int) -> Iterator[Text]:
        source = self.source
        yield from header(source, self.view.keys, clock.now(), width, full=True, advises=False)
        yield BLANK
        for subject, build in source.board.builds.items():
            yield from field(subject, build, width) if build != BUILT_IN else ()


def _reds(source: Source, now: float) -> Part:
    if source.is_stopped or source.is_quiet(now):
        return "not being watched", "fail.strong"
    states = {id: row_state(source, row, now) for id, row in source.board.rows.items()}
    if reds := [id for id, it in states.items() if it.urgency >= Urgency.RED]:
        reds.sort(key=lambda id: -states[id].urgency)
        return f"{len(reds)} red: {few(reds)}", "fail.strong"
    if known := sum(it.urgency is Urgency.KNOWN for it in states.values()):
        return f"{known} known", "warn"
    has_run = any(row.finished is not None for row in source.board.rows.values())
    return "none" if has_run else "nothing has run", "muted"


def _builds(source: Source) -> Iterator[str]:
    board = source.board
    if board.survey and board.survey.release:
        yield board.survey.release
    if versions := sorted({it.version for it in board.servers}):
        yield f"nats {', '.join(versions)}"
