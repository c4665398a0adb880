"""From a draft to the bytes that go out: validation, pre-flight, signing and the switches."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from meshwatch.console.draft import AGENT, OWN_KEY, PRESETS, BadDraft, Draft, Field
from meshwatch.model.text import brief
from meshwatch.protocol import envelope, jsontext, keys, preflight, signing, subjects
from meshwatch.protocol.cancel import Cancel
from meshwatch.protocol.dialect import V0_2, V0_3, Dialect, requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import BadJson, Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest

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
    """The messages in order, the first being the one that matters; none for a subscription.
    An agent's address must be a key by now. Raises BadDraft."""
    _check_options(draft)
    if draft.preset == "subscribe":
        _subject(draft.address, wildcards=True)
        return []
    with _blaming(Field.BODY):
        messages = [
            Outgoing(_subject(subject), _sealed(unsealed, draft, sender.key))
            for subject, unsealed in _BUILDERS[draft.preset](_Writer(draft, sender))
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


def is_token(text: object) -> bool:
    """Whether `text` can stand as one part of a subject."""
    return isinstance(text, str) and len(text) < 256 and "." not in text and subjects.is_valid(text)


Unsealed = list[tuple[str, Json]]


class _Writer:
    """Each preset's subjects and unsigned envelopes."""

    def __init__(self, draft: Draft, sender: Sender) -> None:
        self._draft = draft
        self._sender = sender
        self._me = sender.key.public
        self._dialect = sender.dialect
        self._address = draft.address.strip()
        if PRESETS[draft.preset].address == AGENT:
            own = self._address.lower() == OWN_KEY
            self._address = self._me if own else _key(self._address, Field.ADDRESS, "the agent")

    def register(self) -> Unsealed:
        given = self._object()
        if not isinstance(given.get("name"), str) or not given["name"].strip():
            raise BadDraft(Field.BODY, "the manifest needs a `name`")
        document = manifest(self._me, self._sender.node, given["name"], self._dialect) | given
        return [(subjects.REGISTER, self._envelope("register", document))]

    def discover(self) -> Unsealed:
        return [(subjects.DISCOVER, self._envelope("discover", self._object()))]

    def request(self) -> Unsealed:
        return self._asking(self._request_payload())

    def stream(self) -> Unsealed:
        payload = self._request_payload()
        payload["config"] = payload.get("config", {}) | {"stream": True}
        return self._asking(payload, task_id=envelope.new_id())

    def respond(self) -> Unsealed:
        payload = self._object()
        if not isinstance(payload.get("status"), str):
            raise BadDraft(Field.BODY, "the payload needs a `status`, such as completed")
        answer = self._envelope("respond", payload, to=self._address, in_reply_to=self._reference())
        return [(subjects.inbox(self._address), answer)]

    def emit(self) -> Unsealed:
        domain, _, event_type = self._address.removeprefix("mesh.event.").partition(".")
        if not (domain and event_type):
            raise BadDraft(Field.ADDRESS, "the topic must read domain.type, such as orders.created")
        payload = {"domain": domain, "event_type": event_type, "data": self._value()}
        return [(subjects.event(domain, event_type), self._envelope("emit", payload))]

    def describe(self) -> Unsealed:
        return self._asking({self._dialect.offering: "describe", "input": {}})

    def cancel(self) -> Unsealed:
        """To the performer, and to the task manager (§10.8)."""
        if not is_token(task_id := self._reference()):
            raise BadDraft(Field.REFERENCE, "a task id has no dots, spaces or wildcards")
        cancel = Cancel.read(self._object())
        update = self._envelope(
            "respond", cancel.update_payload(), to=self._address, task_id=task_id
        )
        request = self._asking(cancel.request_payload(task_id, self._dialect))
        return [*request, (subjects.task_update(task_id), update)]

    def custom(self) -> Unsealed:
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
        return [(subject, self._envelope(given["type"], None) | given)]

    def _request_payload(self) -> Json:
        payload = self._object()
        offering = requested_offering(payload)
        if not isinstance(offering, str):
            raise BadDraft(Field.BODY, "the payload needs an `offering`, as text")
        if not isinstance(payload.get("config", {}), dict):
            raise BadDraft(Field.BODY, "`config` must be a JSON object")
        rest = {k: v for k, v in payload.items() if k not in (V0_2.offering, V0_3.offering)}
        return {self._dialect.offering: offering, **rest}

    def _asking(self, payload: Json, **members: Any) -> Unsealed:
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


_BUILDERS: dict[str, Callable[[_Writer], Unsealed]] = {
    name: getattr(_Writer, name) for name in PRESETS if name != "subscribe"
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


def _sealed(unsealed: Json, draft: Draft, key: KeyPair) -> Json:
    if draft.unsigned:
        return signing.unsigned(unsealed)
    signed = unsealed if "sig" in unsealed else envelope.sign(unsealed, key)
    if not draft.altered:
        return signed
    meta = signed["meta"] if isinstance(signed.get("meta"), dict) else {}
    return signed | {"meta": meta | {"altered_after_signing": envelope.new_id()}}


def _check_options(draft: Draft) -> None:
    if draft.wait is not None and not (
        math.isfinite(draft.wait) and 0 < draft.wait <= MAX_WAIT_SECONDS
    ):
        raise BadDraft(Field.WAIT, f"the wait must be above 0 and at most {MAX_WAIT_SECONDS} s")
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
        raise BadDraft(blamed, f"{what} is empty: give a public key, a handle or `{OWN_KEY}`")
    try:
        keys.public_bytes(given)
    except keys.BadKey as error:
        raise BadDraft(blamed, f"{what} is {error}") from None
    return str(given)


@contextmanager
def _blaming(blamed: Field) -> Iterator[None]:
    try:
        yield
    except (ProtocolError, BadJson) as error:
        raise BadDraft(blamed, brief(str(error))) from None
