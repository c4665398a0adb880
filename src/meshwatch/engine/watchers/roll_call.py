"""A roll call on request, apart from those of any loop."""

import asyncio
import math
import time
from contextlib import closing, suppress
from dataclasses import replace

from meshwatch.engine import clock
from meshwatch.engine.questions import RollCallAnswer
from meshwatch.fleet.roll_call import RollCall
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Fact, StoredFact, WatchBegan
from meshwatch.model.fleet import Fleet
from meshwatch.model.target import Target
from meshwatch.store.history import existing_history
from meshwatch.verdict.agents import FleetJudge
from meshwatch.wire.errors import WireError
from meshwatch.wire.tap import NoTap

_SHARED_SECONDS = 10.0


class SharedRollCall:
    """However many readers ask, the mesh is asked only now and then."""

    def __init__(self, target: Target) -> None:
        self._target, self._last, self._called = target, RollCallAnswer(None), -math.inf
        self._turn = asyncio.Lock()

    async def answer(self) -> RollCallAnswer:
        async with self._turn:
            if clock.now() > self._called + _SHARED_SECONDS:
                try:
                    self._last = RollCallAnswer(await _call_roll(self._target))
                except WireError as error:
                    self._last = RollCallAnswer(None, str(error))
                self._called = clock.now()
            return self._last


async def _call_roll(target: Target) -> Fleet:
    """It is judged against the record, but adds nothing to it."""
    session, entries = Session(target), list[StoredFact[Fact]]()
    await take_survey(session)
    with suppress(InputError), closing(existing_history(target)) as history:
        entries = history.facts() if target.source != "lab" else []
    # The last loop's settle time, so that it calls missing those that the last verdict did.
    watches = (it.fact for it in reversed(entries) if isinstance(it.fact, WatchBegan))
    settle = next((it for it in watches if it.loops), WatchBegan()).settle
    judge, call = FleetJudge(WatchBegan(settle=settle)), RollCall(session, clock.now, settle)
    for entry in entries:
        judge.apply(entry)
    tasks = judge.roster.tasks
    async with Access(session, NoTap(target.patience)) as access:
        result = await call.take(access, judge.roster)
        judge.apply(StoredFact(replace(result, tasks=tasks), 0, "", clock.now(), time.time()))
    fleet = judge.fleet()
    assert fleet is not None
    return fleet
