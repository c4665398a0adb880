"""The short report at the end of a rollout: as text, JSON, Markdown or a page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from meshwatch.engine.board import Board
from meshwatch.model.coverage import AGENTS, BROKERS, CONFORMANCE, LIMITS, Owed, State
from meshwatch.model.records import dump
from meshwatch.model.result import BUILT_IN
from meshwatch.model.text import few, printable, span
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.fleet import describe_tasks, fleet_json
from meshwatch.reports.markdown import escaped
from meshwatch.reports.structured import SCHEMA, target_json
from meshwatch.reports.verdict_page import verdict_html
from meshwatch.reports.verdicts import verdict_json
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.verdict.decision import Reason, Verdict

_FATES = {State.SHOWN: "survived", State.FAILED: "lost"}


def rollout_text(outcome: RolloutOutcome) -> str:
    lines = [str(outcome.verdict), ""]
    for label, said in _sections(outcome):
        lines += (f"{'' if place else label:<13}{line}" for place, line in enumerate(said))
    return "\n".join(map(printable, lines)).rstrip()


def preparation(outcome: RolloutOutcome) -> list[str]:
    """What was planted, left out or cannot be seen, as of the marker before the deploy."""
    owed = outcome.verdict.coverage
    planted = [it.what for it in owed if it.check not in ("", LIMITS) and it.state is State.SHOWN]
    lines = [
        *([f"planted: {', '.join(planted)}"] if planted else []),
        *(f"left out: {it}" for it in _left_out(owed)),
        *(str(it) for it in owed if it.what == AGENTS and it.state is State.SHOWN),
        *(f"this will hold, unless it changes: {it}. {it.remedy}" for it in owed if it.is_open),
    ]
    return list(map(printable, lines))


def verdict_markdown(verdict: Verdict, name: str = "") -> str:
    heading = f"## {verdict.decision}" + f": {escaped(name)}" * bool(name)
    return "\n\n".join([heading, *map(escaped, filter(None, (verdict.reason, verdict.advice)))])


def rollout_markdown(outcome: RolloutOutcome) -> str:
    rows = [
        f"| {label} | {'<br>'.join(map(escaped, said))} |" for label, said in _sections(outcome)
    ]
    return "\n".join(
        [verdict_markdown(outcome.verdict, outcome.name), "", "| | |", "|---|---|", *rows]
    )


def rollout_html(outcome: RolloutOutcome, at: float) -> str:
    told = [(label, line) for label, said in _sections(outcome) for line in said]
    return verdict_html(
        outcome.board, outcome.verdict, at, outcome.name, told, outcome.seconds_away
    )


def gate_json(board: Board, verdict: Verdict, seconds: float, uncleared: str | None = None) -> Json:
    return {
        "schema": SCHEMA,
        "target": target_json(board.target, board.survey),
        "builds": board.builds,
        **verdict_json(verdict),
        "uncleared_roll_back": uncleared,
        "sweeps": board.sweep.number if board.sweep else 0,
        "duration_ms": round(seconds * 1000, 1),
        "incidents": [dump(incident) for incident in board.incidents],
        "results": [row.result.to_json() for row in board.rows.values() if row.result],
    }


def rollout_json(outcome: RolloutOutcome) -> Json:
    """What a rollout adds to a gate's report."""
    return {
        "name": outcome.name,
        "began": outcome.began,
        "deploy": outcome.deploy and dump(outcome.deploy),
        "builds_before": outcome.builds_before,
        "signs": outcome.signs,
        "seconds_away": outcome.seconds_away,
        "witnesses": [
            {
                "id": it.check,
                "what": it.what,
                "state": _FATES.get(it.state, "not covered"),
                "detail": it.detail,
            }
            for it in outcome.verdict.coverage
            if it.check
            and (it.is_open or it.check in outcome.board.rows or it.state is State.SHOWN)
        ],
        "fleet": outcome.fleet and fleet_json(outcome.fleet),
    }


def _sections(outcome: RolloutOutcome) -> list[tuple[str, list[str]]]:
    owed = outcome.verdict.coverage
    unknown = [it for it in owed if it.state is State.UNKNOWN]
    if not outcome.began:
        never = outcome.verdict.kind is not Reason.NO_BEFORE
        sections = {
            "Deploy": ["not started"] * never,
            "Not covered": _by_detail(it for it in unknown if not it.pending),
        }
        return [(label, said) for label, said in sections.items() if said]
    deploy, fleet = outcome.deploy, outcome.fleet
    witnesses = [it for it in owed if it.check not in ("", LIMITS)]
    limits = (it for it in owed if it.check == LIMITS and it.state in _FATES)
    seen = {it.what: it.detail for it in owed if it.state in _FATES and not it.check}
    sections = {
        "Deploy": [f"{deploy.failure or 'exited 0'} after {span(deploy.seconds)}"]
        if deploy
        else [],
        "Seen": [few(dict.fromkeys(outcome.signs), 6) or "nothing was seen to change"],
        "Builds": list(_builds(outcome.builds_before, outcome.board.builds)),
        "Away": list(_away(outcome.seconds_away)),
        "Checks": [seen.get(CONFORMANCE, "")],
        "Brokers": [seen.get(BROKERS, "")],
        "Lost": [str(it) for it in witnesses if it.state is State.FAILED],
        "Survived": [", ".join(it.what for it in witnesses if it.state is State.SHOWN)],
        "Limits": [it.detail if it.is_open else "none is tighter" for it in limits],
        "Traffic": [f"{it.path}: {it.detail}" for it in owed if it.path and it.state in _FATES],
        "Fleet": [seen[AGENTS], *(fleet.unseen if fleet else ())] if AGENTS in seen else [],
        "Tasks": [describe_tasks(fleet)] if fleet else [],
        "Slower": [str(it) for it in outcome.verdict.slow] or ["nothing"],
        "Not covered": _by_detail(unknown),
        "Left out": _left_out(owed),
    }
    return [(label, said) for label, said in sections.items() if any(said)]


def _left_out(owed: Iterable[Owed]) -> list[str]:
    return _by_detail(it for it in owed if it.state is State.LEFT_OUT)


def _by_detail(owed: Iterable[Owed]) -> list[str]:
    """One line for all that have the same cause."""
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for it in owed:
        labels[it.detail or "not seen before the verdict"].append(it.label)
    return [f"{', '.join(named)}: {detail}" for detail, named in labels.items()]


def _builds(before: dict[str, str], after: dict[str, str]) -> Iterator[str]:
    for part in before | after:
        was, now = before.get(part, "unknown"), after.get(part, "unknown")
        if not was == now == BUILT_IN:
            yield f"{part}: {was}, unchanged" if was == now else f"{part}: {was} → {now}"


def _away(seconds: dict[str, float]) -> Iterator[str]:
    if seconds:
        away = (f"{part} {lapse:g} s" for part, lapse in seconds.items() if lapse)
        yield ", ".join(away) or "no part was seen to be away"
