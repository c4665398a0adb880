"""The verdict on the terms that real checks give, as one process works it out."""

import pytest

from meshwatch.checks.harness.index import check_index
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.record.terms import terms_of
from meshwatch.model.facts import BrokerStates, Expectations, StartedOver, StoredFact
from meshwatch.model.result import BUILT_IN, Drift, NodeResult
from meshwatch.model.status import Cause, Status
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker, Run
from meshwatch.verdict.activity import Activity
from meshwatch.verdict.alarms import Alarms
from meshwatch.verdict.decision import Decision, Reason
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.judgement import verdict_of
from tests.support import make_result
from tests.verdict.record import UNREACHED, Record

WRONG = {"status": Status.FAIL, "cause": Cause.VIOLATION, "part": "tasks"}
SILENT = {"status": Status.FAIL, "cause": Cause.SILENCE, "part": "registry"}
FORBIDDEN = {"status": Status.FAIL, "cause": Cause.FORBIDDEN, "part": "broker"}


class Story:
    """A rollout on a clock of the test's own, five seconds a sweep."""

    def __init__(self, *ids, baseline=None):
        self.ids = ids or ("c02", "c16")
        checks = [check_index()[id] for id in self.ids]
        terms = terms_of(
            Target("prod", "config", urls=("ws://127.0.0.1:1",)), checks, LoopOptions()
        )
        entries = dict.fromkeys(self.ids, Status.PASS) if baseline is None else baseline
        self.baseline = Expectations("b.json", entries)
        self.fold = Fold("us", terms, self.baseline)
        self.activity, self.alarms = Activity(), Alarms(terms.settle)
        self.now, self._number = 1000.0, 0
        self.record(terms)

    def record(self, fact):
        self._number += 1
        self.fold.apply(StoredFact(fact, self._number, "us", self.now))

    def result(self, id, disturbed=False, in_outage=False, unsettled=False, **fields):
        result = make_result(id, under_test=check_index()[id].under_test, **fields)
        run = Run.of(result, disturbed=disturbed, in_outage=in_outage, unsettled=unsettled)
        self.alarms.apply(run)
        self.record(self.baseline.judge(run))

    def sweep(self, times=1, without=(), **outcomes):
        for _ in range(times):
            self.now += 5
            for id in self.ids:
                if id not in without:
                    self.result(id, **outcomes.get(id, {}))
        return self.verdict

    @property
    def verdict(self):
        return verdict_of(self.fold, self.now, self.activity)


def on_nodes(red):
    return tuple(
        NodeResult(name, "ws://x", "2.9.10", Status.ERROR if name == red else Status.PASS)
        for name in "abc"
    )


def test_it_proceeds_after_three_clean_sweeps_and_not_before():
    story = Story()
    assert story.sweep(2).decision is Decision.HOLD
    assert story.sweep().decision is Decision.PROCEED


def test_it_waits_for_a_metered_check_that_the_baseline_has_passing():
    story = Story()
    assert "waiting for c02" in story.sweep(5, without=["c02"]).reason
    assert story.sweep().decision is Decision.PROCEED


def test_a_cheap_check_slower_than_the_interval_is_counted_once_a_run():
    story = Story("c01", "c16")
    for decision in (Decision.HOLD, Decision.HOLD, Decision.PROCEED):
        story.sweep(2, without=["c01"])
        assert story.sweep(without=["c16"]).decision is decision


def test_it_waits_for_a_new_check_which_could_still_be_red():
    story = Story(baseline={"c16": Status.PASS})
    assert "waiting for c02" in story.sweep(5, without=["c02"]).reason
    assert "does not record it" in story.sweep(5, c02=WRONG).reason


def test_a_regression_holds_once_and_rolls_back_when_it_repeats():
    story = Story()
    story.sweep(3)
    assert story.sweep(c02=WRONG).decision is Decision.HOLD
    assert story.sweep(c02=WRONG).decision is Decision.ROLL_BACK


