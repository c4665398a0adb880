"""Counting the tasks that end, from the task manager's lifecycle events, which hold no content."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from meshwatch.agent.client import Client
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.fleet import TaskTally
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import dig
from meshwatch.protocol.keys import is_public_key
from meshwatch.wire.errors import BadAnswer, NotGranted, Silence, Throttled
from meshwatch.wire.link import Delivery, Link
from meshwatch.wire.waiting import first_of

_KEPT = 5000
_ASK_AGAIN_SECONDS = 30


class _Ending(NamedTuple):
    at: float
    signer: str
    failed: bool


class TaskEndings:
    SUBJECTS = (subjects.event("task", "completed"), subjects.event("task", "failed"))

    def __init__(self, session: Session, clock: Callable[[], float]) -> None:
        self._session, self._clock = session, clock
        self._endings: deque[_Ending] = deque(maxlen=_KEPT)
        self._managers: set[str] = set()
        """Anyone may publish an event, so only these keys' count. A restart can change the key."""
        self._stranger = asyncio.Event()

    def tally(self, since: float) -> TaskTally:
        counted = [it for it in self._endings if it.at >= since and it.signer in self._managers]
        return TaskTally(
            len(counted), sum(it.failed for it in counted), round(self._clock() - since, 1)
        )

    async def learn_signers(self, access: Access, link: Link) -> None:
        """Runs until the link is lost."""
        asker = Client(link, self._session.keyring.derive("task-events"), access.dialect)
        while True:
            await first_of(self._stranger, link.closed)
            self._stranger.clear()
            with suppress(Silence, BadAnswer, NotGranted, Throttled):
                # Even its refusal shows the task manager's key.
                self._managers.add((await asker.call(subjects.task_get("mw-none"), {}))["from"])
            await first_of(link.closed, within=_ASK_AGAIN_SECONDS if self._managers else 1)

    def on_delivery(self, delivery: Delivery) -> None:
        with suppress(ProtocolError):
            event = envelope.read_verified(delivery.data, self._session.survey.dialect)
            if not self._is_ours(dig(event, "payload", "data")):
                failed = dig(event, "payload", "event_type") == "failed"
                self._endings.append(_Ending(self._clock(), event["from"], failed))
                if event["from"] not in self._managers:
                    self._stranger.set()

    def _is_ours(self, task: object) -> bool:
        """Our checks fail tasks on purpose."""
        parties = (dig(task, "requester"), dig(task, "responder"))
        return str(dig(task, "task_id")).startswith("mw") or any(
            is_public_key(it) and self._session.keyring.has_leased(it) for it in parties
        )
