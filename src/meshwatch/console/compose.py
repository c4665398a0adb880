"""From a draft to the bytes that go out: validation, pre-flight, signing and the switches."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from meshwatch.console.draft import AGENT, OWN_KEY, PRESETS, BadDraft, Draft, Field
from meshwatch.model.text import brief
from meshwatch.protocol import (
    envelope,
    frames,
    jsontext,
    keys,
    payloads,
    preflight,
    signing,
    subjects,
)
from meshwatch.protocol.a2a import objects, shapes
from meshwatch.protocol.cancel import Cancel
from meshwatch.protocol.dialect import OFFERING_MEMBERS, V0_4, Dialect, requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import BadJson, Json, dig, without
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.protocol.signing import ROOM_TAG

MAX_SUBJECT_BYTES = 1024  # A broker hangs up on a control line of 4 KiB.
MAX_WAIT_SECONDS = 86_400
_UNANSWERED = ("respond", "emit")


@dataclass(frozen=True)
class Sender:
    key: KeyPair
    node: KeyPair
    dialect: Dialect
    max_payload: int
    manifests: Mapping[str, Json] = field(default_factory=dict)
    """Those seen so far, for the pre-flight."""
    only_a2a: bool = False
    """Whether the mesh takes tasks only on wire 0.4."""


@dataclass(frozen=True)
class Outgoing:
    subject: str
    envelope: Json

    @property
    def data(self) -> bytes:
        return jsontext.encode(self.envelope)

    @property
    def awaits_answer(self) -> bool:
        return self.envelope["type"] not in _UNANSWERED

    @property
    def agent(self) -> str | None:
        return inbox_owner(self.subject)


def compose(draft: Draft, sender: Sender) -> list[Outgoing]:
    """The messages in order. Only the first awaits an answer, and a subscription has none.
    An agent's address must be a key by now. Raises BadDraft."""
    _check_options(draft)
    if draft.preset == "subscribe":
        _subject(draft.address, wildcards=True)
        return []
    with _as_bad_draft(Field.BODY):
        messages = [
            Outgoing(_subject(subject), _signed(unsigned, draft, sender.key))
            for subject, unsigned in _BUILDERS[draft.preset](_Builder(draft, sender))
        ]
        for message in messages:
            if message.agent and message.envelope["type"] == "request":
                known = sender.manifests.get(message.agent)
                preflight.check_request(message.envelope.get("payload"), known)
            preflight.check_size(len(message.data), sender.max_payload)
            envelope.read(message.data)
    return messages


def inbox_owner(subject: str) -> str | None:
    inboxes = (subjects.inbox("*"), subjects.guarded_inbox("*"))
    return subject.split(".")[2] if any(subjects.covers(it, subject) for it in inboxes) else None


Unsigned = list[tuple[str, Json]]


