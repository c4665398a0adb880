"""One standing connection for the mesh's events about agents and tasks."""

import asyncio
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from meshwatch.fleet.task_endings import TaskEndings
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.roll_call import Departure
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Delivery
from meshwatch.wire.tap import NoTap

_REAPED = "agent_reaped"
_ENDS = tuple(subjects.event("registry", it) for it in ("agent_deregistered", _REAPED))
_ARRIVALS = (subjects.event("registry", "agent_registered"),)
_KEPT = 5000
_KEPT_SECONDS = 300.0
_RECONNECT_SECONDS, _REFUSED_SECONDS = 2, 300


class _Heard(NamedTuple):
    at: float
    signer: str
    agent: str
    reaped: bool


class Announcements:
    def __init__(
        self, session: Session, clock: Callable[[], float], on_departure: Callable[[], None]
    ) -> None:
        self.endings = TaskEndings(session, clock)
        self.tried = asyncio.Event()
        """Set once it listens, or has failed to."""
        self._session, self._clock, self._on_departure = session, clock, on_departure
        self._heard: deque[_Heard] = deque(maxlen=_KEPT)
        self._registered: deque[str] = deque(maxlen=_KEPT)

    async def listen(self) -> None:
        while True:
            pause, began = float(_RECONNECT_SECONDS), self._clock()
            try:
                async with Access(self._session, NoTap(self._session.target.patience)) as access:
                    await self._follow(access)
            except (Missing, Unusable):
                pause = _REFUSED_SECONDS
            except (WireError, OSError):
                pause -= self._clock() - began  # A goodbye is not repeated, so waste no time.
            self.tried.set()
            await asyncio.sleep(max(pause, 0))

    def departures(self, registry_keys: Container[str], agents: Container[str]) -> list[Departure]:
        """Take those that are about `agents`. Anyone may publish an event, so only the registry's
        count. The rest are kept for a while, until the next roll call has shown who is who."""
        now, taken = self._clock(), []
        for it in [self._heard.popleft() for _ in range(len(self._heard))]:
            if it.signer in registry_keys and it.agent in agents:
                taken.append(Departure(it.agent, it.reaped, now - it.at))
            elif now < it.at + _KEPT_SECONDS:
                self._heard.append(it)
        return taken

    def any_registered_again(self, agents: Container[str]) -> bool:
        """Since the last call. It is only a reason to look, so it need not be verified."""
        registered = [self._registered.pop() for _ in range(len(self._registered))]
        return any(it in agents for it in registered)

    async def _follow(self, access: Access) -> None:
        credential = self._session.credential()
        wanted = {
            self._departed: _ENDS,
            self._arrived: _ARRIVALS,
            self.endings.on_delivery: TaskEndings.SUBJECTS,
        }
        granted = {
            callback: patterns
            for callback, patterns in wanted.items()
            if all(credential.permits("subscribe", it) for it in patterns)
        }
        if not granted:
            raise Missing("the credential cannot hear events")
        link = await access.connect("events")
        for callback, patterns in granted.items():
            await link.subscribe(*patterns, callback=callback)
        await link.barrier()
        self.tried.set()
        await self.endings.learn_signers(access, link)

    def _arrived(self, delivery: Delivery) -> None:
        self._registered.append(
            str(dig(parse_object(delivery.data), "payload", "data", "agent_id"))[:64]
        )

    def _departed(self, delivery: Delivery) -> None:
        with suppress(ProtocolError):
            event = envelope.read_verified(delivery.data, self._session.survey.dialect)
            agent = dig(event, "payload", "data", "agent_id")
            kind = dig(event, "payload", "event_type")
            # The subject is not signed, so an event of another kind could be sent again on it.
            if isinstance(agent, str) and subjects.event("registry", str(kind)) == delivery.subject:
                self._heard.append(_Heard(self._clock(), event["from"], agent, kind == _REAPED))
                self._on_departure()
