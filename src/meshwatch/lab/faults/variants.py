"""Lawful variants: what the specification leaves a server free to do otherwise than the lab does.

They are switched as faults are, and none may turn a check red. Each edits what a service or a
door has made, just before it leaves, so the services need not know of them.
"""

import hashlib
import os
import time
from collections.abc import Callable
from typing import Any

from meshwatch.lab.faults import (
    Declared,
    EnvelopeEdit,
    fault,
    state,
)
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.task_manager.records import PlainTasks
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.instants import instant, parse_instant
from meshwatch.protocol.jsontext import Json, dig, list_in, without
from meshwatch.wire.link import Delivery

_LAG_SECONDS = 0.4
_ORIGINS = ("origin", "canceled_by", "contested_by", "contested_by_asker", "origin_mismatch")
_RECOMMENDED_EVENTS = (
    *("agent_registered", "descriptor_updated", "eval_record_updated"),
    *("task_completed", "task_canceled"),
)
# By subject and the lab's code.
_OTHER_CODES = {
    (subjects.task_get("*"), "UNAUTHORIZED"): "TASK_NOT_FOUND",
    (subjects.REGISTER, "UNAUTHORIZED"): "INVALID_MANIFEST",
    ("mesh.registry.descriptor.>", "AGENT_UNAVAILABLE"): "NOT_FOUND",
    (subjects.artifacts("put"), "INPUT_INVALID"): "INVALID_ENVELOPE",
    (subjects.artifacts("put.begin"), "PAYLOAD_TOO_LARGE"): "INPUT_INVALID",
    (subjects.artifacts("put.commit"), "UNAUTHORIZED"): "NOT_FOUND",
    (subjects.artifacts("remove"), "UNAUTHORIZED"): "NOT_FOUND",
    (subjects.artifacts("link"), "NOT_FOUND"): "INPUT_INVALID",
}


def lawful(name: str, description: str) -> Declared:
    return fault(f"lawful-{name}", f"Lawful: {description}")


def _variant(name: str, description: str) -> Callable[[EnvelopeEdit], Declared]:
    return lambda edit: lawful(name, description).sends(">", edit)


lawful("short-history", "a task's history keeps 2 updates (§16.4).").sets(PlainTasks, history_cap=2)
lawful("long-history", "a task's history keeps 1,000 updates (§16.4).").sets(
    PlainTasks, history_cap=1000
)


def _with_body(message: Json, change: Callable[[Json], Json]) -> Json:
    """Change an answer's payload, or an event's data."""
    payload = message.get("payload")
    if not isinstance(payload, dict):
        return message
    if message["type"] == "emit":
        return message | {"payload": payload | {"data": change(payload["data"])}}
    return message | {"payload": change(payload)}


def _with_error(message: Json, /, **members: object) -> Json:
    return message | {"error": message["error"] | members} if message.get("error") else message


def _with_times(message: Json, spell: Callable[[str], str]) -> Json:
    def change(body: Json) -> Json:
        times = (name for name in body if name.endswith("_at") and parse_instant(body[name]))
        return body | {name: spell(body[name]) for name in times}

    return _with_body(message, change) | {"ts": spell(message["ts"])}


@lawful("slow-registry", "lookups and discovery show a manifest only after 0.4 s (§9.4).")
class Replicated(Registry):
    _replaced = state(dict[str, list[tuple[float, Json | None]]])
    """Each agent's earlier manifests, with the time until which the replica has each."""

    def _replica(self) -> dict[str, Json]:
        now = time.monotonic()
        for id, earlier in list(self._replaced.items()):
            if earlier[-1][0] < now:
                del self._replaced[id]
        behind = {
            id: next(it for end, it in earlier if end >= now)
            for id, earlier in self._replaced.items()
        }
        return {
            id: it for id, it in (self.manifests | behind).items() if it and id in self.manifests
        }

    async def _register(self, request: Json, delivery: Delivery) -> Json:
        old = time.monotonic() + _LAG_SECONDS, self.manifests.get(request["from"])
        self._replaced.setdefault(request["from"], []).append(old)
        return await super()._register(request, delivery)

    async def remove(self, agent: str, event_type: str = "agent_deregistered") -> None:
        self._replaced.pop(agent, None)
        await super().remove(agent, event_type)

    def cached(self) -> list[Json]:
        replica = self._replica()
        return [replica[it["id"]] for it in super().cached() if it["id"] in replica]

    def look_up(self, agent: str, caller: str | None = None) -> Json | None:
        if not caller or agent in self.revoked:
            return super().look_up(agent, caller)
        replica = self._replica()
        found = replica.get(agent, {})
        owners = (self._owner_of(caller), dig(replica, caller, "owner"))
        hidden = found.get("visibility") == "private" and found["owner"] not in owners
        return None if hidden else found or None


@_variant("no-origins", "no task has an origin (§7.1).")
def _no_origins(message: Json, subject: str) -> list[Json]:
    of_a_task = subject.startswith(("mesh.task.get.", "mesh.event.task.", "mesh.event.metering."))
    return [_with_body(message, lambda it: without(it, *_ORIGINS)) if of_a_task else message]


