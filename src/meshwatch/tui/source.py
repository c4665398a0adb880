"""What the screens show: a board, and how far it can be believed."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from meshwatch.engine.board import Board, Row
from meshwatch.model.errors import InputError
from meshwatch.tui.trends import Trends
from meshwatch.verdict.decision import Decision, Reason, Verdict
from meshwatch.verdict.freshness import as_it_stands

if TYPE_CHECKING:
    from meshwatch.engine.questions import Question
    from meshwatch.engine.watcher import Order
    from meshwatch.model.result import Result
    from meshwatch.model.timeline import Marker, Run
    from meshwatch.store.bundle import Cover
    from meshwatch.verdict.rollout_status import RolloutStatus


T = TypeVar("T")
DECISION_TONES = {Decision.PROCEED: "pass", Decision.HOLD: "warn", Decision.ROLL_BACK: "fail"}
KEY_PATIENCE = 3
"""Seconds to wait for an answer that keys wait for too."""
_NO_FAULT = (Reason.WAITING, Reason.STALE)


class Happening(NamedTuple):
    """A line of the first screen's log, for an operator who looked away."""

    at: float
    label: str
    tone: str
    text: str


class Source(ABC):
    def __init__(self, board: Board) -> None:
        self.board = board
        self.changed_after = 0
        """The id of the last run before a marker that says the mesh may have changed."""
        self.last_marker: Marker | None = None
        """The operator's or an automatic one."""
        self.happenings: deque[Happening] = deque(maxlen=30)
        self.trends = Trends()
        self.cover: Cover | None = None
        """Set when this is a bundle, and nothing is live."""
        self.failure: BaseException | None = None
        self.quiet_after = math.inf
        """The time by which the watcher has to give its next sign of life."""
        self.asked_readonly = False
        self.attached_to: str | None = None
        """Where the watcher is, as in "at host:9470", if it is not the view's own."""
        self.causes: dict[str, Run] = {}
        """By check, the red runs that the verdict rests on."""
        self.evidence: dict[int, Result] = {}
        """Of those runs, by their ids, as far as it has been read."""

    @property
    def readonly(self) -> bool:
        return self.asked_readonly or not self.board.may_order

    @property
    def takes_orders(self) -> bool:
        """A read-only view may still rerun and pause, if the watcher is its own."""
        return not (self.cover or (self.readonly and self.attached_to))

    @abstractmethod
    def require_orders(self) -> None:
        """Raises InputError, with the reason, if no watcher could take an order now."""

    async def order(self, order: Order) -> None:
        """Raises InputError, with the reason, if it is not known to have been carried out."""
        self.require_orders()

    @abstractmethod
    async def ask(self, question: Question[T], patience: float = 15) -> T:
        """Raises InputError, with the reason, if there is no answer in `patience` seconds."""

    @property
    def behind_verdict(self) -> tuple[str, ...]:
        """The checks that the verdict names, its cause first."""
        verdict = self.board.verdict
        return (*self.causes, *(() if verdict.kind in _NO_FAULT else verdict.checks))

    def mended_cause(self, row: Row) -> Run | None:
        """The run that the verdict rests on, if the row's latest result no longer shows it."""
        cause, latest = self.causes.get(row.check.id), row.result
        shows_it = cause and latest and latest.is_new_red and latest.cause is cause.cause
        return None if shows_it else cause

    def result_to_show(self, row: Row) -> Result | None:
        """The one to show first."""
        cause = self.mended_cause(row)
        return (cause and self.evidence.get(cause.id)) or row.cancelled or row.result

    async def read_evidence(self) -> None:
        from meshwatch.engine.questions import Evidence

        with suppress(InputError):  # The header tells of a history or a watcher that has failed.
            found = {
                run.id: self.evidence.get(run.id) or await self.ask(Evidence(run.check, run.at))
                for run in self.causes.values()
            }
            self.evidence = {id: result for id, result in found.items() if result}

    async def read_trends(self) -> None:
        from meshwatch.engine.questions import PartsLately

        until = self.cover.made_at if self.cover else None

        with suppress(InputError):
            self.trends.recall(await self.ask(PartsLately(until)))

    async def with_messages(self, result: Result, patience: float = 15) -> Result:
        """Events bring a result without them. Raises InputError if they cannot be had."""
        from meshwatch.engine.questions import Evidence

        if result.messages:
            return result
        if (whole := await self.ask(Evidence(result.id, result.at), patience)) is None:
            raise InputError("that run's evidence is no longer kept")
        return replace(result, messages=whole.messages)

    def note_marker(self, marker: Marker) -> None:
        self.last_marker = marker
        if (happening := Happening(marker.at, "⚑", "accent", str(marker))) not in self.happenings:
            self.happenings.append(happening)
        if marker.restarts:
            self.changed_after = marker.after_run

    def is_from_before_marker(self, row: Row) -> bool:
        return bool(row.recent) and 0 < row.recent[-1].id <= self.changed_after

    @property
    def is_stopped(self) -> bool:
        return self.failure is not None or self.board.stopping

    def is_quiet(self, now: float) -> bool:
        return now > self.quiet_after

    def is_away(self, now: float) -> bool:
        """The watcher is ending or silent, but may come back."""
        return self.failure is None and (self.board.stopping or self.is_quiet(now))

    def current_rollout(self, now: float) -> RolloutStatus | None:
        return None if self.is_stopped or self.is_quiet(now) else self.board.rollout

    def is_stale(self, row: Row, now: float) -> bool:
        if row.result and (self.is_stopped or self.is_quiet(now)):
            return True
        # Any pass is stale during an outage, but a red that the outage causes is news.
        if self.board.outage and row.finished is not None and row.recent[-1].in_outage:
            return self.board.is_stale(row, now) and not row.recent[-1].status.is_red
        return self.board.is_stale(row, now)

    def verdict(self, now: float) -> Verdict:
        board, stuck = self.board, self.board.is_stuck(now)
        quiet = self.is_quiet(now)
        return as_it_stands(board.verdict, stopped=self.is_stopped, quiet=quiet, stuck=stuck)
