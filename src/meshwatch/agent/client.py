"""One key speaking the protocol over one link: service calls, events and requests."""

from dataclasses import dataclass
from typing import Any

from meshwatch.agent.answers import request_id_for
from meshwatch.model.text import brief
from meshwatch.protocol import envelope, payloads, subjects
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import retry_subject
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import BadAnswer, Throttled
from meshwatch.wire.link import Delivery, Link, Subscription


@dataclass(frozen=True)
class Answer:
    envelope: Json
    at_inbox: bool
    """False if it came on the request's reply subject."""

    @property
    def output(self) -> Any:
        return dig(self.envelope, "payload", "output")


class Client:
    def __init__(self, link: Link, key: KeyPair, dialect: Dialect, role: str = "") -> None:
        """`role` is the name that a failure's text gives this key."""
        if role:
            link.tap.name_key(key.public, role)
        self.link = link
        self.key = key
        self.id = key.public
        self.dialect = dialect

    def build(self, kind: str, payload: Any = None, **members: Any) -> Json:
        """A signed envelope from this key."""
        return envelope.build(kind, self.key, self.dialect, payload=payload, **members)

    def build_request(
        self, to: str, offering: str, given: Any, config: Json | None = None, **members: Any
    ) -> Json:
        asking = self.dialect.request(offering, given, config)
        if "meta" in asking and "meta" in members:
            members["meta"] = asking["meta"] | members["meta"]
        return self.build("request", to=to, **asking | members)

    async def publish(self, subject: str, message: Json, reply: str = "") -> None:
        await self.link.publish(subject, encode(message), reply=reply)

    async def emit(self, domain: str, event_type: str, data: Any) -> Json:
        event = self.build("emit", payloads.event(domain, event_type, data))
        await self.publish(subjects.event(domain, event_type), event)
        return event

    async def call(self, subject: str, payload: Any, kind: str = "request", **members: Any) -> Json:
        """Ask a service, and give its verified answer, which may hold an `error`."""
        return await self.exchange(subject, self.build(kind, payload, **members))

    async def exchange(self, subject: str, request: Json, spelled: bytes | None = None) -> Json:
        """Like `call`, for a ready envelope, which may be malformed. `spelled` is sent if given."""
        part = subjects.service_of(subject) or subject.split(".")[1]
        data = spelled or encode(request)
        delivery = await self.link.request(subject, data, part=part, lingers=True)
        answer = envelope.plain(self.verified(delivery, f"the answer on {subject}", part))
        if not envelope.replies_to(answer, request.get("id")):
            said = f"the answer on {subject} replies to another request"
            raise BadAnswer(said, part, rules.ANSWERS_NAME_THE_REQUEST)
        _raise_if_throttled(answer, subject)
        return answer

    async def register(self, manifest: Json) -> Json:
        """Register, on the node-bound subject where the registry insists on it."""
        answer = await self.call(subjects.REGISTER, manifest, "register")
        if bound := retry_subject(manifest, answer.get("error")):
            return await self.call(bound, manifest, "register")
        return answer

    async def deregister(self) -> Json:
        payload = {"deregister": True, "agent_id": self.id}
        return await self.call(subjects.DEREGISTER, payload, "register")

    async def discover(self, **filters: Any) -> Json:
        return await self.call(subjects.DISCOVER, filters, "discover")

    async def converse(self, *, at_inbox: bool = True) -> "Conversation":
        """Listen wherever either dialect puts an agent's answers.

        A key whose mail must stay unread, or that has no inbox grant, passes `at_inbox=False`.
        """
        replies = self.link.new_inbox()
        inbox = [subjects.inbox(self.id)] if at_inbox else []
        return Conversation(self, replies, await self.link.subscribe(f"{replies}.*", *inbox))

    def verified(self, delivery: Delivery, what: str, part: str | None = None) -> Json:
        """The envelope in `delivery`. Raises BadAnswer unless it is well formed and signed."""
        try:
            return envelope.read_verified(delivery.data, self.dialect)
        except ProtocolError as error:
            said = f"{what} is not a valid envelope: {brief(str(error))}"
            raise BadAnswer(said, part, _rule_broken(error, part)) from None


class Conversation:
    """Requests to agents, and every answer to them in order of arrival."""

    def __init__(self, client: Client, replies: str, arrivals: Subscription) -> None:
        self.client = client
        self.others: list[Delivery] = []
        """What reached the inbox and answers none of our requests."""
        self._replies = replies
        self._arrivals = arrivals
        self._answers: dict[str, list[Answer]] = {}
        self._reply_subjects: dict[str, str] = {}

    async def send(self, request: Json, subject: str | None = None) -> None:
        """Publish to the inbox that `to` names. Sending the same envelope again repeats it."""
        reply = f"{self._replies}.{len(self._reply_subjects)}"
        self._reply_subjects[reply] = request["id"]
        self._answers.setdefault(request["id"], [])
        await self.client.publish(subject or subjects.inbox(request["to"]), request, reply)

    async def ask(self, request: Json, what: str = "the agent's answer") -> Answer:
        await self.send(request)
        return await self.answer(request, what)

    async def answer(
        self, request: Json, what: str, within: float | None = None, *, at_inbox: bool = False
    ) -> Answer:
        """The first answer to `request` that is more than an accept. Who signed it is for the
        caller to judge, since admission answers in an agent's stead. With `at_inbox`, the reply
        subject does not count."""
        async with self.client.link.tap.waiting(what, within, "agent"):
            while True:
                for answer in self.heard(request):
                    counts = answer.at_inbox or not at_inbox
                    if counts and not envelope.is_accept(answer.envelope):
                        _raise_if_throttled(answer.envelope, "the agent")
                        return answer
                self._route(await self._arrivals.next(what, within, "agent"))

    async def other(self, what: str) -> Delivery:
        """The next message at the inbox that answers none of our requests."""
        async with self.client.link.tap.waiting(what, part="agent"):
            while not self.others:
                self._route(await self._arrivals.next(what, part="agent"))
        return self.others.pop(0)

    def heard(self, request: Json) -> list[Answer]:
        """Every answer to `request` so far, accepts too, without waiting."""
        for delivery in self._arrivals.drain():
            self._route(delivery)
        return list(self._answers[request["id"]])

    async def close(self) -> None:
        await self._arrivals.close()

    def _route(self, delivery: Delivery) -> None:
        if delivery.status is not None:
            return  # No-responders: a mailbox may hold the request all the same.
        asked = request_id_for(delivery.subject, parse_object(delivery.data), self._reply_subjects)
        if asked not in self._answers:
            self.others.append(delivery)
            return
        answer = self.client.verified(delivery, "an answer", "agent")
        if not envelope.replies_to(answer, asked):
            rule = rules.REPLIES_NAME_THE_REQUEST
            raise BadAnswer("an answer replies to another request", "agent", rule)
        self._answers[asked].append(Answer(answer, delivery.subject not in self._reply_subjects))


def _rule_broken(error: ProtocolError, part: str | None) -> Rule | None:
    forged = error.code == "IDENTITY_MISMATCH"
    if part in (None, "agent", "adapter"):
        return rules.AGENT_SIGNS_ENVELOPES if forged and part else None
    return rules.MESH_SIGNS_ENVELOPES if forged else rules.ENVELOPES_ARE_WHOLE


def _raise_if_throttled(answer: Json, source: str) -> None:
    if envelope.error_code(answer) == "RATE_LIMITED":
        wait = dig(answer, "error", "retry_after_ms")
        seconds = wait / 1000 if isinstance(wait, int | float) else None
        raise Throttled(f"{source} answered RATE_LIMITED", seconds)
