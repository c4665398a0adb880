"""After the history's file has failed: storing our HOLD or ROLL BACK in it once it works again."""

import asyncio
import time
from contextlib import closing, suppress
from pathlib import Path

from meshwatch.engine import clock
from meshwatch.model.errors import InputError
from meshwatch.model.facts import StoredFact
from meshwatch.store.history import History
from meshwatch.verdict.concerns import unshared
from meshwatch.verdict.decision import Verdict

RETRY_SECONDS = 5.0


class Handover:
    def __init__(self, path: Path, last_fact: int, on_record: Verdict | None) -> None:
        """The file failed after `last_fact`, when `on_record` stood against the mesh."""
        self._path, self._last_fact = path, last_fact
        self._handed = on_record and on_record.reason
        self._trying: asyncio.Future[None] | None = None
        self._next_try = 0.0

    def offer(self, standing: Verdict | None) -> None:
        """Try to store it in the background, since a locked file takes long to refuse."""
        idle = self._trying is None or self._trying.done()
        if idle and standing and standing.reason != self._handed and clock.now() >= self._next_try:
            self._next_try = clock.now() + RETRY_SECONDS
            self._trying = asyncio.ensure_future(asyncio.to_thread(self._store, standing))

    async def finish(self, standing: Verdict | None) -> None:
        if self._trying:
            await self._trying
        if standing and standing.reason != self._handed:
            await asyncio.to_thread(self._store, standing)

    def _store(self, standing: Verdict) -> None:
        with suppress(InputError), closing(History(self._path)) as history:
            marked = any(it.is_operator_marker for it in history.facts(self._last_fact))
            concern = unshared(standing, marked_since=marked)
            history.append([(StoredFact(concern, uptime=clock.now(), at=time.time()), None)])
            self._handed = standing.reason
