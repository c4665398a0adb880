"""One message that awaits an answer: which arrivals are its own, and how it ends."""

import asyncio
import time

from meshwatch.agent import answers
from meshwatch.agent.answers import MessageKind
from meshwatch.console.compose import Outgoing
from meshwatch.console.lines import CallOutcome, Ending, abridged
from meshwatch.model.text import brief, counted
from meshwatch.protocol import envelope, manifest, subjects
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.jsontext import Json, dig

PAUSES = ("input_required", "auth_required")
FAILURES = ("failed", "rejected", "exhausted")
# Verifying more as they arrive could make the broker drop us as a slow reader.
MAX_VERIFIED_CHUNKS = 1000


class PendingCall:
    def __init__(
        self, message: Outgoing, signer: str | None, dialect: Dialect, copies: int
    ) -> None:
        self.message = message
        self.signer = signer
        """None for a service, whose key is not known beforehand."""
        self._id: str = message.envelope["id"]
        self.reply = f"_INBOX.{envelope.new_id()}"
        given = message.envelope.get("task_id")
        self.task_id: str | None = given if subjects.is_token(given) else None
        self.endings: list[CallOutcome] = []
        self._last_error: object = None
        self.changed = asyncio.Event()
        """Set when the call ends, or its task's id becomes known."""
        self.heard_at = time.monotonic()
        self._dialect = dialect
        self._copies = copies
        self._progress: str | None = None
        self._chunks = 0
        self._signed_chunks = 0
        self._forged_chunks = 0
        self._ignored = 0
        self._awaits_last_update = False

    @property
    def retry_subject(self) -> str | None:
        """Where to send a registration again that was refused on the common subject."""
        if self.message.subject != subjects.REGISTER:
            return None
        return manifest.retry_subject(self.message.envelope.get("payload"), self._last_error)

    @property
    def is_over(self) -> bool:
        return len(self.endings) >= self._copies

    def owns(self, subject: str, message: Json | None) -> bool:
        if answers.request_id_for(subject, message, {self.reply: self._id}) == self._id:
            return True
        if (task := self.task_id) is None:
            return False
        followed = (subjects.task_update(task), subjects.task_stream(task))
        return subject in followed or dig(message, "task_id") == task

    def nobody_listens(self) -> None:
        held = "; its mailbox may hold the message" if self.message.agent else ""
        text = f"No answer: nobody is listening on {abridged(self.message.subject)}{held}."
        self._end(Ending.NO_ANSWER, text)

    def on_message(self, message: Json | None) -> None:
        """Only a message from the expected signer can end a call: anyone may publish to us."""
        if message is None or message.get("type") != "respond":
            return
        kind = answers.kind_of(message)
        if kind is MessageKind.CHUNK and not answers.is_final_chunk(message):
            self._count_chunk(message)
        elif self._is_genuine(message):
            self._on_answer(kind, message)
        else:
            self._ignored += 1

    def outcome(self, waited: float) -> CallOutcome:
        """How it stands, once it is over or `waited` seconds have passed in silence."""
        if self.endings:
            return self._combined(waited)
        if self._ignored:
            ignored = f"{counted(self._ignored, 'message')} as forged, malformed or another call's"
            return CallOutcome(Ending.BAD_ANSWER, f"No genuine answer: ignored {ignored}.")
        if self._progress:
            text = f"No final answer: {waited:g} s of silence after {self._progress}."
            return CallOutcome(Ending.UNFINISHED, text)
        return CallOutcome(Ending.NO_ANSWER, f"No answer in {waited:g} s.")

    def cancelled(self) -> CallOutcome:
        after = f"after {self._progress}" if self._progress else "with no answer"
        task = f" Task {self.task_id} may still be running." if self.task_id else ""
        return CallOutcome(Ending.CANCELLED, f"Cancelled: the call is unfinished, {after}.{task}")

    def _combined(self, waited: float) -> CallOutcome:
        first, *others = self.endings
        if self._copies == 1:
            return first
        repeat = f": {others[0].text}" if others else f" got no answer in {waited:g} s."
        return CallOutcome(first.ending, f"{first.text} The repeat{repeat}")

    def _is_genuine(self, message: Json) -> bool:
        is_ours = self._names_this_call(message) and self.signer in (None, message.get("from"))
        return is_ours and envelope.is_readable(message, self._dialect)

    def _names_this_call(self, message: Json) -> bool:
        if dig(message, "payload", "chunk_index") is not None:
            return answers.names_stream(message, self._id, self.task_id)
        # A task's update need not name the request.
        is_update = message.get("in_reply_to") is None and self.task_id is not None
        names_task = is_update and message.get("task_id") == self.task_id
        return names_task or envelope.replies_to(message, self._id)

    def _on_answer(self, kind: MessageKind, message: Json) -> None:
        status = dig(message, "payload", "status")
        self._learn_task(message.get("task_id"))
        # The task's update after a stream's final chunk changes the ending only if it is a failure.
        if kind in (MessageKind.ANSWER, MessageKind.ERROR) and self._awaits_last_update:
            self._awaits_last_update = False
            if kind is MessageKind.ANSWER and status not in FAILURES:
                return
            self.endings.pop()
        if kind is MessageKind.ERROR:
            self._last_error = message["error"]
            code = brief(envelope.error_code(message) or message["error"], 80)
            self._end(Ending.ERROR, f"Answered with the error {code}.")
        elif kind is MessageKind.ANSWER or status in (*FAILURES, *PAUSES):
            self._end_in_state(status)
        elif kind is MessageKind.CHUNK:
            self._end_stream(message)
        elif kind is MessageKind.QUEUED:
            self._end(Ending.UNFINISHED, "No answer yet: the message is queued for later.")
        else:
            is_accept = kind is MessageKind.ACCEPT
            self._progressed("the accept" if is_accept else f"the update to {status}")

    def _learn_task(self, task_id: object) -> None:
        if self.task_id is None and subjects.is_token(task_id):
            self.task_id = str(task_id)
            self.changed.set()

    def _end_in_state(self, state: object) -> None:
        """`state` is the task's, as wire 0.3 spells it."""
        if state in PAUSES:
            self._end(Ending.UNFINISHED, f"No final answer: the task has paused as {state}.")
        elif state in (*FAILURES, "canceled"):
            self._end(Ending.ERROR if state in FAILURES else Ending.ANSWERED, f"Answered: {state}.")
        else:
            self._end(Ending.ANSWERED, "Answered.")

    def _count_chunk(self, chunk: Json) -> None:
        self._chunks += 1
        self._progressed(counted(self._chunks, "chunk"))
        # Chunks may be unsigned (§11.6), since the signed final chunk gives their count.
        if chunk.get("sig"):
            self._signed_chunks += 1
            if self._signed_chunks <= MAX_VERIFIED_CHUNKS and not self._is_genuine(chunk):
                self._forged_chunks += 1

    def _end_stream(self, final: Json) -> None:
        came, self._chunks = self._chunks + 1, 0
        self._awaits_last_update = True
        if self._forged_chunks:
            forged = counted(self._forged_chunks, "chunk")
            self._end(Ending.BAD_ANSWER, f"The stream ended, but {forged} failed verification.")
        # After a request that was sent twice, the chunks of two streams may be mixed.
        elif self._copies == 1 and (wrong := answers.miscount(final, came)):
            self._end(Ending.BAD_ANSWER, f"The stream is not whole: it {wrong}.")
        else:
            text = f"Answered in {counted(came, 'chunk')}."
            if self._signed_chunks > MAX_VERIFIED_CHUNKS:
                text += f" Only the first {MAX_VERIFIED_CHUNKS} and the last count as verified."
            self._end(Ending.ANSWERED, text)

    def _progressed(self, what: str) -> None:
        self._progress, self.heard_at = what, time.monotonic()

    def _end(self, ending: Ending, text: str) -> None:
        if len(self.endings) <= self._copies:
            self.endings.append(CallOutcome(ending, text))
        self.heard_at = time.monotonic()
        self.changed.set()
