"""What the tree holds, before any of it is folded: suites of checks, and their brokers."""

from collections.abc import Iterator, Mapping, Sequence
from time import localtime, strftime
from typing import TYPE_CHECKING, NamedTuple

from meshwatch.engine.board import Row
from meshwatch.model.text import span
from meshwatch.spec.sections import within
from meshwatch.tui import styled
from meshwatch.tui.overview.rows import CheckLine, FleetLine, GroupLine, NodeLine
from meshwatch.tui.row_state import RowState, Urgency, row_state
from meshwatch.tui.source import Source
from meshwatch.tui.widgets import Drawable
from meshwatch.verdict.decision import Reason

if TYPE_CHECKING:
    from meshwatch.reports.rule_results import RuleResult
    from meshwatch.spec.rule import Rule

TreePath = tuple[str, ...]
"""A branch's name, after those of the branches above it."""
FLEET: TreePath = ("",)
"""No suite has this name."""
_LONG_RUN_SECONDS = 2


class Branch(NamedTuple):
    path: TreePath
    content: Drawable
    urgency: Urgency = Urgency.NONE
    children: Sequence["Branch"] = ()
    row: Row | None = None
    """The check that keys act on."""
    rule: "tuple[Rule, RuleResult] | None" = None


class TreeFilter(NamedTuple):
    words: str = ""
    reds_only: bool = False

    @property
    def terms(self) -> list[str]:
        return self.words.lower().replace(",", " ").replace("§", " ").split()

    def admits(
        self, source: Source, state: RowState, ids: Sequence[str], cited: Sequence[str], *texts: str
    ) -> bool:
        """A row must have one of the check ids that were typed, and all of the other words."""
        if self.reds_only and not state.urgency:
            return False
        if not self.words:
            return True
        wanted = tuple(term for term in self.terms if term in source.board.rows)
        if wanted and not any(id.startswith(wanted) for id in ids):
            return False
        documents = [it for it in cited if not it[:1].isdigit()]
        text = " ".join([*ids, *documents, *texts, state.problem]).lower()
        states = state.word, state.qualifier, state.counted_as

        def matches(term: str) -> bool:
            if not term[0].isdigit():
                return term in text or term in states
            in_section = any(within(it.split(" ")[-1], term) for it in cited)
            return in_section or (len(term) > 1 and any(id[1:].startswith(term) for id in ids))

        return all(matches(term) for term in self.terms if term not in wanted)


def by_check(source: Source, wanted: TreeFilter, now: float) -> Iterator[Branch]:
    suites: dict[str, list[Row]] = {}
    for row in source.board.rows.values():
        suites.setdefault(row.check.suite, []).append(row)
    return grouped(source, wanted, now, suites)


def grouped(
    source: Source, wanted: TreeFilter, now: float, groups: Mapping[str, Sequence[Row]]
) -> Iterator[Branch]:
    column = min(max(map(len, groups), default=0), 12)
    for group, members in groups.items():
        rows = [(row, row_state(source, row, now)) for row in members]
        checks = [
            _check(source, group, row, state, now)
            for row, state in rows
            if wanted.admits(
                source,
                state,
                [row.check.id],
                row.check.sections,
                *(row.check.title, group, row.check.suite, row.check.under_test),
            )
        ]
        if checks:
            name, states = styled.line((f"{group:<{column}}", "bold")), (it for _, it in rows)
            yield Branch((group,), GroupLine(name, "pass", tuple(states)), children=checks)
    if (fleet := source.board.fleet) and not wanted.words:
        urgency, tone = Urgency.NONE, "muted"
        if fleet.agents and fleet.agents[0].state.is_missing:  # The worst come first.
            # Agents take a while to come back, so until then it is only a warning.
            overdue = fleet.waited >= source.board.options.settle
            urgency, tone = (Urgency.RED, "fail.strong") if overdue else (Urgency.WARNING, "warn")
            if source.board.verdict.kind in (Reason.AGENT_SILENT, Reason.NOT_BACK):
                urgency = Urgency.CAUSE
        if urgency or not wanted.reds_only:
            name = styled.line((f"{'fleet':<{column}}", "bold"))
            yield Branch(FLEET, FleetLine(name, fleet, tone), urgency)


def _check(source: Source, group: str, row: Row, state: RowState, now: float) -> Branch:
    result, path = row.result, (group, row.check.id)
    since = None if source.failure else row.running_since
    if since is not None and now - since >= _LONG_RUN_SECONDS:
        age = span(now - since)
    elif result is None:
        age = ""
    elif source.cover or source.board.paused:  # A time of day stands still.
        age = strftime("%H:%M", localtime(result.at))
    else:
        age = "old" if row.finished is None else styled.age(now - row.finished)
    took = result.duration_ms if result else None
    content = CheckLine(
        row.check, state, since is not None, tuple(row.recent), took, age.replace(" min", " m")
    )
    return Branch(path, content, state.urgency, _nodes(source, row, state, path, now), row)


def _nodes(source: Source, row: Row, state: RowState, path: TreePath, now: float) -> list[Branch]:
    """A red one comes into sight only if that singles it out."""
    result = source.result_to_show(row)
    if result is None or len(result.nodes) < 2:
        return []
    stale = result is not row.result or source.is_stale(row, now)
    singled_out = state.urgency >= Urgency.RED and len(result.red_nodes) < len(result.nodes)
    return [
        Branch(
            (*path, str(number)),
            NodeLine(node, stale),
            Urgency.KNOWN if singled_out and node.status.is_red else Urgency.NONE,
            row=row,
        )
        for number, node in enumerate(result.nodes)
    ]
