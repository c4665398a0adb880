"""The tree's other outline: the specification's chapters, and the rules in each."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby

from rich.text import Text

from meshwatch.reports.rule_results import (
    RuleOutcome,
    RuleResult,
    on_a_stand_in,
    rule_results,
    rules_in_order,
)
from meshwatch.spec import sections
from meshwatch.spec.rule import Coverage, Rule
from meshwatch.tui.overview.outline import Branch, TreeFilter
from meshwatch.tui.overview.rows import GroupLine, RuleLine
from meshwatch.tui.row_state import RowState, row_state
from meshwatch.tui.source import Source
from meshwatch.tui.styled import fitted, line, section_links

_NAME_CELLS = 24


class SectionOutline:
    """There are many rules, so they are gone through again only when a check has changed."""

    def __init__(self) -> None:
        self._made_from: object = None
        self._chapters: list[Branch] = []

    def __call__(self, source: Source, wanted: TreeFilter, now: float) -> list[Branch]:
        rows = source.board.rows
        results = [result for row in rows.values() if (result := source.result_to_show(row))]
        checks = {id: row_state(source, row, now) for id, row in rows.items()}
        stale = {id for id, row in rows.items() if source.is_stale(row, now)}
        if (made_from := (wanted, checks, stale, results)) != self._made_from:
            self._made_from = made_from
            fared = rule_results(_rules(), results)
            self._chapters = list(_chapters(source, wanted, fared, checks, stale))
        return self._chapters


def _chapters(
    source: Source,
    wanted: TreeFilter,
    fared: dict[str, RuleResult],
    checks: dict[str, RowState],
    stale: set[str],
) -> Iterator[Branch]:
    for chapter, its_rules in groupby(_rules(), lambda rule: sections.chapter(rule.section)):
        states, branches = [], []
        for rule in its_rules:
            found = fared[rule.id]
            id = found.run.id if found.run else next((it for it in rule.checks if it in checks), "")
            state = _state(rule, found, checks.get(id))
            if state.word == "kept" and id in stale:
                state = state._replace(tone="muted") if source.cover else RowState("stale")
            elif state.word == "kept" and checks[id].word == "waiting":
                state = checks[id]
            states.append(state)
            if wanted.admits(source, state, rule.checks, [rule.section], rule.id, rule.text):
                content, row = RuleLine(rule, state), source.board.rows.get(id)
                path = chapter, rule.id
                branches.append(Branch(path, content, state.urgency, (), row, (rule, found)))
        if branches:
            group = GroupLine(_name(chapter), "kept", tuple(states))
            yield Branch((chapter,), group, children=branches)


@cache
def _rules() -> list[Rule]:
    return rules_in_order()


@cache
def _name(chapter: str) -> Text:
    name = line(
        section_links([chapter]), (f" {sections.title(chapter).partition(' (')[0]}", "bold")
    )
    return fitted(name, _NAME_CELLS)


def _state(rule: Rule, found: RuleResult, check: RowState | None) -> RowState:
    match found.outcome:
        case RuleOutcome.KEPT:
            return RowState("kept", "✓", "pass")
        case RuleOutcome.BROKEN if check and check.urgency and not rule.advisory:
            return check._replace(word="broken", glyph="✗", problem=rule.broken)
        case RuleOutcome.BROKEN:
            return RowState("remark", "○", "warn", problem=rule.broken)
        case RuleOutcome.NOT_REACHED:
            return RowState("not reached", "!", "warn")
    if found.run and on_a_stand_in(rule, found.run):
        return RowState("not run", "○", "muted", "built-in")
    return RowState("not run" if rule.status is Coverage.CHECKED else "no check", "○")
