"""The client's side of `exchange.py`: it runs the deploy here, and a watcher judges it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from meshwatch.engine import clock
from meshwatch.model.errors import InputError, Unanswered
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.records import load
from meshwatch.rollout.request import Request
from meshwatch.rollout.sequence import Deploy
from meshwatch.service.client import RemoteWatcher
from meshwatch.service.exchange import Call, Reply
from meshwatch.wire.waiting import end_tasks, first_of

_RETRY_SECONDS = 0.5
_FIRST_ANSWER_SECONDS = 15.0
_AFTER_INTERRUPT_SECONDS = 5.0


class JudgeClient:
    def __init__(
        self, watcher: RemoteWatcher, request: Request, log: Callable[[str], None]
    ) -> None:
        self._watcher, self._log = watcher, log
        self.call = Call(request)
        self._changed = asyncio.Event()
        self._answered = False
        self._unreachable_since: float | None = None

    def interrupt(self) -> None:
        self._update(interrupted=True)

    async def until_judged(self, deploy: Deploy | None) -> Reply:
        """Raises Unanswered if no verdict can be had. A deploy always runs to its end."""
        deploying: asyncio.Task[None] | None = None
        try:
            while (reply := await self._next_reply()).exit is None:
                if deploy and reply.may_deploy and not deploying:
                    self._update(deploying=True)
                    deploying = asyncio.create_task(self._deploy(deploy))
            return reply
        finally:
            if deploying:
                await deploying

    async def _deploy(self, deploy: Deploy) -> None:
        interrupted = self.call.interrupted
        self._update(deploy=AfterDeploy("was not started") if interrupted else await deploy())

    async def _next_reply(self) -> Reply:
        while True:
            try:
                reply = await self._call()
            except InputError as error:
                # Once the deploy has begun, even a refusal must not end in "bad usage".
                if not (isinstance(error, Unanswered) or self.call.deploying):
                    raise
                self._give_up_if_overdue(str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if reply is None:
                continue
            if self._unreachable_since is not None:
                self._log("the watcher answers again")
            self._answered, self._unreachable_since = True, None
            self.call = replace(self.call, heard=reply.heard)
            if reply.log:
                self._log(reply.log.removesuffix("\n"))
            return reply

    async def _call(self) -> Reply | None:
        """None if it was cut short, to tell the watcher something new at once."""
        self._changed.clear()
        answered = asyncio.Event()
        read: Callable[[object], Reply] = partial(load, Reply)
        calling = asyncio.create_task(self._watcher.call("judge", read, self.call))
        calling.add_done_callback(lambda _: answered.set())
        try:
            await first_of(answered, self._changed, within=None)
            return calling.result() if calling.done() else None
        finally:
            await end_tasks([calling])

    def _give_up_if_overdue(self, why: str) -> None:
        """Raises Unanswered once the watcher has been away for too long."""
        call, now = self.call, clock.now()
        if self._unreachable_since is None:
            self._unreachable_since = now
            self._log(f"{why}; trying again")
        patience = call.request.wishes.timeout
        if call.deploying and call.deploy is None:
            self._unreachable_since = now  # The timeout counts from the command's end.
        elif call.interrupted or not self._answered:
            shorter = _AFTER_INTERRUPT_SECONDS if call.interrupted else _FIRST_ANSWER_SECONDS
            patience = min(patience, shorter)
        if now > self._unreachable_since + patience:
            raise Unanswered(why)

    def _update(self, **changes: object) -> None:
        self.call = replace(self.call, **changes)  # type: ignore[arg-type]
        self._changed.set()
