"""A call on wire 0.4, whose answers are A2A results and events."""

from meshwatch.agent.answers import MessageKind, kind_of
from meshwatch.console.call import FAILURES, PAUSES, PendingCall
from meshwatch.console.compose import Outgoing
from meshwatch.console.lines import Ending
from meshwatch.model.text import brief, counted
from meshwatch.protocol import envelope, frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.jsontext import Json, dig


class A2aCall(PendingCall):
    def __init__(
        self, message: Outgoing, signer: str | None, dialect: Dialect, copies: int
    ) -> None:
        super().__init__(message, signer, dialect, copies)
        self.streams = frames.opens_stream(message.envelope)
        self._events = 0
        self._gap: str | None = None

    def owns(self, subject: str, message: Json | None) -> bool:
        if (stream := frames.member(message, "streamId")) is not None:
            return bool(stream == self._id)
        return super().owns(subject, message)

    def on_message(self, message: Json | None) -> None:
        if message is None or message.get("type") != "respond":
            return
        if frames.member(message, "result") is None:
            super().on_message(message)  # Accepts, refusals and queued mail are as on wire 0.3.
        elif not self._is_genuine(message):
            self._ignored += 1
        elif message.get("in_reply_to") and frames.member(message, "seq") is None:
            self._on_frame(message, self.message.envelope)
        elif (frames.member(message, "streamId") is not None) == self.streams:
            self._on_frame(message, None)  # While streaming, task updates only repeat the events.

    def _names_this_call(self, message: Json) -> bool:
        # A numbered event names its stream or task instead, which `owns` has already matched.
        return frames.member(message, "seq") is not None or envelope.replies_to(message, self._id)

    def _on_frame(self, frame: Json, request: Json | None) -> None:
        if flaw := frames.flaw(frame, request):
            self._end(Ending.BAD_ANSWER, f"The answer is malformed: {brief(flaw)}.")
            return
        result = frames.member(frame, "result")
        self._learn_task(objects.task_id_in(result))
        about = dig(result, "task") or dig(result, "statusUpdate")
        state = objects.plain_state(about)
        if self.streams:
            self._count_event(frames.member(frame, "seq"))
        unfinished = kind_of(frame) is not MessageKind.ANSWER
        over = frames.member(frame, "final") is True if self.streams else not unfinished
        if state in PAUSES:
            self._end_in_state(state)
        elif not over:
            self._progressed(counted(self._events, "event") if self.streams else "a task's change")
        elif self._gap:
            self._end(Ending.BAD_ANSWER, f"The stream is not whole: {self._gap}.")
        elif self.streams and state not in FAILURES:
            self._end(Ending.ANSWERED, f"Answered in {counted(self._events, 'event')}.")
        else:
            # The result of CancelTask or GetTask is the task itself. Reading a failed one succeeds.
            is_canceled = objects.state_of(result) == objects.CANCELED
            self._end_in_state("canceled" if is_canceled else state)

    def _count_event(self, seq: object) -> None:
        if seq != self._events and self._copies == 1:  # A repeat's events may be mixed in.
            self._gap = self._gap or f"event {brief(seq, 20)} came in place of {self._events}"
        self._events += 1

    def follow_request(self) -> tuple[str, Json] | None:
        """What asks the task manager to bring the rest of the stream to our inbox."""
        if not self.streams or self.is_over:
            return None
        return subjects.A2A_FOLLOW, {"frame": self.message.envelope, "taskId": self.task_id}


def call_for(message: Outgoing, signer: str | None, dialect: Dialect, copies: int) -> PendingCall:
    kind = A2aCall if frames.member(message.envelope, "method") else PendingCall
    return kind(message, signer, dialect, copies)
