"""Both ends of a stream of chunks (§11)."""

from collections.abc import AsyncIterator
from typing import Any

from meshwatch.agent import answers
from meshwatch.agent.client import Client
from meshwatch.protocol import envelope, payloads, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire.errors import BadAnswer


class StreamWriter:
    """The answer to one streaming request. `write` and `end` publish; the rest only build."""

    def __init__(self, client: Client, request: Json) -> None:
        self.client = client
        self.request = request
        self.task_id = str(request.get("task_id") or envelope.new_id())
        self.subject = subjects.task_stream(self.task_id)
        self.written = 0

    def frame(self, payload: Json, **members: Any) -> Json:
        key, dialect = self.client.key, self.client.dialect
        return envelope.answer(
            self.request, key, dialect, task_id=self.task_id, payload=payload, **members
        )

    def opening(self) -> Json:
        return self.frame({"status": "working"})

    def chunk(self, data: Any) -> Json:
        return self.frame(payloads.chunk(self.written, data))

    def final(self) -> Json:
        return self.frame(payloads.final_chunk(self.written))

    async def write(self, data: Any) -> None:
        await self.client.publish(self.subject, self.chunk(data))
        self.written += 1

    async def end(self, error: Json | None = None) -> None:
        outcome = self.frame({"status": "failed" if error else "completed"}, error=error)
        await self.client.publish(self.subject, outcome if error else self.final())
        await self.client.publish(subjects.task_update(self.task_id), outcome)


class StreamReader:
    """Asks for a stream with every chunk signed, and takes only what the responder signed."""

    config: tuple[tuple[str, bool], ...] = (("stream", True), ("sign_chunks", True))
    ignores_reply_subject = True

    def __init__(self, client: Client, to: str, offering: str, given: Any) -> None:
        self.client = client
        self.request = client.build_request(
            to, offering, given, dict(self.config), task_id=envelope.new_id()
        )

    async def chunks(self) -> AsyncIterator[Any]:
        """Each chunk's data. Raises a WireError unless the stream ends whole."""
        frames = await self.client.link.subscribe(subjects.task_stream(self.request["task_id"]))
        try:
            await self._open()
            received = 0
            while True:
                delivery = await frames.next("the stream's next chunk", part="agent")
                if (frame := self.genuine(delivery.data)) is None:
                    continue
                if envelope.is_error(frame):
                    raise BadAnswer(f"the stream failed: {envelope.error_code(frame)}", "agent")
                received += 1
                if answers.is_final_chunk(frame):
                    if wrong := answers.miscount(frame, received):
                        raise BadAnswer(f"the stream {wrong}", "agent")
                    return
                yield dig(frame, "payload", "data")
        finally:
            await frames.close()

    def genuine(self, data: bytes) -> Json | None:
        """None for a forgery. If that raised an error, any publisher could end the stream."""
        try:
            frame = envelope.read_verified(data, self.client.dialect)
        except ProtocolError:
            return None
        return frame if self.belongs(frame) else None

    def belongs(self, frame: Json) -> bool:
        named = answers.names_stream(frame, self.request["id"], self.request["task_id"])
        return named and frame["from"] == self.request["to"]

    async def _open(self) -> None:
        talk = await self.client.converse()
        try:
            await talk.send(self.request)
            strict = self.ignores_reply_subject and self.client.dialect.answers_at_inbox
            answer = await talk.answer(self.request, "the stream's opening", at_inbox=strict)
            opening = answer.envelope
        finally:
            await talk.close()
        if envelope.is_error(opening) or not self.belongs(opening):
            raise BadAnswer(f"no stream was opened: {envelope.error_code(opening)}", "agent")
