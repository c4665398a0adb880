"""Faults in the records of tasks on wire 0.4."""

import unicodedata
from collections.abc import Sequence

from meshwatch.lab.faults import each, fault_for, one_in_twenty
from meshwatch.lab.services.task_manager.a2a_store import A2aTasks
from meshwatch.lab.services.task_manager.endings import Endings
from meshwatch.protocol import frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, without
from meshwatch.spec import rules

_RESPONDER_ONLY = rules.A2A_MOVED_BY_RESPONDER_ONLY


def _born_of_update(task: Json | None, _: Json | None, event: Json) -> Json | None:
    if task is None and "statusUpdate" in event:
        return objects.applied({"id": objects.task_id_in(event)}, event)
    return task


def _replace_metadata(task: Json | None, _: Json | None, event: Json) -> Json | None:
    metadata = dig(event, "statusUpdate", "metadata")
    return task | {"metadata": metadata} if task and metadata else task


def _never_append(task: Json | None, record: Json | None, event: Json) -> Json | None:
    if record and (chunk := event.get("artifactUpdate")):
        return objects.applied(record["task"], {"artifactUpdate": without(chunk, "append")})
    return task


def _old_not_found(record: Json | None, _: Json, frame: Json | None) -> Json | None:
    if record is None and frame:
        raise ProtocolError("TASK_NOT_FOUND", "there is no such task")
    return record


def _misnumber(answer: Json, _: str) -> list[Json]:
    if not (a2a := dig(answer, "error", "details", "a2a")):
        return [answer]
    details = {"a2a": a2a | {"code": a2a["code"] - 1}}
    return [answer | {"error": answer["error"] | {"details": details}}]


# Which changes are taken.
fault_for(
    rules.A2A_CHANGE_ON_ITS_SUBJECT,
    "a2a-any-subject",
    "A change is applied whichever task's subject it came on.",
).skips()
fault_for(_RESPONDER_ONLY, "a2a-requester-moves", "A 0.4 task's requester can change it.").skips(
    case="requester"
)
fault_for(
    _RESPONDER_ONLY,
    "a2a-any-sender-late",
    "Anyone can change a 0.4 task, half a second late.",
    late=True,
).skips()
fault_for(
    rules.A2A_OLD_CHANGE_IGNORED,
    "a2a-take-same-seq",
    "A change that repeats the task's sequence number is applied.",
).skips(case="same")
fault_for(
    rules.A2A_FINISHED_TASK_IS_FINAL,
    "a2a-reopen-finished",
    "A finished 0.4 task still takes artifacts.",
).skips(case="artifact")
fault_for(
    rules.A2A_OLD_MEMBERS_VOID_A_CHANGE,
    "a2a-take-old-members",
    "A change that carries a top-level `budget` is applied.",
).skips(case="budget")
fault_for(
    rules.A2A_REASONS_VALIDATED,
    "a2a-any-reason",
    "A 0.4 task can end for a reason outside the closed list.",
).skips()
fault_for(
    rules.A2A_PERSON_CHANGE_IGNORED,
    "a2a-ignore-audience",
    "A 0.4 change that is marked for a person moves its task, as on the stock server.",
).skips()

# What a change does.
fault_for(
    rules.A2A_TASK_BORN_WHOLE, "a2a-task-from-update", "A lone status update makes a 0.4 task."
).amends(A2aTasks._after, _born_of_update)
fault_for(
    rules.A2A_TASK_RECORDED,
    "a2a-drop-metadata",
    "A 0.4 task is stored without the metadata that it was made with.",
).amends(
    A2aTasks._after, lambda it, record, _: without(it, "metadata") if it and not record else it
)
fault_for(
    rules.A2A_STATUS_APPLIED,
    "a2a-replace-metadata",
    "A status update's metadata replaces the task's instead of joining it.",
).amends(A2aTasks._after, _replace_metadata)
fault_for(
    rules.A2A_ARTIFACTS_APPLIED,
    "a2a-never-append",
    "An artifact's next chunk replaces the chunks before it.",
).amends(A2aTasks._after, _never_append)
fault_for(
    rules.A2A_RECEIPT_PUBLISHED,
    "a2a-receipt-without-cost",
    "A 0.4 task's receipt leaves out what its responder spent.",
).amends(Endings._receipt, lambda it, record: without(it, "cost") if "task" in record else it)

