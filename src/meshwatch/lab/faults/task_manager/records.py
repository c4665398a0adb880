"""Faults in the records of tasks on wires 0.2 and 0.3."""

from meshwatch.lab.faults import fault, fault_for, one_in_twenty, silence, state
from meshwatch.lab.services.task_manager.records import PlainTasks
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.protocol.signing import unsigned
from meshwatch.spec import rules

_READ, _REFUSAL = subjects.task_get("*"), subjects.event("task", "invalid_transition")
_PARTIES_ONLY, _FOR_PERSON = rules.TASK_MOVED_BY_PARTIES_ONLY, rules.PERSON_UPDATE_MOVES_NOTHING


def _hide_from_responder(record: Json, request: Json) -> Json:
    if request["from"] == record.get("responder"):
        raise ProtocolError("UNAUTHORIZED", "only its two parties may read a task")
    return record


def _reword_not_found(answer: Json, subject: str) -> list[Json]:
    if envelope.error_code(answer) != "TASK_NOT_FOUND":
        return [answer]
    details = {"id": subject.split(".")[3]}
    refusal = ProtocolError("TASK_NOT_FOUND", "nothing is known of it", details=details)
    return [answer | {"error": refusal.error}]


# Reads.
fault_for(
    rules.TASK_READ_BY_PARTIES_ONLY, "tasks-any-reader", "A stranger can read a task."
).skips()
fault_for(
    rules.TASK_READ_BY_BOTH_PARTIES,
    "tasks-hide-from-responder",
    "A task's responder cannot read it.",
).answers(_READ, _hide_from_responder)
fault_for(
    rules.TASK_NAMES_ITS_PARTIES,
    "tasks-swap-parties",
    "A record names its requester as responder, and the reverse.",
).answers(
    _READ, lambda it, _: it | {"requester": it.get("responder"), "responder": it.get("requester")}
)
fault_for(
    rules.TASK_HISTORY_KEPT,
    "tasks-strip-history",
    "A task's history holds its updates without their signatures.",
).answers(_READ, lambda it, _: it | {"history": [*map(unsigned, it.get("history", ()))]})
fault(
    "drift-tasks-error-reworded",
    "The error for an unknown task has another message, and names the task.",
    drifts=["c02"],
).sends(_READ, _reword_not_found)

# Updates.
fault_for(
    rules.ACCEPT_MAKES_NO_TASK,
    "tasks-record-accepts",
    "An accept signal on the update subject makes a task.",
).skips()
fault_for(
    rules.TASK_NEEDS_A_REQUESTER,
    "tasks-without-requester",
    "An update that is addressed to nobody makes a task.",
).skips()
fault_for(_PARTIES_ONLY, "tasks-any-sender", "A stranger's update moves a task.").skips()
fault_for(
    _PARTIES_ONLY,
    "tasks-any-sender-late",
    "A stranger's update moves a task, half a second late.",
    late=True,
).skips()
fault_for(
    rules.FINISHED_TASK_IS_FINAL, "tasks-reopen-finished", "A finished task can change again."
).skips()
fault_for(
    rules.UNLISTED_TRANSITION_REFUSED,
    "tasks-skip-states",
    "A task that waits for input can complete without working again.",
).skips(case="input_required to completed")
fault(
    "tasks-refuse-silently",
    "An invalid transition is refused without an event.",
    ["c02"],
    rules=[rules.INVALID_TRANSITION_REPORTED],
).answers(_REFUSAL, silence)
fault_for(
    rules.INVALID_TRANSITION_REPORTED,
    "tasks-report-twice",
    "Each invalid transition is reported twice.",
).sends(_REFUSAL, lambda it, _: [it, it | {"id": envelope.new_id()}])

# Updates that are marked with their audience.
fault_for(
    _FOR_PERSON, "tasks-ignore-audience", "An update that is marked for a person moves a task."
).skips()
fault_for(
    _FOR_PERSON,
    "tasks-ignore-audience-late",
    "An update that is marked for a person moves a task, half a second late.",
    late=True,
).skips()
fault_for(
    rules.PERSON_UPDATE_CREATES_NOTHING,
    "tasks-create-for-person",
    "A first update that is marked for a person makes a task.",
).skips()
fault_for(
    rules.AGENT_UPDATE_APPLIES,
    "tasks-refuse-agent-audience",
    "An update that is marked for the agent is refused too.",
).amends(PlainTasks._is_for_agent, lambda it, update: it and not dig(update, "meta", "audience"))
fault_for(
    rules.PERSON_UPDATE_REPORTED,
    "tasks-misreport-audience",
    "The report of an update for a person names no state that it came from.",
).answers(_REFUSAL, lambda it, _: it | {"from_state": None} if "reason" in it else it)


