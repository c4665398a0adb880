"""Reasons to hold or to roll back that are no check's result."""

from collections.abc import Iterator

from meshwatch.model.facts import Concern, Fact, StoredFact, is_a
from meshwatch.verdict.decision import Decision, Verdict

_UNSHARED_ADVICE = (
    "A meshwatch saw this while it could not use the history, and only it has the evidence. "
    "Look there, start it again, and drop a marker."
)


def unshared(verdict: Verdict, *, marked_since: bool) -> Concern:
    """A verdict that one process reached while the history was unusable, as a fact for the others.
    A marker stored meanwhile may or may not have accepted its reds, so then it only holds."""
    rolls_back = verdict.decision is Decision.ROLL_BACK and not marked_since
    return Concern(
        "unshared", verdict.reason, _UNSHARED_ADVICE, verdict.checks, rolls_back, final=True
    )


class Concerns:
    def __init__(self) -> None:
        self.standing: dict[tuple[bool, str], StoredFact[Concern]] = {}

    def apply(self, entry: StoredFact[Fact]) -> None:
        if entry.is_operator_marker:
            self.standing = {key: it for key, it in self.standing.items() if it.fact.own}
        elif is_a(entry, Concern):
            earlier = self.standing.get(key := (entry.fact.own, entry.fact.topic))
            if not (earlier and earlier.fact.rolls_back):
                self.standing[key] = entry

    def objections(self, *, own: bool) -> Iterator[Verdict]:
        for entry in self.standing.values():
            it = entry.fact
            if it.reason and it.own is own:
                decision = Decision.ROLL_BACK if it.rolls_back else Decision.HOLD
                yield Verdict(decision, it.reason, it.checks, final=it.final, advice=it.advice)
