"""The transport of a dry run. It knows no address, so it cannot reach one."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from meshwatch.console.compose import Outgoing, Sender
from meshwatch.console.draft import registers
from meshwatch.console.script import Script
from meshwatch.console.transport import Listener, Transport, Unsubscribe
from meshwatch.protocol import cancel, envelope, frames, payloads, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_4, Dialect, requested_offering
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Delivery

DEFAULT_MAX_PAYLOAD = 1024 * 1024
"""What a broker carries unless it is set up otherwise."""
_REFUSAL = "a simulated refusal"

Frames = Iterator[tuple[str, Json]]


class Scripted(Transport):
    simulated = True

    def __init__(self, stand_in: Sender) -> None:
        """`stand_in` is the live transport's sender before it has connected or leased a key."""
        self.sender = replace(stand_in, key=KeyPair.generate(), max_payload=DEFAULT_MAX_PAYLOAD)
        self.closed = asyncio.Event()
        self.script = Script()
        self._stand_in = KeyPair.generate()
        self._listeners: dict[object, tuple[str, Listener]] = {}
        self._registered: list[Any] = []
        self._followed: list[tuple[str, Json]] = []

    async def open(self, on_mail: Listener) -> None:
        self._listeners["mail"] = subjects.inbox(self.sender.key.public), on_mail

    async def learn_dialect(self) -> None:
        """A dry run keeps the dialect that it was given."""

    async def key_of(self, handle: str) -> str:
        return self._stand_in.public

    def signer_for(self, agent: str) -> str:
        return self._stand_in.public

    async def subscribe(self, pattern: str, listener: Listener) -> Unsubscribe:
        self._listeners[ticket := object()] = pattern, listener

        async def unsubscribe() -> None:
            self._listeners.pop(ticket, None)

        return unsubscribe

    async def publish(self, subject: str, data: bytes, reply: str) -> None:
        message = Outgoing(subject, envelope.read(data))
        self._deliver(subject, data, reply)
        if message.awaits_answer and self.script.kind != "silence":
            for destination, frame in self._answers(message, reply):
                self._deliver(destination, encode(frame))

    async def confirm(self) -> None:
        """There is no broker to wait for."""

    def play_events(self, pattern: str) -> None:
        """What a new subscription hears."""
        parts = ["simulated" if it in ("*", ">") else it for it in pattern.split(".")]
        for data in [] if self.script.kind == "silence" else self._items([{"simulated": True}]):
            payload = payloads.event("simulated", parts[-1], data)
            event = envelope.build("emit", self._stand_in, self.sender.dialect, payload=payload)
            self._deliver(".".join(parts), encode(event))

    def _deliver(self, subject: str, data: bytes, reply: str = "") -> None:
        # Later, as a broker would: after the sender has noted that it is sent.
        for pattern, listener in self._listeners.values():
            if subjects.covers(pattern, subject):
                asyncio.get_running_loop().call_soon(listener, Delivery(subject, reply, data))

    def _answers(self, message: Outgoing, reply: str) -> Frames:
        request = message.envelope
        if message.agent and self.sender.dialect.answers_at_inbox:
            reply = subjects.inbox(request["from"])
        if message.subject == subjects.A2A_FOLLOW:
            yield reply, self._frame(request, {"following": True})
            yield from self._followed
        elif frames.member(request, "method"):
            yield from self._as_a2a_agent(request, reply)
        elif error := self._error(self.sender.dialect):
            yield reply, self._frame(request, {"status": "failed"}, error=error)
        elif message.agent:
            yield from self._as_agent(request, reply)
        else:
            yield reply, self._frame(request, self._fixture_or(self._as_service(message)))

    def _error(self, dialect: Dialect, a2a_errors: Iterable[str] = ()) -> Json | None:
        codes = {"error": self.script.detail, "unsupported": dialect.not_offered}
        if not (code := codes.get(self.script.kind)):
            return None
        if name := {it.upper(): it for it in a2a_errors}.get(code.upper()):
            return frames.error(name, _REFUSAL).error
        return ProtocolError(code, _REFUSAL).error

    def _as_service(self, message: Outgoing) -> Json:
        if registers(message.subject):
            self._registered = [message.envelope.get("payload")]
            return {"status": "registered", "agent_id": message.envelope["from"]}
        if message.subject == subjects.DISCOVER:
            return {"agents": self._registered, "total": len(self._registered)}
        return {"status": "completed"}

    def _as_agent(self, request: Json, reply: str) -> Frames:
        payload = request.get("payload")
        offering, output = requested_offering(payload), {"ok": dig(payload, "input")}
        if offering == "describe":
            output = {"agent_id": request.get("to"), "public": {"description": "Simulated."}}
        elif offering == cancel.OFFERING:
            output = {"task_id": dig(payload, "input", "task_id"), "state": "canceled"}
        else:
            yield reply, self._frame(request, {"status": "accepted"})
        if dig(payload, "config", "stream") is True and subjects.is_token(request.get("task_id")):
            yield from self._streaming(request, reply)
        else:
            answer = {"status": "completed", "output": self._fixture_or(output)}
            yield reply, self._frame(request, answer)

    def _as_a2a_agent(self, request: Json, reply: str) -> Frames:
        key, method = self._stand_in, frames.member(request, "method")
        if error := self._error(V0_4, frames.ERRORS):
            yield reply, envelope.answer(request, key, V0_4, error=error)
            return
        asked = frames.member(request, "params", "id")
        task = {"id": asked or envelope.new_id(), "contextId": envelope.new_id()}
        if frames.opens_stream(request):
            chunks = map(objects.parts_of, self._items(["one", "two", "three"]))
            events = [
                {"task": task | {"status": objects.status(objects.WORKING)}},
                *(objects.artifact_update(task, "output", it, append=True) for it in chunks),
                objects.status_update(task, objects.COMPLETED),
            ]
            first, *self._followed = (
                (reply, frames.stream_event(request, key, it, seq)) for seq, it in enumerate(events)
            )
            yield first
            return
        state = objects.CANCELED if method == "CancelTask" else objects.COMPLETED
        task |= {"status": objects.status(state)}
        if method == "SendMessage":
            yield reply, envelope.answer(request, key, V0_4, payload=V0_4.accept_payload())
            output = self._fixture_or({"ok": V0_4.input_of(request)})
            said = objects.message(output, "ROLE_AGENT")
            yield reply, frames.answer(request, key, {"message": said})
        elif method in ("GetTask", "CancelTask", "ListTasks") or self.script.kind == "fixture":
            result = objects.page([], {}) if method == "ListTasks" else task
            yield reply, frames.answer(request, key, self._fixture_or(result))
        else:
            refusal = frames.error("UnsupportedOperationError", _REFUSAL)
            yield reply, envelope.answer(request, key, V0_4, error=refusal.error)

    def _streaming(self, request: Json, reply: str) -> Frames:
        task = request["task_id"]
        chunks = self._items(["one", "two", "three"])
        yield reply, self._frame(request, {"status": "working"}, task_id=task)
        written = [payloads.chunk(index, data) for index, data in enumerate(chunks)]
        for chunk in (*written, payloads.final_chunk(len(written))):
            yield subjects.task_stream(task), self._frame(request, chunk, task_id=task)
        done = self._frame(request, {"status": "completed"}, task_id=task)
        yield subjects.task_update(task), done

    def _frame(self, request: Json, payload: Any, **members: Any) -> Json:
        dialect = self.sender.dialect
        return envelope.answer(request, self._stand_in, dialect, payload=payload, **members)

    def _fixture_or(self, usual: Any) -> Any:
        return self.script.detail if self.script.kind == "fixture" else usual

    def _items(self, usual: list[Any]) -> list[Any]:
        items = self._fixture_or(usual)
        return items if isinstance(items, list) else [items]
