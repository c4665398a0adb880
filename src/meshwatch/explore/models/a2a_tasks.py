"""Tasks on wire 0.4, and lists of them (a2a 5, 10).

    put(task, seq, to, status, ...)    a whole task
    status(task, seq, status, metadata), artifact(task, seq, artifact, append)
    get(task, via), list(via, params)    relayed by `via`, or else by the responder
    shelve()    gives the role SHELF more tasks than the largest page holds

A list's answer is all of its pages.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from meshwatch.explore.model import Disagreement, difference, picked
from meshwatch.explore.steps import Answer, Call, key
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json, count_in, dig, without
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

SHELF = "browser"
FINISHED = tuple(f"TASK_STATE_{it}" for it in ("COMPLETED", "FAILED", "REJECTED", "CANCELED"))
_PARTS = ("contextId", "status", "history", "artifacts", "metadata")
_USUAL_PAGE = 50


@cache
def shelf() -> list[Json]:
    """The finished tasks for a list of several pages. Many share a time, and neither their times
    nor their states follow their order."""
    return [
        {
            "id": f"task {it}",
            "contextId": "mw-rare" if it % 34 == 0 else "mw",
            "status": {
                "state": FINISHED[1 + (it % 3 > 0)],
                "timestamp": instant(1_750_000_000 + it * 7 % 26),
            },
        }
        for it in range(104)
    ]


@dataclass(frozen=True)
class _Record:
    task: Json
    seq: int
    requester: str
    responder: str
    refused: dict[int, Rule] = field(default_factory=dict)
    """By its number, each change that must have been dropped, with the rule that says so."""

    def is_for(self, call: Call) -> bool:
        return (self.requester, self.responder) == (call.by, call.args.get("via", "responder"))


@dataclass(frozen=True)
class A2aTasks:
    records: dict[str, _Record] = field(default_factory=dict)
    shelved: bool = False

    def view(self, call: Call) -> str | None:
        return {"get": f"get {call.args.get('task')}", "list": f"list {call.by}"}.get(call.op)

    def judge(self, call: Call, answer: Answer) -> Disagreement | None:
        if call.op == "list":
            return next(filter(None, self._listing(call, answer)), None)
        if call.op != "get":
            return None
        record, seen = self.records.get(call.args["task"]), answer.error or "a task"
        if record is None or not record.is_for(call):
            let_in = record and not answer.error
            rule = rules.A2A_READ_BY_CREATOR_ONLY if let_in else rules.A2A_UNKNOWN_TASK_NOT_FOUND
            return difference(rule, "TaskNotFoundError", seen, "the answer")
        if answer.error:
            return Disagreement(rules.A2A_TASK_RECORDED, "the answer", "a task", seen)
        wanted = {"seq": record.seq, "requester": key(record.requester)}
        stated = picked(answer.value, *wanted)
        broken = next((it for n, it in record.refused.items() if n == stated.get("seq")), None)
        wrong = difference(rules.A2A_TASK_RECORDED, wanted, stated, "")
        wrong = wrong or _unlike(record.task, dig(answer.value, "task"))
        return replace(wrong, rule=broken) if wrong and broken else wrong

    def after(self, call: Call, answer: Answer) -> Self:
        if self.view(call):
            return self
        if call.op == "shelve":
            return replace(self, shelved=True)
        record, seq = self.records.get(id := call.args["task"]), call.args["seq"]
        if record is None and call.op != "put":
            return self
        if record is None:
            record = _Record(_changed({}, call), seq, call.args.get("to", "requester"), call.by)
        elif rule := _forbidding(record, call):
            # One with the record's own number could not be told from a mere wrong answer.
            record = replace(
                record, refused=record.refused | ({} if seq == record.seq else {seq: rule})
            )
        else:
            record = replace(record, task=_changed(record.task, call), seq=seq, refused={})
        return replace(self, records=self.records | {id: record})

    def _listing(self, call: Call, answer: Answer) -> Iterator[Disagreement | None]:
        shows, params, pages = rules.A2A_LIST_SHOWS_TASKS, call.args, answer.value
        if answer.error:
            yield Disagreement(shows, "the answer", "a list", answer.error)
        own = {id: (it.task, it.seq) for id, it in self.records.items() if it.is_for(call)}
        own = {it["id"]: (it, 0) for it in shelf()} if call.by == SHELF else own
        wanted = {id: it for id, (it, _) in own.items() if _matches(it, params)}
        listed = [it for page in pages for it in page["tasks"]]
        ids = [str(dig(it, "id")) for it in listed]
        total = count_in(pages[0]["totalSize"]) or 0
        if call.by == SHELF and not self.shelved and total < len(wanted):
            return  # It is still being filled.
        if strays := [id for id in ids if id not in wanted]:
            foreign = any(id in self.records and id not in own for id in strays)
            rule = rules.A2A_LISTS_OWN_TASKS_ONLY if foreign else rules.A2A_LIST_FILTERS
            yield Disagreement(rule, "tasks that do not belong", [], strays)
        for page in pages:
            yield difference(shows, len(wanted), page["totalSize"], "totalSize")
        paging = rules.A2A_LIST_PAGES
        yield difference(paging, [], [id for id in wanted if id not in ids], "tasks on no page")
        yield difference(paging, [], [id for id in wanted if ids.count(id) > 1], "repeated tasks")
        # A page may be short, but not long.
        size, longest = params.get("pageSize", _USUAL_PAGE), max(len(it["tasks"]) for it in pages)
        if longest > size:
            yield Disagreement(paging, "a page's length", size, longest)
        times = [wanted[id]["status"]["timestamp"] for id in ids]
        yield difference(shows, sorted(times, reverse=True), times, "the order of status times")
        seqs = [it for page in pages for it in page["seqs"]]
        for id, task, seq in zip(ids, listed, seqs, strict=True):
            wrong = _unlike(_trimmed(wanted[id], params), task)
            yield wrong and replace(wrong, rule=rules.A2A_LIST_TRIMS)
            yield difference(shows, own[id][1], seq, "seqs")


def _forbidding(record: _Record, call: Call) -> Rule | None:
    if call.by != record.responder:
        return rules.A2A_MOVED_BY_RESPONDER_ONLY
    if call.args["seq"] <= record.seq:
        return rules.A2A_OLD_CHANGE_IGNORED
    return rules.A2A_FINISHED_TASK_IS_FINAL if record.task["status"]["state"] in FINISHED else None


def _changed(task: Json, call: Call) -> Json:
    given = call.args
    if call.op == "put":
        return {"id": given["task"]} | picked(given, *_PARTS)
    if call.op == "status":
        said = [given["status"]["message"]] if "message" in given["status"] else []
        metadata = task.get("metadata", {}) | given.get("metadata", {})
        history = task.get("history", []) + said
        return task | {"status": given["status"], "history": history, "metadata": metadata}
    new, held = given["artifact"], list(task.get("artifacts", ()))
    ids = [it["artifactId"] for it in held]
    if new["artifactId"] not in ids:
        return task | {"artifacts": [*held, new]}
    old = held[place := ids.index(new["artifactId"])]
    held[place] = old | {"parts": old["parts"] + new["parts"]} if given.get("append") else new
    return task | {"artifacts": held}


def _unlike(task: Json, seen: Any) -> Disagreement | None:
    """An empty list or object is as good as none, and a server may add members of its own."""
    for name in ("id", *_PARTS):
        rule = rules.A2A_ARTIFACTS_APPLIED if name == "artifacts" else rules.A2A_STATUS_APPLIED
        if wrong := difference(rule, task.get(name) or None, dig(seen, name) or None, name):
            return wrong
    return None


def _matches(task: Json, params: Json) -> bool:
    state, after = task["status"]["state"], parse_instant(params.get("statusTimestampAfter"))
    return (
        params.get("contextId") in (None, task.get("contextId"))
        and params.get("status") in (None, "TASK_STATE_UNSPECIFIED", state)
        and (after is None or (parse_instant(task["status"]["timestamp"]) or 0) > after)
    )


def _trimmed(task: Json, params: Json) -> Json:
    most = params.get("historyLength", 0)
    kept = task if params.get("includeArtifacts") else without(task, "artifacts")
    return kept | {"history": task.get("history", [])[-most:] if most else []}
