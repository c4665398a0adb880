"""A loop's events as lines, for `watch` and `gate`."""

import math
import time

from meshwatch.engine import clock, events
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Change
from meshwatch.model.text import clock_time, printable
from meshwatch.reports.text import (
    describe_parts,
    describe_target,
    explanation,
    result_line,
    status_word,
)
from meshwatch.verdict.decision import Reason, Verdict

_QUIET_SECONDS = 15.0


class Narrator:
    def __init__(self) -> None:
        self._last: dict[object, str] = {}
        self._verdict: object = None
        self._verdict_told = -math.inf

    def result(self, event: events.CheckFinished) -> str:
        lines = [result_line(event.result), *(f"{'':30}{it}" for it in explanation(event.result))]
        return f"{clock_time(time.time())} " + "\n".join(lines)

    def news(self, event: events.Event) -> list[str]:
        """The lines for an event other than a result, but none that repeats its topic's last."""
        lines = []
        if isinstance(event, events.VerdictChanged) and not self._is_news(event.verdict):
            return []
        for topic, text in _lines_by_topic(event).items():
            if text and text != self._last.get(topic):
                lines.append(f"{clock_time(time.time())} {printable(text)}")
            if topic is not None:
                self._last[topic] = text
        return lines

    def _is_news(self, verdict: Verdict) -> bool:
        """A wait's progress, or the same red seen again, is logged only now and then."""
        waiting = verdict.kind in (Reason.WAITING, Reason.CONCERN) and bool(verdict.checks)
        outline = verdict.kind, () if waiting else (verdict.checks[:1], verdict.nodes)
        plain = verdict.kind in (Reason.CONCERN, Reason.ROLL, Reason.CLEAN) and not waiting
        if (
            outline == self._verdict
            and not plain
            and clock.now() < self._verdict_told + _QUIET_SECONDS
        ):
            return False
        self._verdict, self._verdict_told = outline, clock.now()
        return True


class PipelineLog(Narrator):
    """Only what has changed, unless it is `verbose`."""

    def __init__(self, *, verbose: bool = False) -> None:
        super().__init__()
        self._verbose = verbose
        self._last_state: dict[str, object] = {}
        self._cut_off: dict[str, bool] = {}
        """Checks that have lost their broker, and whether we said so. Only the first is logged."""

    def news(self, event: events.Event) -> list[str]:
        if isinstance(event, events.CheckFinished):
            if self._verbose:
                return [*super().news(event), self.result(event)]
            return self._change(event.result)
        detail = isinstance(event, events.CheckDeferred | events.MeshSurveyed)
        return [] if detail and not self._verbose else super().news(event)

    def _change(self, result: Result) -> list[str]:
        """A result is a change when it leaves the baseline, and when it comes back."""
        differs = result.is_new_red or result.change is Change.LOST_COVERAGE or result.drift
        state = (result.status, result.cause) if differs else None
        if not result.counts or self._last_state.get(result.id) == state:
            return []
        self._last_state[result.id] = state
        was_cut_off = self._cut_off.pop(result.id, None)
        if differs and result.cause is Cause.UNREACHABLE and result.part == "broker":
            self._cut_off[result.id] = is_told = not self._cut_off
            if not is_told:
                return []
        elif was_cut_off is False and not differs:
            return []
        why = next(explanation(result), result.title) if differs else "as the baseline has it again"
        return [f"{clock_time(time.time())} {status_word(result.status)} {result.id:<4} {why}"]


def _lines_by_topic(event: events.Event) -> dict[object, str]:
    match event:
        case events.Started(target):
            return {"target": f"watching {describe_target(target)}"}
        case events.MeshSurveyed(survey):
            wire = f"wire {survey.wire}"
            return {
                "facts": ", ".join(filter(None, [wire, survey.release, describe_parts(survey)]))
            }
        case events.BrokersSeen(servers, down, outage, roll=None, unheard=()):
            up = [f"{it.name} {it.version}" for it in servers if it.name not in down]
            brokers = ", ".join([*up, *(f"{name} down" for name in down)])
            return {"brokers": f"OUTAGE: {outage}" if outage else brokers and f"brokers: {brokers}"}
        case events.CheckFinished(result):
            outside = {part: build for part, build in result.builds.items() if part != "broker"}
            return {("build", part, build): f"{part}: {build}" for part, build in outside.items()}
        case events.CheckDeferred(id, reason):
            return {("deferred", id): f"{id} {reason}"}
        case events.Marked(marker, cleared):
            past = f", which cleared a {cleared.decision}" if cleared else ""
            return {None: f"marker: {marker}{past}"}
        case events.VerdictChanged(verdict):
            return {"verdict": str(verdict)}
        case events.IncidentsChanged(_, opened):
            return {None: "; ".join(f"INCIDENT {incident}" for incident in opened)}
        case events.HeadroomMeasured(headroom):
            return {it.key: f"warning: {it}" if it.low else "" for it in headroom}
        case events.Notice(topic, text):
            return {("notice", topic): text or ""}
    return {}
