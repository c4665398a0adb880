"""Picking up where an earlier process left off, so that a restart clears no red."""

import time
from collections.abc import Callable
from functools import partial

from meshwatch.engine import clock
from meshwatch.engine.board import RECENT_RUNS, Board
from meshwatch.engine.events import Event, Marked, Recalled
from meshwatch.engine.recorder import Recorder
from meshwatch.engine.verdict import Rollout
from meshwatch.model.timeline import Run
from meshwatch.store.history import History


def recalled(history: History, id: str) -> Recalled:
    runs = history.runs(id, limit=RECENT_RUNS)
    return Recalled(id, tuple(runs), history.evidence(runs[-1].id) if runs else None)


async def recall(
    recorder: Recorder, board: Board, rollout: Rollout, tell: Callable[[Event], None]
) -> None:
    if board.options.gate:
        return
    for event in await recorder.use(lambda history: [recalled(history, id) for id in board.rows]):
        if event.runs:
            tell(event)
    marker = await recorder.use(History.last_operator_marker)
    # Each `--lab` is a new mesh, which the last one's markers and reds say nothing about.
    if marker is None or board.target.source == "lab":
        return
    tell(Marked(marker))
    ago = clock.now() - time.time()
    for id in board.rows:
        ended = marker.at
        for run in await recorder.use(partial(_since_first_red, id=id, since=marker.at)):
            if run.at - ended > board.options.settle:
                rollout.look_away()
            ended = run.at + run.duration_ms / 1000
            rollout.observe(run, ago + ended, may_vouch=False)
    rollout.look_away()


def _since_first_red(history: History, id: str, since: float) -> list[Run]:
    reds = history.runs(id, since=since, reds_only=True)
    return history.runs(id, since=reds[0].at) if reds else []