def test_only_the_operators_marker_clears_a_roll_back():
    story = Story()
    story.sweep(2, c02=WRONG)
    assert story.sweep(30).decision is Decision.ROLL_BACK
    story.record(Marker(0, "b restarted", automatic=True))
    assert story.sweep(30).decision is Decision.ROLL_BACK
    story.record(Marker.by_operator("mended"))
    assert story.verdict.decision is Decision.HOLD
    assert story.sweep(3).decision is Decision.PROCEED


def test_a_passing_rerun_does_not_erase_a_wrong_answer():
    story = Story()
    story.sweep(c02=WRONG)
    verdict = story.sweep(30)
    assert (verdict.decision, verdict.checks) == (Decision.HOLD, ("c02",))
    assert "flapping" in verdict.reason


def test_an_automatic_marker_restarts_the_count():
    story = Story()
    story.sweep(3)
    story.record(Marker(0, "b restarted", automatic=True))
    assert story.sweep(2).decision is Decision.HOLD
    assert story.sweep().decision is Decision.PROCEED


@pytest.mark.parametrize("baseline", [None, {}, {"c02": Status.PASS, "c16": Status.FAIL}])
def test_a_forbidden_success_rolls_back_at_once_whatever_the_baseline(baseline):
    verdict = Story(baseline=baseline).sweep(c16=FORBIDDEN | {"nodes": on_nodes("b")})
    assert (verdict.decision, verdict.nodes) == (Decision.ROLL_BACK, ("b",))


def test_silence_holds_until_it_outlasts_the_settle_time():
    story = Story()
    assert story.sweep(12, c02=SILENT).decision is Decision.HOLD
    assert story.sweep(c02=SILENT).decision is Decision.ROLL_BACK


def test_an_unexplained_silence_flaps_for_a_while_and_is_then_forgiven():
    story = Story()
    story.sweep(c02=SILENT)
    assert "flapping" in story.sweep(5).reason
    assert story.sweep(5).decision is Decision.PROCEED


def test_one_spell_of_silence_on_a_rare_check_ages_out_and_two_do_not():
    story = Story()
    for decision in (Decision.PROCEED, Decision.HOLD):
        story.sweep(c02=SILENT)
        assert story.sweep().decision is Decision.HOLD
        assert story.sweep(13, without=["c02"]).decision is decision


def test_a_check_that_a_quota_holds_back_is_still_waited_for():
    story = Story(baseline={"c16": Status.PASS})
    story.activity.deferred["c02"] = "paced"
    assert story.sweep(5, without=["c02"]).reason == "waiting for c02 (paced)"


def test_each_broker_of_a_roll_starts_the_settle_time_afresh():
    story, disturbed = Story(), SILENT | {"disturbed": True}
    for _ in range(3):
        story.sweep(c02=disturbed | {"unsettled": True})
        assert story.sweep(10, c02=disturbed).decision is Decision.HOLD
    assert story.sweep(2, c02=disturbed).decision is Decision.ROLL_BACK


def test_a_long_roll_is_three_short_silences_and_ends_in_proceed():
    story = Story()
    for node in "abc":
        down = {"status": Status.ERROR, "cause": Cause.UNREACHABLE, "nodes": on_nodes(node)}
        for _ in range(8):
            c02 = WRONG | {"disturbed": True} if node == "b" else {}
            assert story.sweep(c16=down | {"disturbed": True}, c02=c02).decision is Decision.HOLD
    assert story.sweep(3).decision is Decision.PROCEED


def test_a_node_that_stays_down_rolls_back_by_name():
    down = {"status": Status.ERROR, "cause": Cause.UNREACHABLE, "nodes": on_nodes("b")}
    verdict = Story().sweep(14, c16=down | {"disturbed": True})
    assert (verdict.decision, verdict.nodes) == (Decision.ROLL_BACK, ("b",))


