"""The console: it checks a draft, sends it for real or to a script, and tells how that ended."""

import asyncio
import re
import time
from contextlib import AsyncExitStack
from dataclasses import replace

from meshwatch.console import safeguards
from meshwatch.console.a2a_call import A2aCall, call_for
from meshwatch.console.call import PendingCall
from meshwatch.console.compose import Outgoing, compose
from meshwatch.console.draft import AGENT, OWN_KEY, PRESETS, BadDraft, Draft, Field
from meshwatch.console.lines import CallOutcome, Ending
from meshwatch.console.live import Live
from meshwatch.console.recorder import MessageRecorder
from meshwatch.console.script import Script
from meshwatch.console.scripted import Scripted
from meshwatch.console.transcript import Transcript
from meshwatch.console.transport import Transport, Unsubscribe
from meshwatch.model.mesh import Survey
from meshwatch.model.target import Target
from meshwatch.model.text import counted
from meshwatch.protocol import envelope, naming, subjects
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.jsontext import Json, encode
from meshwatch.wire.errors import NotGranted, WireError
from meshwatch.wire.waiting import end_tasks, first_of

# A mistyped key, or a seed, must not be taken for a name.
_KEY_LIKE = re.compile(r"[A-Za-z0-9]{40}")
LINGER_SECONDS = 0.2
"""After the final answer, for a repeat of it or a stream's closing update."""


