"""Reds with one likely cause, told as one incident."""

from collections import defaultdict

from meshwatch.engine.board import Board
from meshwatch.engine.events import Incident, IncidentsChanged
from meshwatch.model.result import Cause, Result


class Incidents:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._last_open: dict[str, float] = {}

    def forget(self) -> None:
        self._last_open.clear()

    def update(self, now: float) -> IncidentsChanged | None:
        """A part that comes and goes rings once, until it has been quiet for the settle time."""
        incidents = self._current()
        quiet_since = now - self._board.options.settle
        opened = [
            it for it in incidents if self._last_open.get(it.part, quiet_since) <= quiet_since
        ]
        self._last_open |= dict.fromkeys((incident.part for incident in incidents), now)
        if opened or _outline(incidents) != _outline(self._board.incidents):
            return IncidentsChanged(incidents, tuple(opened))
        return None

    def _current(self) -> tuple[Incident, ...]:
        board = self._board
        by_part: defaultdict[str, list[Result]] = defaultdict(list)
        if board.down:
            by_part["broker"] = []
        for row in board.rows.values():
            result = row.result
            if row.finished is None or result is None or not result.status.is_red:
                continue
            if result.expected and result.expected.is_red and result.cause is not Cause.UNUSABLE:
                continue
            silent = result.cause in (Cause.SILENCE, Cause.UNREACHABLE, Cause.CLEANUP)
            part = "broker" if silent and row.recent[-1].disturbed else result.part
            by_part[part or result.under_test].append(result)
        return tuple(self._incident(part, reds) for part, reds in sorted(by_part.items()))

    def _incident(self, part: str, reds: list[Result]) -> Incident:
        board = self._board
        down = board.down if part == "broker" else ()
        nodes = sorted({*down, *(node for result in reds for node in result.red_nodes)})
        detail = (
            (board.outage or "cannot be reached")
            if down
            else max(reds, key=lambda it: it.gravity).detail
        )
        return Incident(part, tuple(result.id for result in reds), tuple(nodes), detail)


def _outline(incidents: tuple[Incident, ...]) -> list[object]:
    # The detail holds ids that differ from run to run.
    return [(incident.part, incident.checks, incident.nodes) for incident in incidents]
