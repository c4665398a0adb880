"""What the screens show: a board, and how far it can be believed."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Protocol

from meshwatch.engine.board import Board, Row
from meshwatch.engine.events import Decision, Verdict
from meshwatch.engine.options import loops
from meshwatch.model.result import Status
from meshwatch.model.timeline import Marker

if TYPE_CHECKING:
    from meshwatch.store.bundle import Cover


class Controls(Protocol):
    """The part of a monitor that the view works."""

    async def run(self) -> None: ...
    def stop(self) -> None: ...
    def rerun(self, id: str) -> None: ...
    def rerun_all(self) -> None: ...
    def cancel(self, id: str) -> None: ...
    def pause(self, paused: bool) -> None: ...
    def mark(self, text: str) -> None: ...


class Source(ABC):
    def __init__(self, board: Board) -> None:
        self.board = board
        self.last_marker: Marker | None = None
        """The operator's or an automatic one."""
        self.cover: Cover | None = None
        """Set when this is a bundle, and nothing is live."""
        self.failure: BaseException | None = None

    @property
    @abstractmethod
    def controls(self) -> Controls:
        """Raises InputError, with the reason, if nothing is running."""

    def is_stale(self, row: Row, now: float) -> bool:
        if row.result and self.failure:
            return True
        # Any pass is stale during an outage, but a red that the outage causes is news.
        if self.board.outage and row.finished is not None and row.recent[-1].in_outage:
            return self.board.is_stale(row, now) and not row.recent[-1].status.is_red
        return self.board.is_stale(row, now)

    def verdict(self, now: float) -> Verdict:
        """The engine's, unless the engine has died or hangs and so cannot take it back."""
        board = self.board
        if self.failure and board.verdict.decision is not Decision.ROLL_BACK:
            return Verdict(Decision.HOLD, "nothing is being watched")
        if board.verdict.decision is Decision.PROCEED and any(
            board.expected(id) is Status.PASS
            and loops(row.check, board.target)
            and self.is_stale(row, now)
            for id, row in board.rows.items()
        ):
            return Verdict(Decision.HOLD, "stale results")
        return board.verdict
