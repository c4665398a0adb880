"""A verdict for people and for programs."""

from dataclasses import dataclass

from meshwatch.model.records import dump
from meshwatch.model.target import TargetInfo
from meshwatch.model.text import printable
from meshwatch.model.timeline import Marker, Run
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.structured import SCHEMA
from meshwatch.verdict.decision import Verdict

_MOST_RUNS = 5


@dataclass(frozen=True)
class Standing:
    """What `status` reports."""

    target: TargetInfo
    marker: Marker | None
    """The operator's last."""
    verdict: Verdict


def status_json(standing: Standing) -> Json:
    marker = standing.marker
    since = marker and {"at": instant(marker.at), "text": marker.text}
    report = {"schema": SCHEMA, "target": dump(standing.target), "marker": since}
    return report | verdict_json(standing.verdict)


def verdict_json(verdict: Verdict) -> Json:
    return {
        "verdict": verdict.decision,
        "reason": verdict.reason,
        "kind": verdict.kind,
        "advice": verdict.advice,
        "checks": verdict.checks,
        "nodes": verdict.nodes,
        "runs": [run_json(run) for run in verdict.runs],
        "progress": verdict.progress and dump(verdict.progress),
        "slow": [dump(it) for it in verdict.slow],
        "coverage": [
            {"what": it.label, "state": it.state, "detail": it.detail, "remedy": it.remedy}
            for it in verdict.coverage
        ],
    }


def run_json(run: Run) -> Json:
    return {
        "id": run.check,
        "status": run.status,
        "at": instant(run.at),
        "duration_ms": run.duration_ms,
        "detail": run.detail,
        "cause": run.cause,
        "part": run.part,
        "red_nodes": run.red_nodes,
        "drifted": run.drifted,
        "failures": [dump(failure) for failure in run.failures],
    }


def background(verdict: Verdict) -> list[str]:
    """The runs behind a verdict with the rules that they broke, and what to do."""
    lines = []
    for run in verdict.runs[:_MOST_RUNS]:
        rules = ", ".join(dict.fromkeys(it.rule for it in run.new_failures if it.rule))
        nodes = f" on {', '.join(run.red_nodes)}" * bool(run.red_nodes)
        lines.append(f"  {run.check}{nodes}: {run.detail}" + f" [{rules}]" * bool(rules))
    if more := verdict.checks[_MOST_RUNS : len(verdict.runs)]:
        lines.append(f"  also {', '.join(more)}")
    return [printable(line) for line in (*lines, verdict.advice) if line]