@fault_for(rules.UNKNOWN_TASK_NOT_FOUND, "tasks-invent-record")
class Invents(PlainTasks):
    """A task that nobody made reads as submitted."""

    async def read(self, id: str, reader: str) -> Json:
        invented = {"id": id, "state": "submitted"}
        return await super().read(id, reader) if id in self.store else invented


@fault_for(rules.TASK_RECORD_DESCRIBES_IT, "tasks-lose-context")
class LosesContext(PlainTasks):
    """A record lacks its task's context."""

    def _create(self, id: str, update: Json) -> Json:
        return super()._create(id, without(update, "context_id"))


@fault_for(rules.EITHER_PARTY_CANCELS, "tasks-refuse-requester")
class RefusesRequester(PlainTasks):
    """A requester's cancel is refused as an invalid transition."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        if update["from"] == record["responder"]:
            await super()._move(record, state, update)
        else:
            await self._report(record, update)


@fault("tasks-hide-pauses", breaks=["c02"], rules=[rules.TASK_RECORD_FOLLOWS])
class HidesPauses(PlainTasks):
    """A task that waits for input is recorded as working."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        await super()._move(record, "working" if state == "input_required" else state, update)


@fault_for(rules.EXHAUSTED_IS_NOT_FAILED, "tasks-exhausted-as-failed")
class ExhaustedFails(PlainTasks):
    """An exhausted task is recorded as failed."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        await super()._move(record, state, update)
        if state == "exhausted":
            record["state"] = "failed"


@fault_for(rules.TASK_KEEPS_ITS_PARTIES, "tasks-follow-the-address")
class Readdresses(PlainTasks):
    """A responder's later update makes its addressee the requester."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        if update["from"] == record["responder"]:
            record["requester"] = update.get("to", "")
        await super()._move(record, state, update)


@fault_for(rules.TASK_ARTIFACTS_KEPT, "tasks-replace-artifacts")
class ReplacesArtifacts(PlainTasks):
    """An update's artifacts replace those that the task had."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        if isinstance(update.get("artifacts"), list):
            record["artifacts"] = []
        await super()._move(record, state, update)


@fault_for(rules.TASK_HISTORY_BOUNDED, "tasks-history-stops-at-cap")
class KeepsOldest(PlainTasks):
    """A full history drops the newest update instead of the oldest."""

    def _note(self, record: Json, update: Json) -> None:
        oldest = [*record["history"], update][: self.history_cap]
        super()._note(record, update)
        record["history"] = oldest


@fault_for(rules.ANSWERS_NEVER_GO_BACK, "tasks-blink", "", "c02")
class TasksBlink(PlainTasks):
    """The first read of a task that has just completed finds nothing."""

    async def read(self, id: str, reader: str) -> Json:
        record = self.store.get(id, {})
        if record.get("state") == "completed" and id not in self._denied:
            self._denied.add(id)
            raise ProtocolError("TASK_NOT_FOUND", "there is no such task")
        return await super().read(id, reader)

    _denied = state(set[str])


@fault_for(rules.ANSWERS_NEVER_GO_BACK, "tasks-undo-revisions", "", "r07c")
class UndoesRevisions(PlainTasks):
    """A change of state puts back the budget that the task was made with."""

    async def _move(self, record: Json, state: str, update: Json) -> None:
        if first := next((it["budget"] for it in record["history"] if "budget" in it), None):
            record["budget"] = first
        await super()._move(record, state, update)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


fault_for(
    rules.TASK_ARTIFACTS_KEPT,
    "tasks-cap-artifacts",
    "A record shows only its last 100 artifacts.",
    "x02",
).answers(_READ, lambda it, _: it | {"artifacts": it["artifacts"][-100:]})
fault_for(
    rules.TASK_RECORD_DESCRIBES_IT,
    "tasks-sometimes-misdate",
    "One read in twenty has no time of making.",
    "x02",
).answers(_READ, one_in_twenty(lambda it: without(it, "created_at")))