@_variant(
    "only-what-it-must",
    "no receipts, dossiers, meters for refusals, waits in a refusal, or events for what is stored.",
)
def _only_what_it_must(message: Json, subject: str) -> list[Json]:
    def bare(body: Json) -> Json:
        if subject == subjects.event("metering", "usage"):
            return body | {"events": [it for it in body["events"] if not it.get("refused")]}
        return without(body, "dossier")

    if dig(message, "payload", "event_type") in _RECOMMENDED_EVENTS:
        return []
    if error := message.get("error"):
        return [message | {"error": without(error, "retry_after_ms")}]
    return [_with_body(message, bare)]


@_variant("other-refusals", "where several codes will do, a refusal has another.")
def _other_refusals(message: Json, subject: str) -> list[Json]:
    for (pattern, code), other in _OTHER_CODES.items():
        explained = dig(message, "error", "details", "reason")
        if (
            envelope.error_code(message) == code
            and subjects.covers(pattern, subject)
            and not explained
        ):
            return [_with_error(message, code=other)]
    return [message]


@_variant("reworded-errors", "an error's message is only a reference number (§12.1).")
def _reworded_errors(message: Json, _: str) -> list[Json]:
    said = str(dig(message, "error", "message"))
    if "://" in said:  # A linked file's location is the answer itself.
        return [message]
    return [_with_error(message, message=f"fault {hashlib.sha256(said.encode()).hexdigest()[:8]}")]


@_variant("errors-by-the-text", "an error has the status `failed`, and §12.2's `retryable`.")
def _errors_by_the_text(message: Json, _: str) -> list[Json]:
    if envelope.error_code(message) == "AGENT_UNAVAILABLE":
        message = _with_error(message, retryable=True)
    plain_error = message.get("error") and not V0_4.wrote(message)
    return [message | {"payload": {"status": "failed"}} if plain_error else message]


@_variant("reversed-lists", "agents, notes and meter events come in reverse order.")
def _reversed_lists(message: Json, _: str) -> list[Json]:
    def turned(body: Json) -> Json:
        names = (it for it in ("agents", "notes", "events") if isinstance(body.get(it), list))
        return body | {name: body[name][::-1] for name in names}

    return [_with_body(message, turned)]


@_variant("single-meter-events", "each meter event comes on its own, and twice (§13.5).")
def _single_meter_events(message: Json, subject: str) -> list[Json]:
    def holding(event: Json) -> Json:
        return _with_body(message, lambda _: {"events": [event]}) | {"id": envelope.new_id()}

    if subject != subjects.event("metering", "usage"):
        return [message]
    return [holding(it) for it in message["payload"]["data"]["events"] for _ in range(2)]


@_variant("extra-members", "envelopes, payloads, listings and errors have members of its own.")
def _extra_members(message: Json, subject: str) -> list[Json]:
    def grown(body: Json) -> Json:
        if subject == subjects.DISCOVER:
            listed = [it | {"listed_at": instant()} for it in list_in(body.get("agents"))]
            body = body | {"agents": listed}
        return body | {"served_at": instant()}

    own = {"meta": {"region": "lab"}, "served_by": "lab"}
    return [_with_error(_with_body(message, grown), reference="lab") | own]


@_variant("whole-seconds", "times have no fraction of a second (§5.2).")
def _whole_seconds(message: Json, _: str) -> list[Json]:
    return [_with_times(message, lambda it: f"{it[:19]}Z")]


@_variant("times-with-an-offset", "times end in +00:00, and any fraction has six digits (§5.2).")
def _times_with_an_offset(message: Json, _: str) -> list[Json]:
    return [_with_times(message, lambda it: it.replace("Z", f"{'000' * ('.' in it)}+00:00"))]


@_variant("plain-envelopes", "ids are not UUIDs, and no answer has `to` (§5.2).")
def _plain_envelopes(message: Json, _: str) -> list[Json]:
    return [without(message, "to") | {"id": f"msg_{os.urandom(9).hex().upper()}"}]


@_variant("null-members", "optional members are there as null, as in the examples of §6.5.")
def _null_members(message: Json, _: str) -> list[Json]:
    unset = dict.fromkeys(("error",) if V0_4.wrote(message) else ("error", "task_id", "context_id"))
    if error := message.get("error"):
        message = message | {"error": {"retry_after_ms": None} | error}
    return [unset | message]


def _spelling(name: str, description: str, spell: Callable[[Any], Any]) -> None:
    """Another way to write the same JSON, under which a signature still verifies."""

    def spelled(value: Any) -> Any:
        if isinstance(value, dict):
            value = {key: spelled(it) for key, it in value.items()}
        return spell([*map(spelled, value)] if isinstance(value, list) else value)

    variant = lawful(name, description).answers("/*", lambda body, _: spelled(body))
    variant.sends(">", lambda message, _: [spelled(message)], sign=False)


_spelling(
    "doubles",
    "whole numbers are spelled as 998.0 (§5.3).",
    lambda it: float(it) if type(it) is int else it,
)
_spelling(
    "reversed-members",
    "an object's members come in reverse order (§5.3).",
    lambda it: dict(reversed(it.items())) if isinstance(it, dict) else it,
)
