"""A watcher in this process: a monitor on the caller's event loop."""

import asyncio
import re
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, assert_never, cast

from meshwatch.engine import events, questions, watcher
from meshwatch.engine.events import Event
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.monitor import Monitor
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.engine.watchers.backlog import Backlog
from meshwatch.engine.watchers.offers import Offers
from meshwatch.engine.watchers.roll_call import SharedRollCall
from meshwatch.lab.remote import RemoteLab
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.text import brief
from meshwatch.store.baseline import Baseline
from meshwatch.store.bundle import bundle_text
from meshwatch.store.history import History
from meshwatch.store.rollout_lock import RolloutLock
from meshwatch.verdict.decision import Verdict

T = TypeVar("T")
Listener = Callable[[Event], None]


class LocalWatcher:
    def __init__(
        self,
        target: Target,
        ids: Sequence[str],
        options: LoopOptions,
        make_monitor: Callable[[Target, Sequence[str], LoopOptions, Listener], Monitor] = Monitor,
    ) -> None:
        """Raises InputError if the baseline or a TLS file is broken."""
        self._target, self._ids = target, ids
        self._backlog, self._offers = Backlog(), Offers(target)
        self._roll = SharedRollCall(target)
        self._has_history = self._paused = False
        self._baseline: Baseline | None = None
        self._verdict: Verdict | None = None
        self._latest: dict[tuple[str, bool], Result] = {}
        """With their messages, by check and whether they count. No history has a cancelled run."""
        self._running: asyncio.Task[None] | None = None
        self._ended = threading.Event()
        self._monitor = make_monitor(target, ids, options, self._on_event)

    async def events(self) -> AsyncIterator[Sequence[Event]]:
        # A task of its own, so that the monitor still cleans up if the reader is cancelled.
        self._running = running = asyncio.create_task(self._monitor.run())
        running.add_done_callback(self._on_end)
        while not running.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(watcher.HEARTBEAT_SECONDS[self._paused]):
                    await self._backlog.has_news.wait()
            yield self._backlog.drain()
        yield self._backlog.drain()
        running.result()

    async def ask(self, question: questions.Question[T]) -> T:
        try:
            return cast(T, await self._answer(question))
        except (Missing, Unusable) as error:
            raise InputError(str(error)) from None

    async def order(self, order: watcher.Order, by: str = "") -> None:
        if isinstance(order, watcher.Rerun | watcher.Cancel) and order.check not in self._ids:
            raise InputError(f"{order.check} is not being watched")
        match order:
            case watcher.Mark(text):
                self._monitor.mark(text, by)
            case watcher.Rerun(check):
                self._monitor.rerun(check)
            case watcher.RerunAll():
                self._monitor.rerun_all()
            case watcher.Recheck():
                await self._monitor.recheck()
            case watcher.Cancel(check):
                self._monitor.cancel(check)
            case watcher.Pause(paused):
                self._monitor.pause(paused)
            case watcher.SwitchFault(name, broken, node):
                await RemoteLab(self._target).switch(name, broken=broken, node=node)
            case watcher.UpdateBaseline():
                await asyncio.to_thread(self._offers.update_baseline, order, by)
            case watcher.AcceptDrift():
                await asyncio.to_thread(self._offers.accept_drift, order, by)
            case watcher.Stop():
                self._monitor.stop()
            case _:
                assert_never(order)
        if by and not isinstance(order, watcher.Mark):
            self._monitor.note(_in_words(order), by)

    def close(self) -> bool:
        self._monitor.stop()
        return self._running is None or self._ended.wait(watcher.CLEANUP_SECONDS)

    async def _answer(self, question: questions.Question[Any]) -> object:
        match question:
            case questions.CallRoll():
                return await self._roll.answer()
            case questions.LabState():
                return await RemoteLab(self._target).state()
            case questions.RolloutUnderway():
                underway = await asyncio.to_thread(RolloutLock(self._target).underway)
                return underway.name if underway else None
            case questions.BaselineChanges():
                causes = self._verdict.runs if self._verdict else ()
                return await asyncio.to_thread(self._offers.of_baseline, self._counted(), causes)
            case questions.Drifts():
                return await asyncio.to_thread(self._offers.of_drift, self._counted())
            case questions.BundleText() if self._baseline:
                record = self._history(), self._baseline, self._verdict
                return await asyncio.to_thread(bundle_text, self._target, *record)
            case questions.Evidence(check, at):
                for counts in (True, False):
                    if (result := self._latest.get((check, counts))) and result.at == at:
                        return result
        return await asyncio.to_thread(answer_from, self._history(), question)

    def _counted(self) -> list[Result]:
        """Each check's latest result that counts."""
        return [result for id in self._ids if (result := self._latest.get((id, True)))]

    def _history(self) -> History:
        if not self._has_history:
            raise InputError("the history is not open yet")
        return self._monitor.history

    def _on_event(self, event: Event) -> None:
        match event:
            case events.HistoryOpened():
                self._has_history = True
            case events.Paused(paused):
                self._paused = paused
            case events.BaselineLoaded(baseline):
                self._baseline = baseline
            case events.VerdictChanged(verdict):
                self._verdict = verdict
            case events.CheckFinished(result):
                self._latest[result.id, result.counts] = result
                event = replace(event, result=replace(result, messages=()))
            case events.Recalled(latest=Result() as result):
                event = replace(event, latest=replace(result, messages=()))
        self._backlog.add(event)

    def _on_end(self, _: object) -> None:
        self._ended.set()
        self._backlog.has_news.set()


def _in_words(order: watcher.Order) -> str:
    match order:
        case watcher.Pause(paused):
            return "pause" if paused else "resume"
        case watcher.SwitchFault(name, broken):
            return brief(f"lab {'break' if broken else 'mend'} {name}", 200)
    words = re.sub("(?<=.)(?=[A-Z])", " ", type(order).__name__).lower()
    return f"{words} {getattr(order, 'check', '')}".strip()
