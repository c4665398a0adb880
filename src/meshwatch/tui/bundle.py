"""A bundle as a source for the screens."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from meshwatch.checks.harness.index import check_index
from meshwatch.engine.board import Board
from meshwatch.engine.events import Recalled
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.questions import Question
from meshwatch.engine.record.recall import recalled
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.model.check_info import CheckInfo, Footprint
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.status import UnderTest
from meshwatch.model.target import Target
from meshwatch.model.timeline import Run
from meshwatch.store.baseline import Baseline
from meshwatch.store.bundle import Bundle
from meshwatch.tui.source import Source
from meshwatch.verdict import flapping

T = TypeVar("T")
_UNKNOWN = CheckInfo(
    "", "other", "", (), UnderTest.OFFLINE, Footprint.CHEAP, 0, 0, "core", False, False
)


class BundleSource(Source):
    def __init__(self, bundle: Bundle) -> None:
        cover, history = bundle.cover, bundle.history
        order = {id: position for position, id in enumerate(check_index())}
        ids = sorted(history.checks(), key=lambda id: order.get(id, len(order)))
        past = [_with_result(recalled(history, id)) for id in ids]
        target = Target(cover.target, urls=cover.urls)
        super().__init__(Board(target, map(_check, past), LoopOptions()))
        baseline = Baseline(Path(), entries=cover.baseline)
        self._history, self.board.baseline = history, baseline
        for event in past:
            self.board.apply(event)
            if event.latest and (event.latest.known or event.latest.waived):
                self.board.rows[event.id].result = event.latest  # The cover has no decisions.
        self.board.builds = cover.builds
        self.board.marker = marker = history.last_operator_marker()
        after, settle = marker.after_run if marker else 0, self.board.options.settle
        runs = [run for it in past for run in it.runs if run.id > after]
        self.board.verdict = flapping.from_runs(runs, baseline.expectations, settle, cover.made_at)
        for marker in history.markers():
            self.note_marker(marker)
        self.cover = cover
        behind = {id: result for id in cover.runs if (result := history.evidence(id))}
        self.causes = {it.id: Run.of(it, id=id) for id, it in behind.items() if it.status.is_red}
        self.evidence = behind

    def require_orders(self) -> None:
        raise InputError("this is a bundle: nothing is running")

    async def ask(self, question: Question[T], patience: float = 15) -> T:
        return cast(T, await asyncio.to_thread(answer_from, self._history, question))


def _check(past: Recalled) -> CheckInfo:
    """As the bundle describes it, since another release may have made it."""
    assert past.latest is not None
    it = past.latest
    known = check_index().get(past.id)
    named = replace(_UNKNOWN, id=past.id, suite=it.suite, title=it.title)
    needs_target = known.needs_target if known else it.under_test is not UnderTest.OFFLINE
    named = replace(named, part=known.part if known else "", needs_target=needs_target)
    return replace(named, sections=it.sections, under_test=it.under_test)


def _with_result(past: Recalled) -> Recalled:
    if past.latest is not None:
        return past
    run, known = past.runs[-1], check_index().get(past.id, _UNKNOWN)
    bare = Result(
        *(past.id, known.suite, known.title, run.status, run.detail),
        *(known.sections, known.under_test, run.at, run.duration_ms),
    )
    return replace(past, latest=bare)