def test_an_unreachable_mesh_only_ever_holds():
    story = Story()
    story.sweep(3)
    story.activity.outage = "connection refused"
    assert "unreachable" in story.verdict.reason  # Even before that is on record.
    story.record(BrokerStates(("a",), "connection refused"))
    lost = {"status": Status.ERROR, "cause": Cause.UNREACHABLE, "in_outage": True}
    verdict = story.sweep(100, c16=lost, without=["c02"])
    assert verdict.decision is Decision.HOLD
    assert "unreachable" in verdict.reason


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        ({"status": Status.SKIP, "cause": Cause.MISSING}, "lost coverage"),
        (
            {"status": Status.NOT_VALIDATED, "cause": Cause.UNUSABLE, "part": "credential"},
            "our credential",
        ),
        ({"status": Status.ERROR, "cause": Cause.BUG}, "detail of c02 (c02)"),
        ({"drift": Drift("message 3", "a", "b", 1)}, "drifted"),
    ],
)
def test_these_hold_however_long_they_last(outcome, reason):
    story = Story()
    story.sweep(3)
    verdict = story.sweep(50, c02=outcome)
    assert verdict.decision is Decision.HOLD
    assert reason in verdict.reason


def test_a_red_that_the_baseline_records_does_not_hold():
    story = Story(baseline={"c02": Status.FAIL, "c16": Status.PASS})
    assert story.sweep(3, c02=WRONG).decision is Decision.PROCEED


def test_no_baseline_holds():
    assert "no baseline" in Story(baseline={}).sweep(5).reason


def test_old_greens_take_a_go_ahead_back_and_the_count_starts_again():
    story = Story()
    story.sweep(3)
    story.now += 3600
    assert "stale" in story.verdict.reason
    assert story.sweep().decision is Decision.HOLD


def test_offline_and_built_in_passes_never_proceed():
    verdict = Story("f01", "c04").sweep(10, c04={"builds": {"agent": BUILT_IN}})
    assert (verdict.decision, verdict.final) == (Decision.HOLD, True)


def test_reds_with_one_cause_are_one_incident_that_rings_once():
    story = Story("c02", "c14", "c16")
    rung = []
    for outcomes in ({"c02": SILENT}, {"c02": SILENT, "c14": SILENT}, {}, {"c14": SILENT}):
        story.sweep(**outcomes)
        rung += story.alarms.update(story.now, story.baseline, BrokerStates())
        incidents = story.alarms.incidents
        assert [it.checks for it in incidents] == ([tuple(outcomes)] if outcomes else [])
    assert [incident.part for incident in rung] == ["registry"]


def test_the_time_left_is_what_the_slowest_awaited_check_took_last():
    story = Story("c06", "c14")
    story.result("c06")
    story.record(StartedOver())
    story.result("c14")
    story.activity = Activity(running={"c06": story.now}, durations={"c06": 62})
    story.now += 43
    assert str(story.verdict) == "HOLD  1 of 2, about 20 s left: waiting for c06"


def test_a_check_flaps_only_once_it_has_passed_again():
    story = Story()
    assert story.sweep(c02=WRONG, c16=SILENT).flapping == ()
    assert story.sweep().flapping == ("c02", "c16")
    assert story.sweep(12).flapping == ("c02",)


def test_a_restart_does_not_make_a_regression_read_as_flapping():
    story = Story()
    story.sweep(c02=SILENT)  # The restart, which nobody has noticed yet.
    story.sweep()
    assert story.sweep(c02=WRONG).flapping == ()

    record = Record()
    record.sweep(c02=WRONG)
    record.run("c02", disturbed=True, **UNREACHED)
    record.mark("node-2 restarted", automatic=True)
    verdict = record.sweep(without=["c02"])
    assert (verdict.decision, verdict.kind, verdict.flapping) == (Decision.HOLD, Reason.RED, ())
    assert record.sweep(c02=WRONG).kind is Reason.REGRESSED


@pytest.mark.parametrize(
    ("lead", "told"),
    [
        ("the broker let in a stranger", "b let in a stranger (c16)"),
        ("a stranger was let in", "a stranger was let in (c16 on b)"),
    ],
)
def test_the_verdict_says_what_happened_and_where(lead, told):
    verdict = Story().sweep(c16=FORBIDDEN | {"nodes": on_nodes("b"), "headline": lead})
    assert verdict.reason.startswith(f"{told} at ")
