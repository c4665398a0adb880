"""How each rule of the register fared in the checks' latest results."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from meshwatch.model.result import BUILT_IN, Result, Step
from meshwatch.model.status import Cause, Status, UnderTest
from meshwatch.spec import sections
from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Coverage, Rule


class RuleOutcome(StrEnum):
    BROKEN = "broken"
    NOT_REACHED = "not-reached"
    KEPT = "kept"
    NOT_RUN = "not-run"


# A rule has the first of these that a step gives it, so one that was tried in part is not kept.
_RANKS = (RuleOutcome.BROKEN, RuleOutcome.NOT_REACHED, RuleOutcome.NOT_RUN, RuleOutcome.KEPT)


class RuleResult(NamedTuple):
    outcome: RuleOutcome
    why: str
    run: Result | None = None
    """The result that says so."""


def rules_in_order() -> list[Rule]:
    return sorted(all_rules().values(), key=lambda rule: sections.reading_order(rule.section))


def rule_results(rules: Iterable[Rule], results: Iterable[Result]) -> dict[str, RuleResult]:
    latest = {result.id: result for result in results}
    cited: defaultdict[str | None, list[tuple[Step, Result]]] = defaultdict(list)
    for result in latest.values():
        for step in result.steps:
            cited[step.rule].append((step, result))
    cut_short = {
        id: _ended_before(result)
        for result in latest.values()
        if result.status.is_red
        for id in result.unreached
    }

    def worst(rule: Rule) -> RuleResult:
        found = [_of_step(rule, *it) for it in cited[rule.id]] + [cut_short.get(rule.id)]
        return min(
            filter(None, found),
            key=lambda it: (_RANKS.index(it.outcome), not (it.run and it.run.id in rule.checks)),
            default=None,
        ) or _uncited(rule, latest)

    return {rule.id: worst(rule) for rule in rules}


def on_a_stand_in(rule: Rule, result: Result) -> bool:
    """Whether the result tested meshwatch's own code in place of the party that the rule binds."""
    own_agent = rule.party == "agent" and BUILT_IN in result.builds.values()
    return own_agent or result.under_test is UnderTest.OFFLINE


def _of_step(rule: Rule, step: Step, result: Result) -> RuleResult | None:
    """Any check can find a rule broken. Only one of the rule's own checks can show it to be kept,
    and only if that ran to its end."""
    if not result.counts:
        return None
    if step.ok is False or step.cause is Cause.VIOLATION:
        remark = "only a remark, " * (step.ok is None)
        why = f"{remark}in {result.id}: {step.finding}"
        return RuleResult(RuleOutcome.BROKEN, why, result)
    if rule.checks and result.id not in rule.checks:
        return None
    if step.ok is None:
        why = step.requirement.removesuffix(f": {rule.text}")
        return RuleResult(RuleOutcome.NOT_RUN, f"{result.id}: {why}", result)
    if on_a_stand_in(rule, result) or (result.status is Status.SKIP and result.unreached):
        return None
    return RuleResult(RuleOutcome.KEPT, f"by {result.id}", result)


def _ended_before(result: Result) -> RuleResult:
    why = f"{result.id} ended before it: {result.detail}"
    return RuleResult(RuleOutcome.NOT_REACHED, why, result)


def _uncited(rule: Rule, latest: dict[str, Result]) -> RuleResult:
    if rule.status is not Coverage.CHECKED:
        return RuleResult(RuleOutcome.NOT_RUN, rule.unobservable or "no check asserts it yet")
    own = [latest[id] for id in rule.checks if id in latest]
    if not own:
        return RuleResult(RuleOutcome.NOT_RUN, f"there is no result of {' or '.join(rule.checks)}")
    result = max(own, key=lambda it: it.status.severity)
    if result.status is Status.SKIP or not result.counts:
        return RuleResult(RuleOutcome.NOT_RUN, f"{result.id} was skipped: {result.detail}", result)
    if on_a_stand_in(rule, result):
        why = f"{result.id} tried it only on meshwatch's own code"
        return RuleResult(RuleOutcome.NOT_RUN, why, result)
    if result.status.is_red:
        return _ended_before(result)
    return RuleResult(RuleOutcome.NOT_REACHED, f"{result.id} passed without asserting it", result)
