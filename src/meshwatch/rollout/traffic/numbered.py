"""The numbered traffic of one rollout, on all its paths."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from meshwatch.engine.watch.pacing import Pacer
from meshwatch.mesh.session import Session
from meshwatch.model.text import brief
from meshwatch.model.traffic import Fate, PathCount, TrafficCounted
from meshwatch.rollout.traffic.ledger import joined
from meshwatch.rollout.traffic.opening import Opening
from meshwatch.rollout.traffic.routes import PATHS
from meshwatch.wire.waiting import end_tasks, uninterrupted

# A stock server raises an alert about an hour-old mailbox that its audit has not attached to, and
# it may never attach to that of a key which has had one before.
_LONGEST_UNAUDITED = 2700
_RETRY_SECONDS = 60


class NumberedTraffic:
    """`session` must have been surveyed. Call `stop()` however the rollout ends."""

    def __init__(self, session: Session, pacer: Pacer, paths: Collection[str]) -> None:
        self._paths = [_Path(session, pacer, it) for it in PATHS if it in paths]

    async def start(self) -> None:
        """Return once each path is sending or cannot. Another call tries the latter again."""
        await asyncio.gather(*(it.start() for it in self._paths))

    async def account(self) -> TrafficCounted:
        """Read back all that is confirmed so far. The sending goes on."""
        return TrafficCounted(tuple(await asyncio.gather(*(it.account() for it in self._paths))))

    async def stop(self) -> list[str]:
        """Gives what could not be removed, which stays in the journal."""
        left = await uninterrupted(asyncio.gather(*(it.stop() for it in self._paths)))
        return [thing for things in left for thing in things]


class _Path:
    def __init__(self, session: Session, pacer: Pacer, name: str) -> None:
        self._session, self._pacer, self._name = session, pacer, name
        self._openings = [Opening(session, pacer, name)]
        """The first is the one that counts. A second is about to take over."""
        self._finished = PathCount(name)
        self._left_behind: list[str] = []
        self._renewing: list[asyncio.Task[None]] = []
        self._turn = asyncio.Lock()

    async def start(self) -> None:
        async with self._turn:
            if (opening := self._openings[0]).sender is None:
                await opening.start()
            if opening.sender and not self._renewing:
                self._renewing = [asyncio.create_task(self._keep_audited())]

    async def account(self) -> PathCount:
        async with self._turn:
            count = joined(self._finished, await self._openings[0].account())
        trouble = self._session.target.in_own_terms(brief(count.trouble)) if count.trouble else ""
        return replace(count, trouble=trouble, check=PATHS[self._name].checks[-1])

    async def stop(self) -> list[str]:
        await end_tasks(self._renewing)
        return [
            *self._left_behind,
            *[it for opening in self._openings for it in await opening.stop()],
        ]

    async def _keep_audited(self) -> None:
        await asyncio.sleep(_LONGEST_UNAUDITED)
        while (sender := self._openings[0].sender) and await sender.awaits_audit():
            await asyncio.sleep(_LONGEST_UNAUDITED if await self._hand_over() else _RETRY_SECONDS)

    async def _hand_over(self) -> bool:
        """Go on in a new mailbox, once all in the old one is accounted for."""
        self._openings.append(Opening(self._session, self._pacer, self._name))
        old, ended = self._openings
        await ended.start()
        async with self._turn:
            count = await old.account()
            if ended.sender and count.storing and not count.window(Fate.MISSING):
                self._finished, ended = joined(self._finished, count), old
                self._openings.reverse()
        self._left_behind += await uninterrupted(ended.stop())
        return self._openings.pop() is old
