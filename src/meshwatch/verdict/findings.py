"""Wrong answers and long silences, which count until the next marker, whoever saw them.

A wrong answer holds, and rolls back if the next run repeats it. A silence rolls back only when it
outlasts the settle time. While a broker restarts, the services behind it give wrong answers too,
so those count as silences. Each run is taken as it was judged when it was stored, so no later
change to the baseline clears a ROLL BACK.
"""

from collections import defaultdict
from collections.abc import Container, Iterator

from meshwatch.model.facts import Expectations, StoredFact, WatchBegan
from meshwatch.model.status import UNSETTLED, Cause, Failure, Status, UnderTest
from meshwatch.model.text import clock_time, span
from meshwatch.model.timeline import Marker, Run
from meshwatch.verdict.decision import Decision, Reason, Verdict, because_of, what_happened
from meshwatch.verdict.novelty import Passed, used_to_pass

_WHOLE_MESH = ""


class Findings:
    def __init__(self, marker: Marker | None = None, before: Passed | None = None) -> None:
        self._marker, self._before = marker, before or {}
        self._wrong: dict[tuple[str, Failure], StoredFact[Run]] = {}
        """The first run of each check with each wrong answer."""
        self._repeated: dict[str, tuple[StoredFact[Run], StoredFact[Run]]] = {}
        self._outlasted: dict[str, tuple[StoredFact[Run], StoredFact[Run], float]] = {}
        self._streaks: dict[tuple[str, str], StoredFact[Run]] = {}
        """By set-up and check, the first wrong answer since it was last right."""
        self._silences: defaultdict[tuple[str, str], dict[tuple[str, str], StoredFact[Run]]] = (
            defaultdict(dict)
        )
        """By set-up and check, where each watcher's silence on each node began. So a roll's three
        short silences are not taken for one long one."""

    def apply(self, entry: StoredFact[Run], watch: WatchBegan) -> None:
        """`watch` describes the process that made the run."""
        run = entry.fact
        track = watch.setup, run.check
        for failure in run.wrong_answers:
            # With no baseline yet, what `run` finds is the starting point and no regression.
            if watch.loops or run.is_required or failure.cause is not Cause.VIOLATION:
                self._wrong.setdefault((run.check, failure), entry)
        if run.wrong_answers:
            first = self._streaks.setdefault(track, entry)
            # Overlapping runs in two processes may share one glitch, so they confirm nothing.
            later = first.watcher == entry.watcher or began_after(entry, first.number)
            if first is not entry and later and used_to_pass(run, self._before):
                self._repeated.setdefault(run.check, (first, entry))
        elif is_clean(run):
            self._streaks.pop(track, None)
        self._time_silence(entry, self._silences[track], watch.settle)

    def forget_silences(self, watcher: str) -> None:
        for silences in self._silences.values():
            for key in [key for key in silences if key[0] == watcher]:
                del silences[key]

    def roll_back(self, retried: Container[str] = ()) -> Verdict | None:
        """A ROLL BACK, if any. Checks in `retried` are being rerun, so only their losses count."""
        found = [
            *((run, Reason.FORBIDDEN, "") for run in self._first(Cause.FORBIDDEN)),
            *((run, Reason.LOST, "") for run in self._first(Cause.LOST)),
            *((it.fact, Reason.REGRESSED, ", regressed") for it, _ in self._repeated.values()),
            *(
                (it.fact, Reason.UNANSWERED, f", unanswered for over {span(settle)}")
                for _, it, settle in self._outlasted.values()
            ),
        ]
        found = [it for it in found if it[1] is Reason.LOST or it[0].check not in retried]
        if not found:
            return None
        # The services stand on the brokers, so a broker's red is the likelier cause.
        order = list(Reason).index
        found.sort(
            key=lambda it: (order(it[1]), it[0].under_test is not UnderTest.BROKER, it[0].check)
        )
        run, kind, what = found[0]
        runs = [run for run, _, _ in found]
        return because_of(runs, Decision.ROLL_BACK, kind, self._describe(run, what))

    def hold(self, expectations: Expectations) -> Verdict | None:
        """For a wrong answer that did not come again, unless the baseline now records it."""
        runs = [expectations.judge(entry.fact) for entry in self._wrong.values()]
        if not (runs := [run for run in runs if run.wrong_answers]):
            return None
        # A restart may have kept it from running again. Only a pass since then makes it flapping.
        if any(check == runs[0].check for _, check in self._streaks):
            return because_of(runs, Decision.HOLD, Reason.RED, self._describe(runs[0], ""))
        reason = self._describe(runs[0], ", flapping: it failed")
        return because_of(runs, Decision.HOLD, Reason.FLAPPING, reason)

    def may_be_old(self, run: Run) -> bool:
        """Whether it is a finding of exploring that nothing shows to be new."""
        return bool(run.found) and not used_to_pass(run, self._before)

    def needed_facts(self) -> Iterator[StoredFact[Run]]:
        yield from self._wrong.values()
        yield from self._streaks.values()
        for ends in self._repeated.values():
            yield from ends
        for first, last, _ in self._outlasted.values():
            yield from (first, last)
        for silences in self._silences.values():
            yield from silences.values()

    def _time_silence(
        self,
        entry: StoredFact[Run],
        silences: dict[tuple[str, str], StoredFact[Run]],
        settle: float,
    ) -> None:
        run = entry.fact
        nodes = (run.red_nodes or (_WHOLE_MESH,)) if _is_silent(run) else ()
        # A mesh that we cannot reach at all may be our own network's fault.
        afresh = run.unsettled or run.in_outage
        for watcher, node in list(silences):
            if is_clean(run) or (watcher == entry.watcher and (afresh or node not in nodes)):
                del silences[watcher, node]
        for node in nodes:
            first = silences.setdefault((entry.watcher, node), entry)
            lasted = first is not entry and entry.uptime - first.uptime >= settle
            if lasted and used_to_pass(run, self._before):
                self._outlasted.setdefault(run.check, (first, entry, settle))

    def _first(self, cause: Cause) -> list[Run]:
        runs = (it.fact for (_, failure), it in self._wrong.items() if failure.cause is cause)
        return [run for run in runs if not self.may_be_old(run)]

    def _describe(self, run: Run, what: str) -> str:
        after = ""
        if marker := self._marker:
            lapse = f" {span(run.at - marker.at)}" if run.at >= marker.at else ""
            after = f',{lapse} after "{marker.text}"'
        return f"{what_happened(run)}{what} at {clock_time(run.at)}{after}"


def began_after(entry: StoredFact[Run], number: float) -> bool:
    """Whether a run began once the fact with this number was on record."""
    run = entry.fact
    return (entry.number if run.after is None else run.after) >= number


def is_clean(run: Run) -> bool:
    """Whether it ran, and found nothing new."""
    return run.status is not Status.SKIP and not run.is_new_red


def _is_silent(run: Run) -> bool:
    causes = {failure.cause for failure in run.new_failures}
    # That we cannot connect is the mesh's doing only when one broker is down and others are not.
    down = Cause.UNREACHABLE in causes and run.disturbed and run.red_nodes
    return not run.wrong_answers and bool(down or causes & {*UNSETTLED, Cause.VIOLATION})
