"""The panes around the tree: the row under the cursor at more length, and what happened lately."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from meshwatch.engine.board import Row
from meshwatch.model.text import clock_time
from meshwatch.spec import sections
from meshwatch.tui.check import steps
from meshwatch.tui.overview.outline import Branch
from meshwatch.tui.overview.rows import CheckLine, FleetLine, RuleLine
from meshwatch.tui.row_state import RowState
from meshwatch.tui.source import Happening, Source
from meshwatch.tui.styled import (
    BLANK,
    apart,
    field,
    joined,
    line,
    section_links,
    shortened,
    wrapped,
)


def of_group(group: Branch, width: int) -> Iterator[Text]:
    """What needs attention in full, then the rest as far as there is room."""
    for branch in sorted(group.children, key=lambda it: -it.urgency):
        if isinstance(content := branch.content, CheckLine):
            name, text = content.check.id, content.check.title
        else:
            assert isinstance(content, RuleLine)
            name, text = sections.label(content.rule.section), content.rule.text
        state = content.state
        lead = line((f"{state.glyph} ", state.tone), (f"{name:<4} ", "muted"))
        if state.urgency:
            yield from wrapped(line(shortened(state.problem) or text), width, lead)
        else:
            yield line(lead, (text, "muted"))


def of_check(source: Source, row: Row, state: RowState, tall: bool, width: int) -> Iterator[Text]:
    result = source.result_to_show(row)
    yield steps.title(row.check, state, width)
    yield from steps.outcome(source, row, result, width, brief=True)
    if result and tall:
        yield from steps.particulars(row.check, result, width)
        yield BLANK
        yield from steps.steps(result, width, brief=True)


def of_rule(branch: Branch, state: RowState, width: int) -> Iterator[Text]:
    assert branch.rule is not None
    rule, found = branch.rule
    name = line(section_links([rule.section]), (f" {sections.title(rule.section)}", "bold"))
    yield apart(name, steps.state_words(state), width)
    if state.problem:
        yield from wrapped(line((shortened(f"{state.problem}, {found.why}"), state.tone)), width)
    yield from wrapped(line(rule.text), width)
    if not state.problem:
        yield from wrapped(line((shortened(f"{state.word}: {found.why}"), "muted")), width)
    yield BLANK
    kind = [rule.id, rule.party, rule.level, "forbidden" * rule.forbidden]
    yield from field("rule", joined(kind), width, 8)
    for label, text in ("checks", " ".join(rule.checks)), ("note", rule.ruling):
        yield from field(label, text, width, 8) if text else ()


def of_fleet(row: FleetLine, width: int) -> Iterator[Text]:
    yield from wrapped(line((shortened(str(row.fleet)), row.tone)), width)
    yield from wrapped(line((" ".join(row.fleet.unseen), "muted")), width)
    for agent in row.fleet.missing:
        yield line((f"✗ {agent.state:<9} ", row.tone), shortened(agent.name))


def of_happenings(happenings: Sequence[Happening], width: int) -> Iterator[Text]:
    for it in reversed(happenings):
        yield line((f"{clock_time(it.at)} ", "muted"), (it.label, it.tone), " ", shortened(it.text))
    if not happenings:
        yield line(("Markers and changes of the verdict will show here.", "muted"))
