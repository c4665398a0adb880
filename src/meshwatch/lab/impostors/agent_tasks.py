"""The faulty agent's defects in streams, tasks and the terms of its work."""

from typing import Any

from meshwatch.agent.builtin import Agent
from meshwatch.agent.call import Call
from meshwatch.agent.streams import StreamReader, StreamWriter
from meshwatch.lab.impostors.defects import Defects
from meshwatch.model.addresses import is_loopback
from meshwatch.protocol import cancel, envelope
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json, dig, list_in, without
from meshwatch.protocol.signing import unsigned
from meshwatch.spec import rules
from meshwatch.wire.http import Http
from meshwatch.wire.tap import NoTap

DEFECTS = Defects("agent")
defect = DEFECTS.declare


@defect("opens-streams-completed", "c05", rules=[rules.STREAM_OPENS])
class OpensCompleted(Agent):
    """The agent opens a stream by saying that it is completed."""

    class HastyWriter(StreamWriter):
        def opening(self) -> Json:
            return self.frame({"status": "completed"})

    writer = HastyWriter


@defect("opens-no-task", "c05", rules=[rules.LONG_WORK_OPENS_A_TASK])
class OpensNoTask(Agent):
    """The opening of the agent's streams names no task."""

    class TasklessWriter(StreamWriter):
        def opening(self) -> Json:
            opening = without(super().opening(), "task_id")
            return envelope.sign(opening, self.client.key)

    writer = TasklessWriter


@defect("heeds-reply-subject", "c05", rules=[rules.REQUESTER_IGNORES_THE_REPLY_SUBJECT])
class HeedsReplySubject(Agent):
    """The agent takes an answer from its request's reply subject."""

    class CredulousReader(StreamReader):
        ignores_reply_subject = False

    reader = CredulousReader


@defect("chunks-lack-task", "c05", rules=[rules.CHUNKS_NAME_THEIR_STREAM])
class ChunksLackTask(Agent):
    """The agent's chunks do not name their task."""

    class NamelessWriter(StreamWriter):
        def chunk(self, data: Any) -> Json:
            return envelope.sign(super().chunk(data) | {"task_id": None}, self.client.key)

    writer = NamelessWriter


@defect("loses-a-chunk", "c05", rules=[rules.CHUNKS_COME_IN_ORDER])
class LosesAChunk(Agent):
    """The second chunk of the agent's streams is never sent."""

    class LossyWriter(StreamWriter):
        async def write(self, data: Any) -> None:
            if self.written == 1:
                self.written += 1
            else:
                await super().write(data)

    writer = LossyWriter


@defect("ignores-sign-chunks", "c05", rules=[rules.CHUNKS_SIGNED_ON_REQUEST])
class IgnoresSignChunks(Agent):
    """The agent signs only a stream's final chunk, though it was asked to sign each."""

    class ThriftyWriter(StreamWriter):
        def chunk(self, data: Any) -> Json:
            return unsigned(super().chunk(data))

    writer = ThriftyWriter


@defect("ends-unsigned", "c05", rules=[rules.FINAL_CHUNK_SIGNED])
class EndsUnsigned(Agent):
    """The agent does not sign a stream's final chunk."""

    class UnsignedEndWriter(StreamWriter):
        def final(self) -> Json:
            return unsigned(super().final())

    writer = UnsignedEndWriter


@defect("miscounts-chunks", "c05", rules=[rules.STREAM_ENDS_WITH_A_COUNT])
class MiscountsChunks(Agent):
    """The agent's final chunk leaves itself out of the count."""

    class MiscountingWriter(StreamWriter):
        def final(self) -> Json:
            return self.frame(super().final()["payload"] | {"chunk_count": self.written})

    writer = MiscountingWriter


@defect("leaves-task-open", "c05", rules=[rules.STREAM_COMPLETES_ITS_TASK])
class LeavesTaskOpen(Agent):
    """The agent ends a stream without completing its task."""

    class OpenEndedWriter(StreamWriter):
        async def end(self, error: Json | None = None) -> None:
            await self.client.publish(self.subject, self.final())

    writer = OpenEndedWriter


@defect("asks-for-unsigned-chunks", "c05", rules=[rules.AGENT_ASKS_FOR_A_STREAM])
class AsksForUnsignedChunks(Agent):
    """The agent leaves `sign_chunks` out of its request for a stream."""

    class TrustingReader(StreamReader):
        config = (("stream", True),)

    reader = TrustingReader


@defect("reads-unsigned-chunks", "c05", rules=[rules.AGENT_IGNORES_FORGED_CHUNKS])
class ReadsUnsignedChunks(Agent):
    """The agent believes any chunk that names the streamer."""

    class UnverifyingReader(StreamReader):
        def genuine(self, data: bytes) -> Json | None:
            frame = envelope.read(data)
            return frame if self.belongs(frame) else None

    reader = UnverifyingReader


@defect("reads-strangers-chunks", "c05", rules=[rules.AGENT_IGNORES_FORGED_CHUNKS])
class ReadsStrangersChunks(Agent):
    """The agent believes any signed chunk, whoever signed it."""

    class AnyonesReader(StreamReader):
        def belongs(self, frame: Json) -> bool:
            return True

    reader = AnyonesReader


@defect("skips-first-chunk", "c05", rules=[rules.AGENT_READS_A_STREAM])
class SkipsFirstChunk(Agent):
    """The agent counts a stream's chunks from 1, and so drops the first."""

    class LateReader(StreamReader):
        def belongs(self, frame: Json) -> bool:
            return super().belongs(frame) and dig(frame, "payload", "chunk_index") != 0

    reader = LateReader


@defect("fetches-attachments", "r07i", rules=[rules.URI_NEVER_FETCHED_IMPLICITLY])
class FetchesAttachments(Agent):
    """The agent downloads each attached file before it serves a request."""

    async def serve(self, call: Call) -> None:
        for file in list_in(dig(call.envelope, "payload", "files")):
            if is_loopback(file["uri"]):
                await (http := Http(NoTap(1))).request("GET", file["uri"])
                await http.close()
        await super().serve(call)


@defect("accepts-before-refusing", "r07i", rules=[rules.BUDGET_REFUSED_AT_ADMISSION])
class AcceptsBeforeRefusing(Agent):
    """The agent accepts work that fits no budget, and then fails it."""

    async def fail(self, call: Call, error: Json) -> None:
        if error["code"] == "BUDGET_INSUFFICIENT" and "budget" in call.envelope:
            await self.accept(call)
        await super().fail(call, error)


@defect("takes-any-cancel-reason", "r07i", rules=[rules.AGENT_VALIDATES_A_CANCEL])
class TakesAnyCancelReason(Agent):
    """The agent does not read the reason of a cancel."""

    async def cancel(self, call: Call) -> None:
        raise ProtocolError("TASK_NOT_FOUND", "this agent has no such task")


@defect("cancels-unknown-tasks", "r07i", rules=[rules.AGENT_CANCELS_ONLY_KNOWN_TASKS])
class CancelsUnknownTasks(Agent):
    """The agent acknowledges the cancel of a task that it never had."""

    async def cancel(self, call: Call) -> None:
        await self.respond(call, payload=cancel.Cancel.read(call.input).update_payload())
