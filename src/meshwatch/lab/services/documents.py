"""The registry's stores of agent descriptors and evaluation records (§9.2)."""

import base64
from functools import partial

from meshwatch.lab.part import Handler, Service
from meshwatch.lab.recent import Recent
from meshwatch.lab.services.manifest_schema import is_text
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.protocol.documents import DESCRIPTORS, EVALUATIONS, DocumentKind, digest
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, list_in, parse_object
from meshwatch.spec import rules
from meshwatch.wire.link import Delivery


class Documents(Service):
    shapes = ("full", "server")
    part_of = Registry

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._stored: Recent[bytes] = Recent()
        """By the subject that serves each."""

    def handlers(self) -> dict[str, Handler]:
        handlers: dict[str, Handler] = {}
        for kind in (DESCRIPTORS, EVALUATIONS):
            handlers[kind.put] = partial(self._put, kind)
            handlers[kind.current("*")] = handlers[kind.by_digest("*")] = partial(self._get, kind)
        return handlers

    def census(self) -> dict[str, int]:
        return {"expiring documents": len(self._stored)}

    async def _put(self, kind: DocumentKind, request: Json, _: Delivery) -> Json:
        try:
            data = base64.b64decode(dig(request, "payload", kind.member))
        except (TypeError, ValueError):
            data = b""
        sender, described = request["from"], kind is DESCRIPTORS
        self._admit(kind, data, sender)
        agent = subject_of(kind, data) or sender
        replaced = self._stored.get(kind.current(agent), data) != data
        self._store(kind, agent, data)
        if replaced:
            news = {"agent_id": agent, "digest": digest(data)}
            await self.emit(
                "registry", kind.event, news if described else news | {"evaluator": sender}
            )
        answer = {"stored": True, "digest": digest(data), "replaced": replaced}
        return answer if described else answer | {"subject": agent}

    def _admit(self, kind: DocumentKind, data: bytes, sender: str) -> None:
        if (document := parse_object(data)) is None:
            raise _invalid(f"`{kind.member}` is not a JSON object in base64")
        signatures = [
            it for it in list_in(document.get("signatures")) if dig(it, "tag") == kind.tag
        ]
        admit = self._admit_descriptor if kind is DESCRIPTORS else self._admit_record
        admit(document, signatures, sender)

    def _admit_descriptor(self, document: Json, signatures: list[Json], sender: str) -> None:
        if document.get("format") != "agent-descriptor-v1" or "agent_version" not in document:
            raise _invalid("a descriptor needs its `format` and an `agent_version`")
        if not is_text(document.get("does")):
            raise _invalid("a descriptor must say what the agent `does`")
        subject = dig(document, "subject", "id")
        if not self.passes(rules.DRAFT_DESCRIPTOR_IS_REFUSED, subject is not None):
            raise _invalid("the descriptor is a draft")
        if not self.passes(rules.DESCRIPTOR_IS_THE_SENDERS_OWN, subject in (None, sender)):
            raise _invalid("the descriptor's subject is not the sender")
        signed = all(
            it.get("by") == subject and DESCRIPTORS.verifies(document, it) for it in signatures
        )
        if not self.passes(rules.DESCRIPTOR_SIGNATURE_IS_VERIFIED, signed):
            raise _invalid("the signature does not verify")

    def _admit_record(self, document: Json, signatures: list[Json], sender: str) -> None:
        if not is_text(dig(document, "subject", "agent_key")):
            raise _invalid("the record names no agent")
        own = not signatures or signatures[0].get("by") == sender
        if not self.passes(rules.EVALUATION_IS_THE_SENDERS_OWN, own):
            raise _invalid("the record is not signed by its sender")
        signed = signatures and EVALUATIONS.verifies(document, signatures[0])
        if not self.passes(rules.EVALUATION_SIGNATURE_IS_VERIFIED, signed):
            raise _invalid("the signature does not verify")

    def _store(self, kind: DocumentKind, agent: str, data: bytes) -> None:
        self._stored[kind.current(agent)] = self._stored[kind.by_digest(digest(data))] = data

    async def _get(self, kind: DocumentKind, _: Json, delivery: Delivery) -> Json:
        if (data := self._load(delivery.subject)) is None:
            raise ProtocolError("AGENT_UNAVAILABLE", f"no such {kind.member} is stored")
        return {kind.member: base64.b64encode(data).decode(), "digest": digest(data)}

    def _load(self, subject: str) -> bytes | None:
        return self._stored.get(subject)


def subject_of(kind: DocumentKind, data: bytes) -> str:
    """The agent that a document is about, or "" if it names none."""
    return str(
        dig(parse_object(data), "subject", "id" if kind is DESCRIPTORS else "agent_key") or ""
    )


def _invalid(why: str) -> ProtocolError:
    return ProtocolError("INVALID_QUERY", why)