class _Builder:
    """Each preset's subjects and unsigned envelopes."""

    def __init__(self, draft: Draft, sender: Sender) -> None:
        self._draft = draft
        self._sender = sender
        self._me = sender.key.public
        # Only calls between agents can use wire 0.4; services keep the mesh's dialect.
        chosen = draft.wire == V0_4.name or (draft.wire is None and sender.only_a2a)
        self._a2a = draft.preset == "a2a" or (chosen and PRESETS[draft.preset].address == AGENT)
        self._dialect = V0_4 if self._a2a else sender.dialect
        self._address = draft.address.strip()
        if PRESETS[draft.preset].address == AGENT:
            own = self._address.lower() == OWN_KEY
            self._address = self._me if own else _key(self._address, Field.ADDRESS, "the agent")

    def register(self) -> Unsigned:
        given = self._object()
        if not isinstance(given.get("name"), str) or not given["name"].strip():
            raise BadDraft(Field.BODY, "the manifest needs a `name`")
        document = manifest(self._me, self._sender.node, given["name"], self._dialect) | given
        return [(subjects.REGISTER, self._envelope("register", document))]

    def discover(self) -> Unsigned:
        return [(subjects.DISCOVER, self._envelope("discover", self._object()))]

    def request(self) -> Unsigned:
        payload = self._request_payload()
        return self._a2a_message(payload) if self._a2a else self._request_to_agent(payload)

    def stream(self) -> Unsigned:
        payload = self._request_payload()
        payload["config"] = payload.get("config", {}) | {"stream": True}
        if self._a2a:
            return self._a2a_message(payload)
        return self._request_to_agent(payload, task_id=envelope.new_id())

    def respond(self) -> Unsigned:
        payload = self._object()
        if not isinstance(payload.get("status"), str):
            raise BadDraft(Field.BODY, "the payload needs a `status`, such as completed")
        if self._a2a:
            if payload["status"] != "completed":
                raise BadDraft(Field.BODY, "on wire 0.4 a plain answer can only be `completed`")
            payload = V0_4.answer_payload(payload.get("output", {}))
        answer = self._envelope("respond", payload, to=self._address, in_reply_to=self._reference())
        return [(subjects.inbox(self._address), answer)]

    def emit(self) -> Unsigned:
        domain, _, event_type = self._address.removeprefix("mesh.event.").partition(".")
        if not (domain and event_type):
            raise BadDraft(Field.ADDRESS, "the topic must read domain.type, such as orders.created")
        payload = payloads.event(domain, event_type, self._value())
        return [(subjects.event(domain, event_type), self._envelope("emit", payload))]

    def describe(self) -> Unsigned:
        return self._request_to_agent({self._dialect.offering: "describe", "input": {}})

    def cancel(self) -> Unsigned:
        """To the performer, and to the task manager (§10.8)."""
        if not subjects.is_token(task_id := self._reference()):
            raise BadDraft(Field.REFERENCE, "a task id has no dots, spaces or wildcards")
        cancel = Cancel.read(self._object())
        if self._a2a:
            params = {"id": task_id, "metadata": {objects.CANCEL: cancel.members()}}
            return self._request_to_agent(**V0_4.operation("CancelTask", params, objects.CANCEL))
        update = self._envelope(
            "respond", cancel.update_payload(), to=self._address, task_id=task_id
        )
        request = self._request_to_agent(cancel.request_payload(task_id, self._dialect))
        return [*request, (subjects.task_update(task_id), update)]

    def custom(self) -> Unsigned:
        subject, given = _subject(self._address), self._object()
        if not isinstance(given.get("type"), str):
            raise BadDraft(Field.BODY, f"the envelope needs a `type`: {', '.join(envelope.TYPES)}")
        if (agent := inbox_owner(subject)) is not None:
            _key(agent, Field.ADDRESS, "the agent in the subject")
        if "from" in given:
            _key(given["from"], Field.BODY, "`from`")
        # A service is addressed by a name in the subject tree.
        if given.get("to") is not None and not str(given["to"]).startswith("mesh."):
            _key(given["to"], Field.BODY, "`to`")
        if subject == subjects.DEREGISTER and isinstance(given.get("payload"), dict):
            given["payload"].setdefault("agent_id", self._me)
        room = dig(given, "payload", "descriptor")
        if subject == subjects.rooms("provision") and isinstance(room, dict) and "sig" not in room:
            signed = signing.sign_document({"creator": self._me} | room, self._sender.key, ROOM_TAG)
            given["payload"]["descriptor"] = signed
        wire = {"v": V0_4.version} if frames.member(given) is not None else {}
        return [(subject, self._envelope(given["type"], None) | wire | given)]

    def a2a(self) -> Unsigned:
        given = self._object()
        if given.get("method") not in tuple(shapes.METHODS):
            methods = ", ".join(shapes.METHODS)
            raise BadDraft(Field.BODY, f"the operation needs a `method`: {methods}")
        asking = self._request_to_agent(**V0_4.operation(given["method"], given.get("params", {})))
        if flaw := frames.flaw(asking[0][1]):
            raise BadDraft(Field.BODY, f"{brief(flaw)}; the preset `custom` sends it all the same")
        return asking

    def _a2a_message(self, payload: Json) -> Unsigned:
        return self._request_to_agent(
            **V0_4.request(payload["offering"], payload.get("input", {}), payload.get("config"))
        )

    def _request_payload(self) -> Json:
        payload = self._object()
        offering = requested_offering(payload)
        if not isinstance(offering, str):
            raise BadDraft(Field.BODY, "the payload needs an `offering`, as text")
        if not isinstance(payload.get("config", {}), dict):
            raise BadDraft(Field.BODY, "`config` must be a JSON object")
        rest = without(payload, *OFFERING_MEMBERS)
        return {self._dialect.offering: offering, **rest}

    def _request_to_agent(self, payload: Json, **members: Any) -> Unsigned:
        request = self._envelope("request", payload, to=self._address, **members)
        return [(subjects.inbox(self._address), request)]

    def _envelope(self, kind: str, payload: Any, **members: Any) -> Json:
        return envelope.draft(kind, self._me, self._dialect, **members, payload=payload)

    def _reference(self) -> str:
        if not (reference := self._draft.reference.strip()):
            raise BadDraft(Field.REFERENCE, f"the {PRESETS[self._draft.preset].reference} is empty")
        return reference

    def _value(self) -> Any:
        return read_json(self._draft.body, Field.BODY, PRESETS[self._draft.preset].body or "")

    def _object(self) -> Json:
        if not isinstance(value := self._value(), dict):
            what = PRESETS[self._draft.preset].body
            raise BadDraft(Field.BODY, f"the {what} must be a JSON object, in braces")
        return value


