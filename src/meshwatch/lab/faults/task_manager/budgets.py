"""Faults in how a task's budget is kept and revised."""

from meshwatch.lab.faults import each, fault_for
from meshwatch.lab.services.task_manager.budgets import Budgets, is_past
from meshwatch.lab.services.task_manager.records import PlainTasks
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules


def _has_no_limit(update: Json) -> bool:
    return bool(update["budget"] == {"revision": dig(update, "budget", "revision")})


fault_for(
    rules.BUDGET_REVISED_BY_PARTIES_ONLY,
    "tasks-any-reviser",
    "A stranger can revise a task's budget.",
).skips()
fault_for(
    rules.BUDGET_REVISION_GOES_UP,
    "tasks-take-same-revision",
    "A revision replaces the budget that has the same number.",
).skips(case="same")
fault_for(
    rules.FINISHED_BUDGET_IS_FINAL,
    "tasks-revise-finished",
    "A finished task's budget can be revised.",
).skips()
fault_for(
    rules.BUDGET_NEVER_RETROACTIVE,
    "tasks-revise-below-spend",
    "A ceiling can be revised to less than was spent.",
).skips()
fault_for(
    rules.MALFORMED_BUDGET_REFUSED,
    "tasks-take-malformed-budget",
    "A budget needs neither a deadline nor a ceiling.",
).amends(Budgets.is_malformed, lambda it, update: it and not _has_no_limit(update))
fault_for(
    rules.REFUSED_REVISION_REPORTED,
    "tasks-misreport-revision",
    "A refused revision is reported with another error code.",
).answers(
    subjects.event("task", "budget_rejected"), lambda it, _: it | {"code": "INVALID_ENVELOPE"}
)


@fault_for(rules.TASK_INHERITS_BUDGET, "tasks-forget-budget")
class Forgets(Budgets):
    """A task does not keep the budget that it was made with."""

    def inherit(self, record: Json, update: Json) -> None:
        if is_past(update.get("budget")):  # Or the rules about deadlines would break too.
            super().inherit(record, update)


@fault_for(rules.BUDGET_REVISION_RECORDED, "tasks-merge-budgets")
class Merges(Budgets):
    """A revision is merged into the budget instead of replacing it."""

    async def revise(self, record: Json, update: Json) -> bool:
        merged = record.get("budget", {}) | update["budget"]
        return await super().revise(record, update | {"budget": merged})


@fault_for(rules.BUDGET_REVISED_ON_ITS_OWN, "tasks-budget-rides-along")
class RidesAlong(Budgets):
    """A budget on a change of state replaces the task's, unchecked."""

    def account(self, record: Json, update: Json) -> None:
        if "budget" in update and len(record["history"]) > 1:
            record["budget"] = update["budget"]
        super().account(record, update)


@fault_for(rules.LATE_COMPLETION_RECORDED, "tasks-never-late")
class NeverLate(Budgets):
    """A completion after the deadline is not marked late."""

    def account(self, record: Json, update: Json) -> None:
        super().account(record, update)
        for mark in "completed_late", "meta":
            record.pop(mark, None)


@fault_for(rules.OVERDUE_TASK_MARKED, "tasks-fail-overdue")
class FailsOverdue(Budgets):
    """A task that is past its deadline is recorded as failed."""

    async def _mark_overdue(self, record: Json) -> None:
        await super()._mark_overdue(record)
        if record.get("overdue"):
            record["state"] = "failed"


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


_READ, _NARROWED = subjects.task_get("*"), each(int, lambda it: it % 2**32)
fault_for(
    rules.BUDGET_REVISION_RECORDED, "tasks-narrow-budgets", "A budget keeps 32 bits.", "x02"
).answers(_READ, lambda it, _: it | {"budget": _NARROWED(it.get("budget"))})


@fault_for(rules.BUDGET_NEVER_RETROACTIVE, "tasks-forget-spend", "", "x02")
class ForgetsSpend(Budgets):
    """An update that reports no cost wipes out the spend that was reported before."""

    def account(self, record: Json, update: Json) -> None:
        if record["state"] == "working":
            record.pop("reported_spend", None)
        super().account(record, update)


@fault_for(rules.BUDGET_REVISION_RECORDED, "tasks-lose-overlapping-revisions", "", "x02")
class LosesOverlappingRevisions(PlainTasks):
    """A revision that comes right behind a pause, before any read, is overwritten by the pause."""

    async def apply(self, id: str, update: Json) -> None:
        record = self.store.get(id, {})
        written_back = record.pop("unwritten", {})
        await super().apply(id, update)
        record |= written_back
        if dig(update, "payload", "status") == "input_required" and "budget" in record:
            record["unwritten"] = {"budget": record["budget"]}

    async def read(self, id: str, reader: str) -> Json:
        self.store.get(id, {}).pop("unwritten", None)
        return await super().read(id, reader)
