"""The built-in agent with defects, as an outside program. Its arguments name the faults."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from meshwatch.agent import driver
from meshwatch.agent.builtin import Agent
from meshwatch.agent.call import Call
from meshwatch.agent.streams import StreamReader, StreamWriter
from meshwatch.lab.faults import Fault, fault
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_2
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.inbound import Refusal
from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.wire.link import Delivery

DEFECTS: dict[Fault, type[Agent]] = {}


def defect(name: str, *breaks: str) -> Callable[[type[Agent]], type[Agent]]:
    """Declare a fault. The class's docstring is its description."""

    def declare(kind: type[Agent]) -> type[Agent]:
        DEFECTS[fault(f"agent-{name}", str(kind.__doc__), breaks, live=False)] = kind
        return kind

    return declare


def _unsigned(message: Json) -> Json:
    return {name: value for name, value in message.items() if name != "sig"}


@defect("skips-signatures", "c01", "c03")
class SkipsSignatures(Agent):
    """The agent verifies no request or event."""

    def open(self, data: bytes) -> Json | None:
        return parse_object(data)


@defect("takes-untagged", "c03")
class TakesUntagged(Agent):
    """The agent still takes the untagged signatures of wire 0.2."""

    def open(self, data: bytes) -> Json | None:
        message = parse_object(data)
        return message if message and envelope.verifies(message, V0_2) else None


@defect("dies-on-forgery", "c03")
class DiesOnForgery(Agent):
    """A bad signature crashes the agent."""

    def open(self, data: bytes) -> Json | None:
        return super().open(data) or os._exit(70)


@defect("emits-unsigned", "c01")
class EmitsUnsigned(Agent):
    """The agent does not sign its events."""

    async def emit(self, domain: str, event_type: str, data: Any) -> None:
        event = self.client.build(
            "emit", {"domain": domain, "event_type": event_type, "data": data}
        )
        await self.client.publish(subjects.event(domain, event_type), _unsigned(event))


@defect("overhears", "c01")
class Overhears(Agent):
    """Each of the agent's subscriptions hears its whole domain."""

    async def subscribe(self, pattern: str, handler: Callable[[Json], None]) -> None:
        await super().subscribe(f"{pattern.split('.')[0]}.>", handler)


@defect("runs-duplicates", "c04")
class RunsDuplicates(Agent):
    """The agent runs every copy of a request that has a reply subject."""

    def refusal(self, call: Call) -> Refusal | None:
        return None if call.reply else super().refusal(call)


@defect("answers-duplicates", "c04")
class AnswersDuplicates(Agent):
    """The agent tells a sender that its request is a duplicate."""

    def refusal(self, call: Call) -> Refusal | None:
        if (refusal := super().refusal(call)) is Refusal.DUPLICATE:
            self.spawn(self.fail(call, ProtocolError("INVALID_ENVELOPE", "seen before").error))
        return refusal


@defect("remembers-ids-alone", "c04")
class RemembersIdsAlone(Agent):
    """The agent takes two senders' requests with one id for duplicates."""

    def refusal(self, call: Call) -> Refusal | None:
        return super().refusal(Call(call.envelope | {"from": self.id}))


@defect("remembers-inputs", "c04")
class RemembersInputs(Agent):
    """The agent takes two requests with one input for duplicates."""

    def refusal(self, call: Call) -> Refusal | None:
        return super().refusal(Call(call.envelope | {"id": encode(call.input).decode()}))


@defect("loses-a-chunk", "c05")
class LosesAChunk(Agent):
    """The second chunk of the agent's streams is never sent."""

    class Writer(StreamWriter):
        async def write(self, data: Any) -> None:
            if self.written == 1:
                self.written += 1
            else:
                await super().write(data)

    writer = Writer


@defect("ends-unsigned", "c05")
class EndsUnsigned(Agent):
    """The agent does not sign a stream's final chunk."""

    class Writer(StreamWriter):
        def final(self) -> Json:
            return _unsigned(super().final())

    writer = Writer


@defect("miscounts-chunks", "c05")
class MiscountsChunks(Agent):
    """The agent's final chunk leaves itself out of the count."""

    class Writer(StreamWriter):
        def final(self) -> Json:
            return self.frame(super().final()["payload"] | {"chunk_count": self.written})

    writer = Writer


@defect("leaves-task-open", "c05")
class LeavesTaskOpen(Agent):
    """The agent ends a stream without completing its task."""

    class Writer(StreamWriter):
        async def end(self, error: Json | None = None) -> None:
            await self.client.publish(self.subject, self.final())

    writer = Writer


@defect("reads-unsigned-chunks", "c05")
class ReadsUnsignedChunks(Agent):
    """The agent believes any chunk that names the streamer."""

    class Reader(StreamReader):
        def genuine(self, data: bytes) -> Json | None:
            frame = envelope.read(data)
            return frame if self.belongs(frame) else None

    reader = Reader


@defect("reads-strangers-chunks", "c05")
class ReadsStrangersChunks(Agent):
    """The agent believes any signed chunk, whoever signed it."""

    class Reader(StreamReader):
        def belongs(self, frame: Json) -> bool:
            return True

    reader = Reader


@defect("never-drains", "c11")
class NeverDrains(Agent):
    """The agent does not collect its mail."""

    async def drain(self) -> None:
        return


@defect("never-acknowledges", "c11")
class NeverAcknowledges(Agent):
    """The agent handles its mail and leaves it unacknowledged."""

    async def acknowledge(self, delivery: Delivery) -> None:
        return


@defect("accepts-mail", "c11")
class AcceptsMail(Agent):
    """The agent sends the accept signal for mail, whose sender no longer waits."""

    async def accept(self, call: Call) -> None:
        await super().accept(replace(call, drained=False))


@defect("answers-on-reply-subject", "c11")
class AnswersOnReplySubject(Agent):
    """The agent answers live requests as wire 0.2 did."""

    def destination(self, call: Call) -> str | None:
        return call.reply or super().destination(call)


if __name__ == "__main__":
    chosen = tuple(kind for it, kind in DEFECTS.items() if it.name in sys.argv[1:])
    driver.main(type("Impostor", chosen, {}), "the lab's faulty agent")
