"""The fleet for people and for programs."""

from meshwatch.model.fleet import ENOUGH_TASKS, Fleet, FleetAgent
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.document import aligned


def fleet_table(fleet: Fleet) -> str:
    lines = aligned(("AGENT", "VERSION", "NODE", "STATE"), [_row(it) for it in fleet.agents])
    return "\n".join([*([*lines, ""] if fleet.agents else ()), str(fleet), *fleet.unseen])


def fleet_json(fleet: Fleet) -> Json:
    tasks = {"before": fleet.tasks_before, "after": fleet.tasks}
    return {
        "at": instant(fleet.at),
        "summary": str(fleet),
        "expected": len(fleet.expected),
        "missing": [agent.name for agent in fleet.missing],
        "complete": fleet.complete,
        "unseen": fleet.unseen,
        "tasks": {
            when: it and {"ended": it.ended, "failed": it.failed} for when, it in tasks.items()
        },
        "agents": [
            {
                "key": it.key,
                "name": it.name,
                "version": it.version,
                "version_before": it.version_before or None,
                "node": it.node,
                "online": it.online,
                "state": it.state,
                "answers": it.answers,
            }
            for it in fleet.agents
        ],
    }


def describe_tasks(fleet: Fleet) -> str:
    before, after = fleet.tasks_before, fleet.tasks
    if before is None or min(before.ended, after.ended) < ENOUGH_TASKS:
        ended = f"{before.ended if before else 0} before, {after.ended} after"
        return f"too few ended to compare ({ended})"
    return f"{before} failed before, {after} after"


def _row(agent: FleetAgent) -> tuple[str, str, str, str]:
    answer = {None: "", True: ", answers", False: ", does not answer"}[agent.answers]
    node = f"{agent.node[:8]}…" if agent.node else "-"
    return agent.name, agent.versions or "-", node, agent.state + answer
