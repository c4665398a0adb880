"""Holds every message from the mesh, in any check, to the rules that bind them all."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from meshwatch.checks.base import findings
from meshwatch.checks.base.findings import Finding
from meshwatch.checks.base.memory import Memory, Reversal
from meshwatch.checks.base.replies import says_not_now
from meshwatch.checks.base.steps import Steps
from meshwatch.model.text import brief
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.inbound import MAX_AHEAD_MS
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, parse_object
from meshwatch.protocol.keys import is_public_key
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire.link import Link
from meshwatch.wire.tap import MAX_MESSAGES, Tap

_PLATFORM_EVENT = re.compile(r"mesh\.event\.(registry|presence|task|metering)\.")
_KEY = re.compile(rb"U[A-Z2-7]{55}")
# A restart or a rollout may bring a second key, where the operator has not fixed one.
_MOST_SIGNERS = 2


@dataclass
class _OpenRequest:
    subject: str
    request: Json
    answers: int = 0


@dataclass(frozen=True)
class _Source:
    about: str
    part: str
    message: Json = field(default_factory=dict)
    earlier: Json = field(default_factory=dict)


class AuditedTap(Tap):
    """It sees each message whole, before redaction, however the check came to read it."""

    def __init__(self, patience: float, dialect: Dialect) -> None:
        super().__init__(patience)
        self.answered_twice: list[str] = []
        """The subjects on which a request drew a second answer."""
        self.links: list[Link] = []
        self.modelled = False
        """The check has a model, which itself finds the answers that go back."""
        self._dialect = dialect
        self._memory = Memory()
        self._reversals: dict[int, tuple[Reversal, _Source]] = {}
        """By the number of the message that went back."""
        self._shares_keys = False
        self._to_services: dict[str, _OpenRequest] = {}
        self._to_agents: dict[str, _OpenRequest] = {}
        """By the request's id, and by its reply subject."""
        self._our_keys: set[str] = set()
        self._our_messages: set[int] = set()
        self._ids: dict[tuple[str, str], int] = {}
        self._signers: dict[str, set[str]] = defaultdict(set)
        self._skews: list[tuple[float, float, _Source]] = []
        self._kept: set[Rule] = set()
        self._broken: dict[Rule, tuple[Finding, _Source]] = {}

    def record(
        self, direction: Any, kind: Any, link: str, subject: str, data: bytes = b"", **more: Any
    ) -> None:
        super().record(direction, kind, link, subject, data, **more)
        # An outside program writes unseen, and a door may revoke a key or end a lease.
        self._shares_keys |= kind == "process"
        if kind == "http" and not subject.startswith("GET "):
            self._memory.forget()
        if kind != "nats" or more.get("status") or len(self.messages) >= MAX_MESSAGES:
            return
        if direction == "out":
            self._sent(link, subject, data, more.get("reply"))
        elif hash(data) not in self._our_messages:
            self._received(link, subject, data, more.get("reply"))

    def conclude(self, steps: Steps, own_rules: tuple[Rule, ...]) -> None:
        """Add a step for each rule that was broken, and for those of `own_rules` that were kept."""
        self._compare_clocks()
        self._conclude_reversals(steps)
        told = {step.rule for step in steps.steps if step.ok is False}
        for rule, (finding, source) in self._broken.items():
            if rule.id not in told and self._binds(rule):
                with steps.apart():
                    steps.expect(
                        rule,
                        False,
                        expected=finding.expected,
                        seen=finding.seen,
                        what=finding.what,
                        about=source.about,
                        cites=[source.earlier, source.message],
                        part=source.part,
                    )
        for service, keys in self._signers.items():
            if len(keys) == _MOST_SIGNERS:
                steps.remark(f"{service} signed with two keys, as two instances of it might")
        for rule in own_rules:
            if rule in self._kept and rule not in self._broken and self._binds(rule):
                steps.expect(rule, True, expected="", seen="", about="in every message")

    def _conclude_reversals(self, steps: Steps) -> None:
        """Leaves out an answer that a step has failed on, and a run that a restart has crossed."""
        if self._shares_keys or any(it.was_reset for it in self.links):
            return
        rule = rules.ANSWERS_NEVER_GO_BACK
        told: set[int] = set()
        judged: tuple[int, ...] = ()
        for step in steps.steps:
            judged = step.messages or judged  # Several steps may judge one answer.
            told.update(judged if step.ok is False else ())
        for seq, (it, source) in self._reversals.items():
            if seq not in told and len(self._signers[source.part]) == 1:
                was, now = (
                    "nothing" if value is None else brief(value) for value in (it.was, it.now)
                )
                what = f"`{it.name}` for {it.thing.removeprefix('agent ')}"
                finding = Finding(rule, False, f"{was} as before", now, what)
                self._note(replace(source, earlier=it.earlier), finding)
        if self._memory.compared:
            self._kept.add(rule)

    def _binds(self, rule: Rule) -> bool:
        return not rule.wires or self._dialect.name in rule.wires

    def _sent(self, link: str, subject: str, data: bytes, reply: str | None) -> None:
        self._our_messages.add(hash(data))
        message = parse_object(data) or {}
        self._memory.sent(link, subject, message, reply)
        if "from" in message:
            self._our_keys.add(str(message["from"]))
        if reply and subjects.service_of(subject):
            self._to_services[reply] = _OpenRequest(subject, message)
        elif subject.startswith("mesh.agent.") and message.get("type") == "request":
            for name in filter(None, (reply, str(message.get("id")))):
                self._to_agents[name] = _OpenRequest(subject, message)

    def _received(self, link: str, subject: str, data: bytes, reply: str | None) -> None:
        if asked := self._to_services.get(subject):
            self._service_answered(link, asked, subject, data)
        elif domain := _PLATFORM_EVENT.match(subject):
            # Anyone may publish there, so only what names a key of ours is taken for the mesh's.
            # One with a reply subject is a replay from a stream, and may be of any age.
            named = {key.decode() for key in _KEY.findall(data)}
            if not reply and named & self._our_keys:
                part = "tasks" if domain[1] == "task" else domain[1]
                event = _Source(f"an event on {subject}", part, parse_object(data) or {})
                self._judge_envelope(event, "emit", hash(data))
        elif self._to_agents and (message := parse_object(data)):
            asked = self._to_agents.get(subject) or self._to_agents.get(
                str(message.get("in_reply_to"))
            )
            if asked and str(message.get("from")) not in (
                asked.subject.split(".")[2],
                *self._our_keys,
            ):
                self._stood_in(asked.request, message, data)

    def _service_answered(self, link: str, asked: _OpenRequest, reply: str, data: bytes) -> None:
        service, answer, request = (
            subjects.service_of(asked.subject),
            parse_object(data),
            asked.request,
        )
        source = _Source(f"the answer on {asked.subject}", str(service), answer or {})
        if asked.subject == subjects.FEED_GET and answer and "stream" in answer:
            return  # JetStream's acknowledgement, for which c18 has a rule of its own.
        asked.answers += 1
        self._note(
            source, Finding(rules.ONE_ANSWER_A_REQUEST, asked.answers == 1, 1, asked.answers)
        )
        if asked.answers > 1:
            self.answered_twice.append(asked.subject)
            return
        if answer is None:
            self._note(source, Finding(rules.ENVELOPES_ARE_WHOLE, False, "an envelope", data[:200]))
            return
        if is_public_key(signer := answer.get("from")) and signer not in self._our_keys:
            self.name_key(str(signer), f"{service} service")
        self._judge_envelope(source, "respond", hash((reply, data)))
        if says_not_now(self.messages[-1]):
            self._memory.forget()
        broker = next((it.server.id for it in self.links if it.label == link), link)
        if not self.modelled and (
            back := self._memory.answered(broker, asked.subject, request, reply, answer)
        ):
            self._reversals[self.messages[-1].seq] = back[0], source
        readable = not envelope.is_error(answer) or envelope.is_readable(request, self._dialect)
        self._note(source, *findings.of_answer(answer, request, readable=readable))
        if readable:
            self._note(source, *findings.of_trace(answer, request))
        (signers := self._signers[source.part]).add(str(answer.get("from")))
        few = len(signers) <= _MOST_SIGNERS
        self._note(
            source, Finding(rules.SERVICES_KEEP_THEIR_KEY, few, "one key", f"{len(signers)} keys")
        )

    def _stood_in(self, request: Json, answer: Json, data: bytes) -> None:
        """Admission answers for a guarded agent, in a trace of its own."""
        if answer.get("type") == "respond" or "sig" in answer:
            source = _Source("an answer in an agent's stead", "admission", answer)
            self._judge_envelope(source, "respond", hash(data))
            self._note(source, *findings.of_answer(answer, request))

    def _judge_envelope(self, source: _Source, kind: str, identity: int) -> None:
        """`identity` is the same for a message that only reached us twice."""
        message = source.message
        verified = bool(self.messages[-1].verified)  # By the tap, as it recorded this message.
        self._note(source, *findings.of_envelope(message, kind, self._dialect, verified=verified))
        if isinstance(id := message.get("id"), str):
            new = self._ids.setdefault((str(message.get("from")), id), identity) == identity
            self._note(source, Finding(rules.IDS_ARE_NEW, new, "an id not used before", id))
        if (sent := parse_instant(message.get("ts"))) is not None:
            self._skews.append((sent - time.time(), sent - time.monotonic(), source))

    def _compare_clocks(self) -> None:
        """With each other, since ours may be wrong. A step of our wall clock or a suspend shows on
        only one of our two clocks."""
        if len(self._skews) > 1:
            by_wall, by_uptime, _ = zip(*self._skews, strict=True)
            spread = min(max(it) - min(it) for it in (by_wall, by_uptime))
            furthest = max(self._skews, key=lambda it: abs(it[0]))[2]
            seen = f"{furthest.message['ts']}, which is {spread:.0f} s from another message"
            current = spread * 1000 <= MAX_AHEAD_MS
            self._note(furthest, Finding(rules.ENVELOPES_ARE_CURRENT, current, "the present", seen))

    def _note(self, source: _Source, *found: Finding) -> None:
        for finding in found:
            if finding.holds:
                self._kept.add(finding.rule)
            else:
                self._broken.setdefault(finding.rule, (finding, source))
