"""What each message says about the things that the mesh stores for us, fact by fact.

Only details that our own writes decide are read. What time or the server decides, such as presence,
a lease or an overdue mark, may lawfully come and go.
"""

import base64
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from meshwatch.protocol import envelope, frames
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.documents import digest
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig, encode, list_in, without

_OF_A_MANIFEST = ("name", "description", "version", "capabilities", "meta", "interaction")
_SET_ONCE = ("context_id", "cancel_reason", "failure_reason", "attribution", "completed_late")
_FILTERS_THAT_TIME_CHANGES = {"availability", "limit", "cursor"}
_SOON_SECONDS = 600


@dataclass(frozen=True)
class Write:
    thing: str
    details: Json
    whole: bool = False
    """The details that it leaves out end with it. So a removal is a whole write of nothing."""
    reopens: bool = False
    """It may bring back what was rightly denied."""


@dataclass(frozen=True)
class Sighting:
    thing: str
    details: Json
    """Empty if the thing was denied."""
    question: object = None
    """All else that the answer depends on. Only answers to the same question are compared."""


def writes(subject: str, message: Json, written: Container[str]) -> Iterator[Write]:
    """What a message of ours could bring about, whether or not the mesh should take it."""
    body, sender = message.get("payload"), message.get("from")
    match subject.split(".")[1:]:
        case ["registry", "register", *_]:
            agent = f"agent {dig(body, 'id')}"
            lapses = parse_instant(dig(body, "node", "attestation", "expires_at"))
            if agent not in written:  # A lagging read may yet show the key's last run end.
                yield Write(agent, {}, whole=True)
            yield Write(agent, {"listing": None})  # It may no longer match, or be public.
            yield Write(agent, _manifest(body) | {"listing": dig(body, "name")}, whole=True)
            if lapses and lapses < time.time() + _SOON_SECONDS:
                yield Write(agent, {}, whole=True)
        case ["registry", "deregister"]:
            for key in {str(sender), str(dig(body, "agent_id"))}:
                yield Write(f"agent {key}", {}, whole=True)
                yield Write(f"descriptor of {key}", {}, whole=True)
        case ["registry", "descriptor", "put"]:
            with suppress(TypeError, ValueError):
                stored = digest(base64.b64decode(dig(body, "descriptor")))
                yield Write(f"descriptor of {sender}", {"digest": stored})
        case ["feed", owner, topic]:
            yield Write(f"feed {topic} of {owner}", {"value": message.get("id")})
        case ["task", id, "update"] if V0_4.wrote(message):
            yield _change(f"0.4 task {id}", message)
        case ["task", id, "update"]:
            told = {"state": dig(body, "status"), "budget": message.get("budget")}
            told |= {"reported_spend": _money(dig(body, "cost")), "last update": message.get("id")}
            yield Write(f"task {id}", {name: it for name, it in told.items() if it is not None})
        case ["artifacts", verb] if dig(body, "ref"):
            yield Write(f"file {dig(body, 'ref')}", {}, whole=verb == "remove")
        case ["rooms" | "board", verb]:
            room = f"room {dig(body, 'descriptor', 'room_id')}"
            if verb == "withdraw":
                yield Write(room, {f"item {dig(body, 'item_id')}": None})
            elif verb in ("provision", "admit"):
                yield Write(room, {}, reopens=True)
            elif verb in ("reclaim", "expel", "leave"):
                yield Write(room, {}, whole=True)


