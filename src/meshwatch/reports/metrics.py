"""Boards as Prometheus metrics, worked out at each scrape."""

import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from meshwatch import __version__
from meshwatch.engine import clock
from meshwatch.engine.board import Board, Row
from meshwatch.engine.events import NOTIFYING
from meshwatch.model.fleet import AgentState
from meshwatch.model.headroom import Headroom
from meshwatch.model.status import Cause, Change, Status
from meshwatch.verdict.decision import Decision, Verdict

_CHECK_GAUGES = {
    "duration_seconds": "How long the check's latest run took.",
    "last_run_timestamp_seconds": "When the check's latest run began.",
    "regression": "1 if the check is red and the baseline has it passing.",
    "lost_coverage": "1 if the check is skipped and the baseline has it passing.",
    "data_lost": "1 if the check is a witness, and what it stored has been lost.",
    "stale": "1 if the check's latest result is too old to speak for now.",
    "flapping": "1 if the check has lately changed sides and back.",
    "slow": "1 if a part that the check asks has slowed since the marker.",
    "drift": "1 if the check's latest exchange matches no wire snapshot.",
}
_HEADROOM_GAUGES: dict[str, tuple[str, Callable[[Headroom], float | None]]] = {
    "known": ("0 if what is left of it cannot be seen.", lambda it: it.low is not None),
    "low": ("1 if it is running out.", lambda it: it.low),
    "expiry_timestamp_seconds": ("When it expires.", lambda it: it.expires_at),
    "used": ("Bytes of storage in use, or the number of mailboxes.", lambda it: it.used),
    "limit": ("The most that its account allows.", lambda it: it.limit),
}


class Metrics:
    def __init__(self, watches: Sequence[tuple[Board, Verdict]], names: Sequence[str] = ()) -> None:
        """With `names`, only those samples."""
        self._watches, self._names = watches, names

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for board, verdict in self._watches:
            for family in (*_of_checks(board), *_of_watch(board, verdict), *_of_headroom(board)):
                kept = [it for it in family.samples if not self._names or it.name in self._names]
                family.samples = []
                if kept or not self._names:
                    families.setdefault(family.name, family).samples += kept
        return list(families.values())


def _of_checks(board: Board) -> Iterator[Metric]:
    status = _gauge("check_status", "1 for the check's latest status.", "check", "suite", "status")
    nodes = _gauge(
        "node_status", "1 for the check's latest status on a broker.", "check", "node", "status"
    )
    gauges = {
        name: _gauge(f"check_{name}", text, "check", "suite")
        for name, text in _CHECK_GAUGES.items()
    }
    for row in board.rows.values():
        if row.result is None or row.finished is None:
            continue
        labels = [board.target.name, row.check.id, row.check.suite]
        for it in Status:
            status.add_metric([*labels, it], it is row.result.status)
            for node in row.result.nodes:
                nodes.add_metric([*labels[:2], node.name, it], it is node.status)
        for name, value in _values(board, row).items():
            gauges[name].add_metric(labels, value)
    yield from (status, nodes, *gauges.values())


def _values(board: Board, row: Row) -> dict[str, float]:
    assert row.result is not None
    return {
        "duration_seconds": row.result.duration_ms / 1000,
        "last_run_timestamp_seconds": row.result.at,
        "regression": row.result.change is Change.REGRESSION,
        "lost_coverage": row.result.change is Change.LOST_COVERAGE,
        "data_lost": any(it.cause is Cause.LOST for it in row.result.failures),
        "stale": board.is_stale(row, clock.now()),
        "flapping": board.is_flapping(row),
        "slow": board.slowdown(row.check.id) is not None,
        "drift": row.result.drift is not None,
    }


def _of_watch(board: Board, present: Verdict) -> Iterator[Metric]:
    target = board.target.name
    verdict = _gauge("verdict", "1 for the present verdict.", "verdict")
    for decision in Decision:
        verdict.add_metric([target, decision.name.lower()], decision is present.decision)
    reachable = _gauge("mesh_reachable", "0 while no broker can be reached.")
    reachable.add_metric([target], not board.outage)
    info = _gauge("build_info", "The watcher's version.", "version")
    info.add_metric([target, __version__], 1)
    failing = _gauge("notifications_failing", "1 while a receiver or the outbox fails.")
    failing.add_metric([target], any(it.startswith(NOTIFYING) for it in board.warnings))
    yield from (verdict, reachable, info, failing)
    if fleet := board.fleet:
        agents = _gauge("fleet_agents", "Agents in each state at the latest roll call.", "state")
        for state in AgentState:
            agents.add_metric([target, state], sum(it.state is state for it in fleet.agents))
        missing = _gauge("fleet_missing", "Agents that have died, or lost their registration.")
        missing.add_metric([target], len(fleet.missing))
        called = _gauge("last_roll_call_timestamp_seconds", "When that roll call was taken.")
        called.add_metric([target], fleet.at)
        complete = _gauge("fleet_complete", "0 if there may be agents that cannot be seen.")
        complete.add_metric([target], fleet.complete)
        yield from (agents, missing, called, complete)
    if board.sweep is not None:
        swept = _gauge("last_sweep_timestamp_seconds", "When the latest sweep ended.")
        swept.add_metric([target], time.time() - (clock.now() - board.sweep.at))
        sweeps = CounterMetricFamily("meshwatch_sweeps", "Sweeps so far.", labels=["target"])
        sweeps.add_metric([target], board.sweep.number)
        yield from (swept, sweeps)


def _of_headroom(board: Board) -> Iterator[Metric]:
    for name, (text, value_of) in _HEADROOM_GAUGES.items():
        gauge = _gauge(f"headroom_{name}", text, "what", "subject")
        for it in board.headroom:
            if (value := value_of(it)) is not None:
                gauge.add_metric([board.target.name, it.what, it.subject], value)
        yield gauge


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"meshwatch_{name}", text, labels=["target", *labels])
