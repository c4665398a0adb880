"""The incidents that stand, and which of them to ring the bell for."""

from collections import defaultdict, deque

from meshwatch.model.facts import BrokerStates, Expectations
from meshwatch.model.status import Cause
from meshwatch.model.timeline import Run
from meshwatch.verdict.incidents import Incident, incidents_of


class Alarms:
    def __init__(self, settle: float) -> None:
        self.incidents: tuple[Incident, ...] = ()
        self._settle = settle
        self._runs: defaultdict[str, deque[Run]] = defaultdict(lambda: deque(maxlen=2))
        self._last_open: dict[str, float] = {}

    def apply(self, run: Run) -> None:
        self._runs[run.check].append(run)

    def rearm(self) -> None:
        """After the operator's marker, every incident rings anew."""
        self._last_open.clear()

    def update(
        self, now: float, expectations: Expectations, brokers: BrokerStates
    ) -> tuple[Incident, ...] | None:
        """Gives the incidents to ring for, or None if nothing has changed.

        A part that comes and goes rings once, until it has been quiet for the settle time.
        """
        reds = (expectations.judge(runs[-1]) for runs in self._runs.values() if _is_red(runs))
        incidents, quiet_since = incidents_of(reds, brokers), now - self._settle
        opened = [
            it for it in incidents if self._last_open.get(it.part, quiet_since) <= quiet_since
        ]
        self._last_open |= dict.fromkeys((incident.part for incident in incidents), now)
        if not opened and _outline(incidents) == _outline(self.incidents):
            return None
        self.incidents = incidents
        return tuple(opened)


def _is_red(runs: deque[Run]) -> bool:
    """A broker refuses connections a moment before it says that it drains, so one refusal alone
    is no incident."""
    *earlier, last = runs
    confirmed = last.cause is not Cause.UNREACHABLE or (earlier and earlier[-1].status.is_red)
    return last.status.is_red and bool(confirmed or last.disturbed)


def _outline(incidents: tuple[Incident, ...]) -> list[object]:
    # The detail holds ids that differ from run to run.
    return [(incident.part, incident.checks, incident.nodes) for incident in incidents]