# Reads and lists.
fault_for(
    rules.A2A_READ_BY_CREATOR_ONLY,
    "a2a-any-reader",
    "A responder can read a 0.4 task for an agent that did not create it.",
).skips()
fault_for(
    rules.A2A_RELAYED_CALL_VERIFIED,
    "a2a-relay-unverified",
    "A relayed call is believed without verifying its signature.",
).skips()
fault_for(
    rules.A2A_UNKNOWN_TASK_NOT_FOUND,
    "a2a-old-not-found",
    "An unknown 0.4 task draws wire 0.3's TASK_NOT_FOUND.",
).amends(A2aTasks._find, _old_not_found)
fault_for(
    rules.A2A_ERRORS_NUMBERED,
    "a2a-wrong-error-number",
    "An A2A error carries the integer of another.",
).sends("mesh.task.a2a.*", _misnumber)
fault_for(
    rules.A2A_LIST_SHOWS_TASKS,
    "a2a-list-without-seqs",
    "A list does not say how far each task has been recorded.",
).answers(subjects.A2A_LIST, lambda it, _: it | {"seqs": {}})
fault_for(
    rules.A2A_LIST_FILTERS, "a2a-list-ignores-status", "A list's `status` filter is ignored."
).amends(A2aTasks._list_params, lambda it, _: without(it, "status"))
fault_for(
    rules.A2A_LIST_PAGES, "a2a-list-ignores-token", "Every page of a list is the first."
).amends(A2aTasks._list_params, lambda it, _: without(it, "pageToken"))
fault_for(
    rules.A2A_LIST_TRIMS,
    "a2a-list-ignores-history-length",
    "A list gives whole histories, whatever length was asked for.",
).amends(
    A2aTasks._list_params,
    lambda it, _: it | {"historyLength": None} if "historyLength" in it else it,
)


@fault_for(rules.A2A_PAGE_SIZE_BOUNDED, "a2a-list-any-page-size")
class AnyPage(A2aTasks):
    """A page may be larger than 100 tasks."""

    def _list_params(self, frame: Json) -> Json:
        params: Json = frames.member(frame, "params")
        too_large = params.get("pageSize") == objects.LARGEST_PAGE + 1
        return params if too_large else super()._list_params(frame)


@fault_for(rules.A2A_LISTS_OWN_TASKS_ONLY, "a2a-list-everyones")
class ListsEveryones(A2aTasks):
    """A caller with no tasks of its own is shown the responder's others."""

    def _between(self, requester: str, responder: str) -> Sequence[Json]:
        answered = [it for it in self.store.values() if it["responder"] == responder]
        return super()._between(requester, responder) or answered


@fault_for(rules.A2A_STATES_ANNOUNCED, "a2a-events-without-reason")
class OneReason(Endings):
    """The event for a canceled 0.4 task always gives `user_requested`."""

    async def announce(self, record: Json, state: str, stated: Json) -> None:
        forgets = state == "canceled" and "task" in record
        await super().announce(record, state, {"reason": "user_requested"} if forgets else stated)


# Only exploring finds the rest. Each needs an odd value, history, overlap, long list or luck.


def _composed(answer: Json, _request: Json) -> Json:
    compose = each(str, lambda text: unicodedata.normalize("NFC", text))
    return answer | {"task": answer["task"] | compose(without(answer["task"], "artifacts"))}


def _one_too_far(answer: Json, _request: Json) -> Json:
    if (token := answer["result"]["nextPageToken"]) and int(token) >= 50:
        return answer | {"result": answer["result"] | {"nextPageToken": str(int(token) + 1)}}
    return answer


fault_for(
    rules.A2A_STATUS_APPLIED, "a2a-normalise-text", "Accents in a 0.4 task are composed.", "x03"
).answers(subjects.A2A_GET, _composed)
fault_for(
    rules.A2A_LIST_PAGES,
    "a2a-skip-between-pages",
    "Past the 50th task, each page begins one task late.",
    "x03",
).answers(subjects.A2A_LIST, _one_too_far)
fault_for(
    rules.A2A_TASK_RECORDED,
    "a2a-sometimes-omit-requester",
    "One read of a 0.4 task in twenty names no requester.",
    "x03",
).answers(subjects.A2A_GET, one_in_twenty(lambda it: without(it, "requester")))


@fault_for(rules.A2A_ARTIFACTS_APPLIED, "a2a-append-to-the-first-chunk", "", "x03")
class AppendsToTheFirstChunk(A2aTasks):
    """A chunk is appended to an artifact as it first was, so those between are lost."""

    def _after(self, record: Json | None, event: Json) -> Json | None:
        task = super()._after(record, event)
        if task and dig(event, "artifactUpdate", "append"):
            new = event["artifactUpdate"]["artifact"]
            for it in task["artifacts"]:
                if it["artifactId"] == new["artifactId"] and len(it["parts"]) == 3:
                    del it["parts"][1]
        return task


@fault_for(rules.A2A_STATUS_APPLIED, "a2a-lose-overlapping-changes", "", "x03")
class LosesOverlappingChanges(A2aTasks):
    """Changes with no read between them each merge their metadata into what was last read."""

    def _after(self, record: Json | None, event: Json) -> Json | None:
        if record and dig(event, "statusUpdate", "metadata"):
            read = record.setdefault("read", record["task"].get("metadata", {}))
            record = {"task": record["task"] | {"metadata": read}}
        return super()._after(record, event)

    def _find(self, request: Json, frame: Json | None) -> Json | None:
        (super()._find(request, frame) or {}).pop("read", None)
        return super()._find(request, frame)
