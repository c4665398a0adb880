"""How each rule of the register fared in the checks' latest results."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from meshwatch.model.result import Result, Step
from meshwatch.model.status import Cause, Status
from meshwatch.spec import sections
from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Coverage, Rule


class RuleOutcome(StrEnum):
    """From worst to best. A rule that several checks cite has the worst that they give it."""

    BROKEN = "broken"
    NOT_REACHED = "not-reached"
    KEPT = "kept"
    NOT_RUN = "not-run"


class RuleResult(NamedTuple):
    outcome: RuleOutcome
    why: str
    run: Result | None = None
    """The result that says so."""


def rules_in_order() -> list[Rule]:
    return sorted(all_rules().values(), key=lambda rule: sections.reading_order(rule.section))


def rule_results(rules: Iterable[Rule], results: Iterable[Result]) -> dict[str, RuleResult]:
    latest = {result.id: result for result in results}
    cited: defaultdict[str | None, list[RuleResult]] = defaultdict(list)
    for result in latest.values():
        for step in result.steps:
            if step.rule:
                cited[step.rule].append(_of_step(step, result))
        for id in result.unreached if result.status.is_red else ():
            why = f"{result.id} ended before it: {result.detail}"
            cited[id].append(RuleResult(RuleOutcome.NOT_REACHED, why, result))
    ranks = list(RuleOutcome)
    return {
        rule.id: min(
            cited[rule.id] or [_uncited(rule, latest)],
            key=lambda it: (ranks.index(it.outcome), not (it.run and it.run.id in rule.checks)),
        )
        for rule in rules
    }


def _of_step(step: Step, result: Result) -> RuleResult:
    if step.ok:
        whose = f", on meshwatch's own {result.under_test}" * result.built_in
        return RuleResult(RuleOutcome.KEPT, f"by {result.id}{whose}", result)
    if step.ok is None and step.cause is not Cause.VIOLATION:
        why = step.requirement.partition(": ")[0]  # The rule's own text follows.
        return RuleResult(RuleOutcome.NOT_RUN, f"{result.id}: {why}", result)
    remark = "only a remark, " * (step.ok is None)
    why = f"{remark}in {result.id}: expected {step.expected}, saw {step.seen}"
    return RuleResult(RuleOutcome.BROKEN, why, result)


def _uncited(rule: Rule, latest: dict[str, Result]) -> RuleResult:
    if rule.status is not Coverage.CHECKED:
        return RuleResult(RuleOutcome.NOT_RUN, rule.unobservable or "no check asserts it yet")
    own = [latest[id] for id in rule.checks if id in latest]
    if not own:
        return RuleResult(RuleOutcome.NOT_RUN, f"there is no result of {' or '.join(rule.checks)}")
    result = max(own, key=lambda it: it.status.severity)
    if result.status is Status.SKIP:
        return RuleResult(RuleOutcome.NOT_RUN, f"{result.id} was skipped: {result.detail}", result)
    if result.status.is_red:
        why = f"{result.id} ended before it: {result.detail}"
        return RuleResult(RuleOutcome.NOT_REACHED, why, result)
    return RuleResult(RuleOutcome.NOT_REACHED, f"{result.id} passed without asserting it", result)
