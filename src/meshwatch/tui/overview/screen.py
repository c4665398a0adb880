"""The first screen: the tree, and beside or under it the row that the cursor is on."""

from collections.abc import Iterator, Sequence
from functools import partial

from textual.app import ComposeResult
from textual.containers import Container
from textual.timer import Timer

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.watcher import Rerun
from meshwatch.model.errors import InputError
from meshwatch.model.text import counted
from meshwatch.tui.check import steps
from meshwatch.tui.overview import preview
from meshwatch.tui.overview.outline import FLEET, TreeFilter, by_check
from meshwatch.tui.overview.rows import FleetLine, RuleLine
from meshwatch.tui.overview.tree import CheckTree, Outline
from meshwatch.tui.row_state import row_state
from meshwatch.tui.screen import ViewScreen
from meshwatch.tui.source import Source
from meshwatch.tui.widgets import Layout, LineView, TextPane

_SIDE_BY_SIDE = 132
_SETTLE_SECONDS = 0.1


class OverviewScreen(ViewScreen):
    FULL_HEADER = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.checks = CheckTree(source)
        self._preview = TextPane("preview", scrolls=False)
        self._parts = LineView("parts")
        self._grouping = "suite"
        self._previewed: object = None
        self._lately = TextPane("lately", scrolls=False)
        self._last_happening: object = ()
        self._settling: Timer | None = None

    @property
    def body(self) -> CheckTree:
        return self.checks

    @property
    def row(self) -> Row | None:
        return self.checks.branch.row if self.checks.branch else None

    @property
    def sections(self) -> Sequence[str]:
        branch = self.checks.branch
        if branch is None or self._grouping != "section":
            return super().sections
        return [branch.rule[0].section] if branch.rule else branch.path

    @property
    def _is_one_of_several(self) -> bool:
        return self is not self.app.screen_stack[0]

    def compose_body(self) -> ComposeResult:
        self._arrange()
        yield Container(self.checks, self._parts, self._preview, id="overview")
        yield self._lately

    def on_resize(self) -> None:
        self._arrange()

    def on_check_tree_resized(self) -> None:
        self._paint_parts(clock.now())

    async def change_source(self, source: Source) -> None:
        old, self.source, self.checks = self.checks, source, CheckTree(source)
        self._grouping = "suite"
        await old.remove()
        await self.query_one("#overview").mount(self.checks, before=self._parts)
        self.repaint()

    def paint_body(self, now: float) -> None:
        if self.checks.is_empty:  # At first, and until an attached view has heard of its checks.
            self.checks.start(now)
        else:
            self.checks.repaint(now)
        self._paint_preview(now)
        if (newest := next(reversed(self.source.happenings), None)) != self._last_happening:
            self._last_happening = newest
            self._lately.write(partial(preview.of_happenings, list(self.source.happenings)))

    def hints(self) -> Iterator[tuple[str, str]]:
        (words, reds_only), live = self.checks.filter, not self.source.cover
        if words or reds_only:
            filters = ["reds only"] * reds_only + [f"/{words[:20]}"] * bool(words)
            yield "back", f"clear {', '.join(filters)}"
        elif self._is_one_of_several:
            yield "back", "targets"
        yield "open", "open"
        if live and self.row and self.row.result and self.row.result.drift:
            yield "accept", "accept drift"
        yield "next_red", "next red"
        if live and not self.view.readonly:
            yield "mark", "mark"
        if self.source.takes_orders:
            yield "rerun", "rerun"
        yield "parts", "by suite" if self._grouping == "part" else "by part"
        yield "sections", "by suite" if self._grouping == "section" else "by section"
        yield from (("info", "info"), ("filter", "filter"))
        if self.source.takes_orders:
            yield "pause", "resume" if self.source.board.paused else "pause"
        if live:
            if not self.view.readonly:
                yield "baseline", "baseline"
            yield from (("export", "export"), ("console", "console"))
        yield from (("fleet", "fleet"), ("spec", "spec"), ("palette", "palette"))

    def on_row_list_moved(self) -> None:
        # The cursor is drawn first, and the rest once it has come to rest.
        if self._settling is not None:
            self._settling.stop()
        self._settling = self.set_timer(_SETTLE_SECONDS, self._settled)

    def _settled(self) -> None:
        self._paint_preview(clock.now())
        self.paint_hints()

    async def action_open(self) -> None:
        from meshwatch.tui.check.screen import CheckScreen

        if (branch := self.checks.branch) and branch.path == FLEET:
            await self.app.run_action("fleet")
        elif branch is None or len(branch.path) == 1:
            self.action_fold()
        elif branch.row:
            rule = branch.rule and branch.rule[0].id
            await self.app.push_screen(CheckScreen(self.source, branch.row, rule))
        elif branch.rule:
            raise InputError(f"no check here asserts this rule: {branch.rule[1].why}")

    async def action_back(self) -> None:
        if any(self.checks.filter):
            self._filter(TreeFilter())
        elif self._is_one_of_several:
            await self.app.pop_screen()

    def action_fold(self) -> None:
        self.checks.fold()

    def action_left(self) -> None:
        self.checks.fold(opened=False)

    def action_right(self) -> None:
        self.checks.fold(opened=True)

    def action_sections(self) -> None:
        from meshwatch.tui.overview.by_section import SectionOutline

        self._group_by("section", SectionOutline())

    def action_parts(self) -> None:
        from meshwatch.tui.overview.by_part import by_part

        self._group_by("part", by_part)

    async def action_filter(self) -> None:
        from meshwatch.tui.dialogs.prompt import PromptDialog

        def apply(words: str | None) -> None:
            if words is not None:
                self._filter(self.checks.filter._replace(words=words.strip()))

        example = "an id, words, a state or a section: c16, broker, slow, 4.6"
        await self.app.push_screen(PromptDialog("Filter", example, self.checks.filter.words), apply)

    def action_reds(self) -> None:
        self._filter(self.checks.filter._replace(reds_only=not self.checks.filter.reds_only))

    def action_next_red(self, direction: int = 1) -> None:
        if not self.checks.to_red(direction):
            behind = ", ".join(self.source.behind_verdict)
            hidden = f"The verdict rests on {behind}, which this tree leaves out."
            self.view.say(hidden if behind else "Nothing is red, slow or lost.")

    def action_previous_red(self) -> None:
        self.action_next_red(-1)

    async def action_rerun(self) -> None:
        if (group := self.checks.branch) and len(group.path) == 1 and group.children:
            looping = {it.row.check.id: None for it in group.children if it.row and it.row.loops}
            for id in looping:
                self.view.order(Rerun(id))
            self.view.say(f"Rerunning {counted(len(looping), 'check')}.")
        await super().action_rerun()

    def action_copy(self) -> None:
        if (branch := self.checks.branch) is None:
            raise InputError("there is nothing to copy")
        if branch.row:
            result = self.source.result_to_show(branch.row)
            self.view.copy(steps.report(self.source, branch.row, result))
        else:
            lines = (it.content.draw(300).plain.split() for it in branch.children or [branch])
            self.view.copy("\n".join(map(" ".join, lines)))

    def _group_by(self, grouping: str, outline: Outline) -> None:
        """Asked for a second time, it goes back to the suites."""
        if grouping == self._grouping:
            grouping, outline = "suite", by_check
        self._grouping = grouping
        self.checks.switch(outline, clock.now())
        self.repaint()

    def _filter(self, wanted: TreeFilter) -> None:
        self.checks.apply(wanted, clock.now())
        self.repaint()

    def _arrange(self) -> None:
        width = self.app.size.width
        self.set_class(width >= _SIDE_BY_SIDE, "-wide")
        beside = width - min(max(width * 3 // 5, 88), 128)
        self._preview.styles.width = beside if width >= _SIDE_BY_SIDE else None
        self.set_class(self.app.size.height < 16, "-short")
        self.set_class(self.app.size.height >= 40, "-tall")

    def _paint_parts(self, now: float) -> None:
        """In the room that the tree leaves empty, if that is enough."""
        if not self.view.has_painted:
            return
        from meshwatch.tui.overview.by_part import parts_table, table_height

        tree, table = self.checks, self._parts
        room = tree.size.height + (table.outer_size.height if table.display else 0)
        fits = room > tree.rows_wanted + table_height(self.source) and self._grouping != "part"
        lines = parts_table(self.source, now, tree.size.width - 2) if fits else []
        table.display = bool(lines)
        table.show(lines)

    def _paint_preview(self, now: float) -> None:
        self._paint_parts(now)
        layout: Layout
        shown: object
        if (branch := self.checks.branch) is None:
            shown, layout = None, lambda width: ()
        elif isinstance(branch.content, RuleLine):
            shown = branch.rule, branch.content
            layout = partial(preview.of_rule, branch, branch.content.state)
        elif isinstance(branch.content, FleetLine):
            shown = branch.content.fleet.at
            layout = partial(preview.of_fleet, branch.content)
        elif row := branch.row:
            state, tall = row_state(self.source, row, now), self.has_class("-wide")
            shown = row.check, self.source.result_to_show(row), row.deferred, state, tall
            layout = partial(preview.of_check, self.source, row, state, tall)
        else:
            shown = branch.content, len(branch.children)
            layout = partial(preview.of_group, branch)
        if shown != self._previewed:
            self._previewed = shown
            self._preview.write(layout)