class Console:
    """One call at a time. Where a method takes a script, None means a live send."""

    def __init__(
        self,
        target: Target,
        transcript: Transcript,
        *,
        readonly: bool = False,
        survey: Survey | None = None,
        attached: bool = False,
    ) -> None:
        self._attached = attached
        self.target = target
        self.transcript = transcript
        self.readonly = readonly
        self.subscriptions: dict[tuple[Transport, str], Unsubscribe] = {}
        """The subscriptions that stay open between calls, by transport and pattern."""
        self.last_task: tuple[str, str] | None = None
        """The agent and id of the last task that a call followed."""
        self._live = Live(target, survey, transcript.say)
        self._scripted = Scripted(self._live.sender)
        self._recorders = {
            it: MessageRecorder(it, transcript) for it in (self._live, self._scripted)
        }
        self._running: asyncio.Task[CallOutcome] | None = None

    @property
    def last_request(self) -> tuple[str, str] | None:
        """The sender and id of the last request that reached the console's key."""
        return self._recorders[self._live].last_request

    @property
    def why_not_live(self) -> str | None:
        if self._attached:
            return "an attached view has no credential; use `meshwatch send` where there is one"
        if self.readonly:
            return "--readonly forbids a live send"
        return None if self.target.urls else "a live send needs a broker, and none is named"

    def has_to_look_up(self, draft: Draft) -> bool:
        """Whether its agent is a handle, or a name in the fleet of the mesh that is named."""
        given = draft.address.strip()
        is_name = given[:1].isalnum() and given.lower() != OWN_KEY and not _KEY_LIKE.search(given)
        return PRESETS[draft.preset].address == AGENT and (
            naming.is_handle(given) or (is_name and bool(self.target.urls))
        )

    def check(self, draft: Draft, script: Script | None) -> list[Outgoing]:
        """What would be sent, with a stand-in for a key that needs a look-up. It uses no network.
        Raises BadDraft, or Unusable for a bad identity file."""
        if script is None and self.why_not_live:
            raise BadDraft(Field.SWITCHES, self.why_not_live)
        transport = self._scripted if script else self._live
        if self.has_to_look_up(draft):
            draft = replace(draft, address=transport.sender.node.public)
        sender = replace(transport.sender, manifests=self._recorders[transport].manifests)
        messages = compose(draft, sender)
        for message in messages:
            safeguards.check_message(message, sender.key.public, self.target)
        if not messages:
            safeguards.check_subscription(draft.address.strip(), self.target)
        if script:
            script.check(messages[0] if messages else None)
        return messages

    async def send(self, draft: Draft, script: Script | None) -> CallOutcome:
        """Raises InputError, Missing or Unusable if it is refused, and then nothing was sent."""
        if self._running is not None:
            raise BadDraft(Field.SWITCHES, "a call is running: wait for it, or cancel it")
        self.check(draft, script)
        recorder = self._recorders[self._scripted if script else self._live]
        self._running = running = asyncio.create_task(self._attempt(draft, script, recorder))
        try:
            await asyncio.wait([running])
            outcome = self._cancelled(recorder) if running.cancelled() else running.result()
        finally:
            await end_tasks([running])
            call, recorder.call, self._running = recorder.call, None, None
        if call and call.task_id and call.message.agent and not script:
            self.last_task = call.message.agent, call.task_id
        self.transcript.say(outcome.text, simulated=bool(script), ending=outcome.ending)
        await self.transcript.flush()
        return outcome

    async def cancel(self) -> None:
        """Give up the running call or, if there is none, the standing subscriptions."""
        if self._running is not None:
            await end_tasks([self._running])
            return
        while self.subscriptions:
            (transport, pattern), unsubscribe = self.subscriptions.popitem()
            await unsubscribe()
            self.transcript.say(f"no longer listening on {pattern}", simulated=transport.simulated)

    async def close(self) -> bool:
        """Remove what was registered. Gives whether nothing is left on the mesh."""
        if self._running is not None:
            await end_tasks([self._running])
        clean = await self._live.close()
        await self.transcript.flush()
        return clean

    async def _attempt(
        self, draft: Draft, script: Script | None, recorder: MessageRecorder
    ) -> CallOutcome:
        transport = recorder.transport
        try:
            await self._connect(recorder)
            self.check(draft, script)  # The broker has now said how much it carries.
            await transport.learn_dialect()
            if self.has_to_look_up(draft):
                draft = replace(draft, address=await transport.key_of(draft.address.strip()))
            messages = self.check(draft, script)
            if script:
                self._load_script(draft, script)
            if not messages:
                return await self._listen(draft, recorder)
            outcome = await self._exchange(draft, messages, recorder)
            if recorder.call and (bound := recorder.call.retry_subject):
                self.transcript.say("the registry takes this only on the node's own subject")
                again = [replace(self.check(draft, script)[0], subject=bound)]
                outcome = await self._exchange(draft, again, recorder)
        except (WireError, OSError) as error:
            return CallOutcome(Ending.FAILED, f"Failed: {error}.")
        return outcome

    async def _connect(self, recorder: MessageRecorder) -> None:
        transport, earlier = recorder.transport, recorder.transport.closed
        await transport.open(recorder.on_mail)
        if transport.closed is not earlier:
            for lost in [it for it in self.subscriptions if it[0] is transport]:
                del self.subscriptions[lost]
                self.transcript.say(f"the subscription to {lost[1]} ended with its connection")

    def _load_script(self, draft: Draft, script: Script) -> None:
        self._scripted.script = script
        text = f"dry run: nothing leaves this machine; the script is `{script.kind}`"
        if draft.unsigned or draft.altered:
            text += ". A conforming receiver would refuse this message, whatever the script says"
        self.transcript.say(text, simulated=True)

    async def _listen(self, draft: Draft, recorder: MessageRecorder) -> CallOutcome:
        transport, pattern = recorder.transport, draft.address.strip()
        before = recorder.subscribed_count
        async with AsyncExitStack() as subscribed:
            if standing := self.subscriptions.pop((transport, pattern), None):
                await standing()
            subscribed.push_async_callback(
                await transport.subscribe(pattern, recorder.on_subscribed)
            )
            await transport.confirm()
            if draft.wait is not None:
                text = f"listening on {pattern} for {draft.wait:g} s"
                self.transcript.say(text, simulated=transport.simulated)
            if transport is self._scripted:
                self._scripted.play_events(pattern)
            if draft.wait is None:
                self.subscriptions[transport, pattern] = subscribed.pop_all().aclose
                return CallOutcome(Ending.LISTENING, f"Listening on {pattern} until you cancel.")
            await first_of(transport.closed, within=draft.wait)
            await transport.confirm()
        if heard := recorder.subscribed_count - before:
            return CallOutcome(Ending.HEARD, f"Heard {counted(heard, 'message')}.")
        return CallOutcome(Ending.NO_ANSWER, f"Nothing arrived in {draft.wait:g} s.")

    async def _exchange(
        self, draft: Draft, messages: list[Outgoing], recorder: MessageRecorder
    ) -> CallOutcome:
        transport, first, copies = recorder.transport, messages[0], 1 + draft.twice
        call = None
        async with AsyncExitStack() as subscribed:
            if first.awaits_answer:
                signer = first.agent and transport.signer_for(first.agent)
                recorder.call = call = call_for(first, signer, transport.sender.dialect, copies)
                subscribed.push_async_callback(
                    await transport.subscribe(call.reply, recorder.on_mail)
                )
                if first.agent:
                    await self._follow_task(call, recorder, subscribed, updates=True)
            for message in messages * copies:
                reply = call.reply if call and message is first else ""
                await transport.publish(message.subject, message.data, reply)
                recorder.sent(message.subject, message.data)
            if call is None:
                await transport.confirm()
                return CallOutcome(Ending.SENT, "Sent; no answer is due.")
            return await self._await(call, draft.wait or self.target.patience, recorder, subscribed)

    async def _await(
        self,
        call: PendingCall,
        patience: float,
        recorder: MessageRecorder,
        subscribed: AsyncExitStack,
    ) -> CallOutcome:
        transport, followed = recorder.transport, call.task_id
        call.heard_at = time.monotonic()
        while not call.is_over and not transport.closed.is_set():
            if (left := call.heard_at + patience - time.monotonic()) <= 0:
                break
            await first_of(call.changed, transport.closed, within=left)
            call.changed.clear()
            if call.task_id != followed:
                followed = call.task_id
                await self._follow_task(call, recorder, subscribed, updates=False)
        if call.is_over:
            await asyncio.sleep(LINGER_SECONDS)
        else:
            await transport.confirm()  # Raises if the silence is due to the broker or a denial.
        return call.outcome(patience)

    async def _follow_task(
        self,
        call: PendingCall,
        recorder: MessageRecorder,
        subscribed: AsyncExitStack,
        *,
        updates: bool,
    ) -> None:
        # An agent may update a task before we learn its id, so until then listen to every task.
        wanted = (
            {subjects.task_update(call.task_id or "*"): recorder.on_any_update} if updates else {}
        )
        if isinstance(call, A2aCall):
            if call.streams:
                wanted = {}
            if call.task_id and (follow := call.follow_request()):
                await self._ask_to_follow(*follow, recorder, subscribed)
        elif call.task_id:
            wanted[subjects.task_stream(call.task_id)] = recorder.on_mail
        for pattern, listener in wanted.items():
            try:
                subscribed.push_async_callback(
                    await recorder.transport.subscribe(pattern, listener)
                )
            except NotGranted as lack:
                self.transcript.say(f"a task cannot be followed in full: {lack}")

    async def _ask_to_follow(
        self, subject: str, payload: Json, recorder: MessageRecorder, subscribed: AsyncExitStack
    ) -> None:
        """Its answer is only shown: a refusal leaves the call to end in silence."""
        transport, reply = recorder.transport, f"_INBOX.{envelope.new_id()}"
        request = envelope.build("request", transport.sender.key, V0_4, payload=payload)
        subscribed.push_async_callback(await transport.subscribe(reply, recorder.on_mail))
        await transport.publish(subject, data := encode(request), reply)
        recorder.sent(subject, data)

    def _cancelled(self, recorder: MessageRecorder) -> CallOutcome:
        if recorder.call is None:
            return CallOutcome(Ending.CANCELLED, "Cancelled.")
        if recorder.call.is_over:
            return recorder.call.outcome(0)
        return recorder.call.cancelled()