_BUILDERS: dict[str, Callable[[_Builder], Unsigned]] = {
    name: getattr(_Builder, name) for name in PRESETS if name != "subscribe"
}


def read_json(text: str, blamed: Field, what: str) -> Any:
    """A value that can be signed."""
    if not (text := text.removeprefix("\ufeff")).strip():
        raise BadDraft(blamed, f"the {what} is empty; it must be JSON")
    try:
        value = jsontext.parse(text)
        jsontext.canonical(value)
    except BadJson as error:
        raise BadDraft(blamed, f"the {what}: {brief(str(error))}") from None
    return value


def _signed(unsigned: Json, draft: Draft, key: KeyPair) -> Json:
    if draft.unsigned:
        return signing.unsigned(unsigned)
    signed = unsigned if "sig" in unsigned else envelope.sign(unsigned, key)
    if not draft.altered:
        return signed
    meta = signed["meta"] if isinstance(signed.get("meta"), dict) else {}
    return signed | {"meta": meta | {"altered_after_signing": envelope.new_id()}}


def _check_options(draft: Draft) -> None:
    if draft.wait is not None and not (
        math.isfinite(draft.wait) and 0 < draft.wait <= MAX_WAIT_SECONDS
    ):
        raise BadDraft(Field.WAIT, f"the wait must be above 0 and at most {MAX_WAIT_SECONDS} s")
    if draft.wire is not None and PRESETS[draft.preset].address != AGENT:
        raise BadDraft(Field.SWITCHES, "only a call to an agent has a choice of wire")
    if draft.preset == "a2a" and draft.wire not in (None, V0_4.name):
        raise BadDraft(Field.SWITCHES, "an A2A operation goes only on wire 0.4")
    if draft.unsigned and draft.altered:
        raise BadDraft(Field.SWITCHES, "altered means changed after signing: it cannot be unsigned")
    if draft.preset == "subscribe" and (draft.unsigned or draft.altered or draft.twice):
        raise BadDraft(Field.SWITCHES, "a subscription sends nothing, so it takes no switches")


def _subject(text: str, *, wildcards: bool = False) -> str:
    if not (subject := text.strip()):
        raise BadDraft(Field.ADDRESS, "the subject is empty")
    if not subjects.is_valid(subject, wildcards=wildcards):
        unless = "a > before its end" if wildcards else "a wildcard"
        flaw = f"it has a space, an empty part or {unless}"
        raise BadDraft(Field.ADDRESS, f"'{brief(subject, 60)}' is not a subject: {flaw}")
    if len(subject.encode()) > MAX_SUBJECT_BYTES:
        raise BadDraft(Field.ADDRESS, f"the subject is longer than {MAX_SUBJECT_BYTES} bytes")
    return subject


def _key(given: object, blamed: Field, what: str) -> str:
    if given == "":
        raise BadDraft(
            blamed, f"{what} is empty: give a name, a public key, a handle or `{OWN_KEY}`"
        )
    try:
        keys.public_bytes(given)
    except keys.BadKey as error:
        raise BadDraft(blamed, f"{what} is {error}") from None
    return str(given)


@contextmanager
def _as_bad_draft(blamed: Field) -> Iterator[None]:
    try:
        yield
    except (ProtocolError, BadJson) as error:
        raise BadDraft(blamed, brief(str(error))) from None