def sightings(subject: str, request: Json, answer: Json) -> Iterator[Sighting]:
    """What an answer shows or denies. Any other refusal says nothing of what is stored."""
    asked, body, asker = request.get("payload"), answer.get("payload"), str(request.get("from"))
    code = envelope.error_code(answer)
    body = {} if code else body
    match subject.split(".")[1:]:
        case ["registry", "get", key] if code in (None, "AGENT_UNAVAILABLE"):
            if key == asker:
                yield Sighting(f"agent {key}", _manifest(body))
            elif dig(body, "visibility") != "private":  # Or the asker's own owner decides.
                yield Sighting(f"agent {key}", {"listing": dig(body, "name")}, asker)
        case ["registry", "discover"] if not code and isinstance(asked, dict):
            listed = {str(dig(it, "id")): it for it in list_in(dig(body, "agents"))}
            named = [] if _FILTERS_THAT_TIME_CHANGES & asked.keys() else asked.get("agent_ids")
            for key in map(str, list_in(named)):
                if dig(listed, key, "visibility") != "private":
                    details = {"listing": dig(listed, key, "name")}
                    yield Sighting(f"agent {key}", details, (asker, encode(asked)))
        case ["registry", "descriptor", "get", key] if code in (None, "AGENT_UNAVAILABLE"):
            yield Sighting(f"descriptor of {key}", {"digest": dig(body, "digest")}, asker)
        case ["feed", "get"] if not code:
            feed = f"feed {dig(asked, 'topic')} of {dig(asked, 'agent')}"
            yield Sighting(feed, {"value": dig(body, "envelope", "id")})
        case ["task", "get", id] if code in (None, "TASK_NOT_FOUND"):
            yield Sighting(f"task {id}", _record(dig(body, "task") or body), asker)
        case ["task", "a2a", "get"] if code in (None, "TaskNotFoundError"):
            frame = dig(asked, "frame")
            if isinstance(frame, dict) and envelope.verifies(frame):
                details = _task(dig(body, "task")) | {"seq": dig(body, "seq")}
                same = encode(without(frame, "id", "ts", "trace", "sig"))
                yield Sighting(
                    f"0.4 task {frames.member(frame, 'params', 'id')}", details, (asker, same)
                )
        case ["artifacts", "stat"] if code in (None, "NOT_FOUND"):
            yield Sighting(f"file {dig(asked, 'ref')}", {"digest": dig(body, "digest")}, asker)
        case ["rooms", "status" | "notes" | "replay" | "fetch" as verb] | ["board", "list" as verb]:
            if code in (None, "NOT_FOUND"):
                room = f"room {dig(asked, 'descriptor', 'room_id')}"
                details = {} if code else {verb: "an answer"} | _contents(body)
                yield Sighting(room, details, (asker, verb, encode(asked)))


def _manifest(manifest: object) -> Json:
    return {name: dig(manifest, name) or None for name in _OF_A_MANIFEST}


def _money(cost: object) -> Json | None:
    return {name: dig(cost, name) for name in ("amount_micro", "currency")} if cost else None


def _record(record: Any) -> Json:
    details = {name: dig(record, name) for name in ("id", "state", "budget", *_SET_ONCE)}
    details["reported_spend"] = _money(dig(record, "reported_spend"))
    details["last update"] = dig([None, *list_in(dig(record, "history"))][-1], "id")
    details["origin"] = dig(record, "origin", "request_id")
    artifacts = enumerate(list_in(dig(record, "artifacts")), 1)
    return details | {f"artifact {number}": it for number, it in artifacts}


def _task(task: Any) -> Json:
    details = {"id": dig(task, "id"), "state": objects.state_of(task)}
    details |= {f"artifact {dig(it, 'artifactId')}": True for it in list_in(dig(task, "artifacts"))}
    return details | _metadata(task)


def _metadata(holder: object) -> Json:
    given = dig(holder, "metadata")
    return {f"metadata {name}": it for name, it in given.items()} if isinstance(given, dict) else {}


def _change(thing: str, change: Json) -> Write:
    seq, event = {"seq": frames.member(change, "seq")}, frames.member(change, "result")
    if task := dig(event, "task"):
        return Write(thing, _task(task) | seq, whole=True)
    if update := dig(event, "statusUpdate"):
        return Write(thing, {"state": objects.state_of(update)} | _metadata(update) | seq)
    return Write(thing, seq)


def _contents(body: object) -> Json:
    details = {"last_seq": dig(body, "record", "last_seq")}
    for it in list_in(dig(body, "drive", "artifacts")):
        details[f"file {dig(it, 'ref')}"] = dig(it, "digest")
    for it in list_in(dig(body, "notes")):
        details[f"note by {dig(it, 'by')} on {dig(it, 'digest')}"] = True
    for it in list_in(dig(body, "items")):
        details[f"item {dig(it, 'item_id')}"] = "done" if dig(it, "state") == "done" else "listed"
    return details
