"""A loop's events as lines, for `watch` and `gate`."""

import time

from meshwatch.engine import events
from meshwatch.model.text import clock_time, printable
from meshwatch.reports.text import describe_parts, describe_target, explanation, result_line


class Narrator:
    def __init__(self) -> None:
        self._last: dict[object, str] = {}

    def result(self, event: events.CheckFinished) -> str:
        lines = [result_line(event.result), *(f"{'':30}{it}" for it in explanation(event.result))]
        return f"{clock_time(time.time())} " + "\n".join(lines)

    def news(self, event: events.Event) -> list[str]:
        """What an event other than a result has to say, unless it was the last said of its kind."""
        lines = []
        for topic, text in _told(event).items():
            if text and text != self._last.get(topic):
                lines.append(f"{clock_time(time.time())} {printable(text)}")
            if topic is not None:
                self._last[topic] = text
        return lines


def _told(event: events.Event) -> dict[object, str]:
    match event:
        case events.Started(target):
            return {"target": f"watching {describe_target(target)}"}
        case events.MeshSurveyed(facts):
            wire = f"wire {facts.dialect.name} ({facts.dialect_source})"
            return {"facts": ", ".join(filter(None, [wire, facts.release, describe_parts(facts)]))}
        case events.BrokersSeen(servers, down, outage):
            up = [f"{it.name} {it.version}" for it in servers if it.name not in down]
            brokers = ", ".join([*up, *(f"{name} down" for name in down)])
            return {"brokers": f"OUTAGE: {outage}" if outage else brokers and f"brokers: {brokers}"}
        case events.CheckFinished(result):
            outside = {part: build for part, build in result.builds.items() if part != "broker"}
            return {("build", part, build): f"{part}: {build}" for part, build in outside.items()}
        case events.CheckDeferred(id, reason):
            return {("deferred", id): f"{id} {reason}"}
        case events.Marked(marker):
            return {None: f"marker: {marker.text}"}
        case events.VerdictChanged(verdict):
            return {"verdict": str(verdict)}
        case events.IncidentsChanged(_, opened):
            return {None: "; ".join(f"INCIDENT {incident}" for incident in opened)}
        case events.Notice(topic, text):
            return {("notice", topic): text or ""}
    return {}
