"""A rollout's verdict, from records that a test writes."""

from dataclasses import replace

import pytest

from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import (
    AfterDeploy,
    BeforeDeploy,
    BrokerStates,
    Expectations,
    Interrupted,
    Landmarks,
    LastLook,
    Phase,
    PhaseBegan,
    RolloutOwes,
    RolloutPlan,
    TimeAway,
    WatchEnded,
)
from meshwatch.model.mesh import Cluster
from meshwatch.model.status import Cause, Status
from meshwatch.model.traffic import Fate, PathCount, TrafficCounted, Window
from meshwatch.verdict.decision import Decision, Reason, Step
from meshwatch.verdict.fold import Fold, Scope
from meshwatch.verdict.on_record import cleared_by_last_marker
from meshwatch.verdict.retention import needed
from meshwatch.verdict.rollout_status import is_run_elsewhere, rollout_status
from tests.verdict.record import ALL_PASS, LOOP, WRONG, Record, red

PROCEED, HOLD, ROLL_BACK = Decision
TERMS = replace(LOOP, checks=("c02", "c16", "w02"), fresh_for=LOOP.fresh_for | {"w02": 1500})
MAIL = Owed("waiting mail", pending=True, check="w02")
SKIPPED = {"status": Status.SKIP, "cause": Cause.MISSING}
LOST = red(("mail-lasts", Cause.LOST))
AGE = "a mailbox's max_age"
OLD = Landmarks("server 0.6.1", {"a": "2.10.1", "b": "2.10.1"}, {"a": "A1", "b": "B1"})


class Story(Record):
    """The facts that a rollout's process stores, on the test's own clock."""

    def __init__(self):
        super().__init__()
        self.by = None

    def fit(self, by="ci", terms=TERMS, baseline=ALL_PASS, **plan):
        self.by, self.scopes[by] = by, Scope.ROLLOUT
        self.begin(by, baseline, terms)
        self.put(RolloutPlan(by, f"deploy by {by}", **{"witnesses": (MAIL,)} | plan))
        self.phase(Phase.FIT)
        return self

    def put(self, fact):
        self.add(fact, self.by)

    def phase(self, phase, verdict=""):
        self.put(PhaseBegan(phase, self.by, verdict))

    def passes(self, times=3, w02=None, **outcomes):
        return self.sweep(times, self.by, w02={"is_witness": True} | (w02 or {}), **outcomes)

    def before(self, **before):
        self.passes()
        self.mark(f"deploy by {self.by}")
        self.put(BeforeDeploy(("w02",), rollout=self.by, landmarks=OLD, **before))
        self.phase(Phase.BEFORE)
        return self

    def deploy(self, *, restart=True, failure=None):
        self.phase(Phase.DEPLOY)
        if restart:
            self.sign()
        self.put(AfterDeploy(failure, 1))
        self.mark("the deploy has ended", automatic=True, observed=False)
        self.phase(Phase.AFTER)
        return self

    def sign(self):
        self.mark("the server restarted", automatic=True)

    def judged(self, **outcomes):
        if self.passes(**outcomes).due is Step.TAKE_LAST_LOOK:
            self.put(LastLook())
        return self.now_says

    def decide(self):
        self.phase(Phase.DECIDED, self.now_says.kind)
        self.put(WatchEnded())
        return self

    @property
    def now_says(self):
        return self.verdict(self.by)


@pytest.fixture
def story():
    return Story().fit()


def states(verdict):
    return {it.label: it.state for it in verdict.coverage}


def test_a_restart_and_fresh_passes_proceed(story):
    verdict = story.before().deploy().judged()
    assert verdict.decision is PROCEED
    assert "nothing was seen" not in verdict.reason
    assert states(verdict)["waiting mail (w02)"] is State.SHOWN
    assert story.decide().status().reason == verdict.reason


def test_with_no_sign_only_passes_from_the_end_of_the_settle_time_count(story):
    story.before().deploy(restart=False)
    assert (story.passes(11).decision, story.now_says.due) == (HOLD, None)
    assert story.passes(1).due is Step.END_SETTLE_TIME
    story.mark("nothing was seen to change", automatic=True, observed=False)
    assert story.passes(2).decision is HOLD
    assert "nothing was seen to change" in story.judged().reason


def test_each_sign_makes_everything_pass_anew(story):
    assert story.before().deploy().judged().decision is PROCEED
    story.sign()
    assert states(story.now_says)["waiting mail (w02)"] is State.UNKNOWN
    assert story.passes().due is Step.TAKE_LAST_LOOK


def test_a_pass_that_began_during_the_deploy_does_not_count(story):
    began = len(story.before().entries) + 1
    story.deploy().run("c02", "ci", after=began)
    assert story.passes(5, without=["c02"]).reason == "waiting for c02"


def test_a_sign_from_before_the_marker_is_none_of_the_deploys(story):
    story.sign()
    assert "nothing has been seen" in story.before().deploy(restart=False).judged().reason


@pytest.mark.parametrize(
    ("wanted", "answering", "decision"),
    [
        ("0.6.2", {}, HOLD),
        ("0.6.2", {"release": "server 0.6.20"}, HOLD),
        ("V0.6.2", {"release": "server 0.6.2"}, PROCEED),
        ("2.10.2", {"broker_versions": {"a": "2.10.2", "b": "2.10.1"}}, HOLD),
        ("2.10.2", {"broker_versions": {"a": "2.10.2", "b": "2.10.2"}}, PROCEED),
    ],
)
def test_an_expected_version_holds_until_it_answers(wanted, answering, decision):
    story = Story().fit(version=wanted).before().deploy()
    story.put(replace(OLD, **answering))
    assert story.judged().decision is decision


def test_a_roll_that_has_reached_only_some_brokers_is_watched_for_the_settle_time(story):
    story.before().deploy().put(replace(OLD, broker_ids={"a": "A2", "b": "B1"}))
    assert story.judged().reason.startswith("b may restart next")
    story.passes(9)
    assert story.judged().decision is PROCEED


def test_a_witness_that_cannot_be_planted_stops_the_deploy(story):
    assert not story.passes(1, w02=SKIPPED).final  # It is tried once more.
    verdict = story.passes(w02=SKIPPED)
    assert (verdict.kind, verdict.final) == (Reason.UNKNOWN, True)
    assert "not covered: waiting mail (w02)" in verdict.reason
    assert "--exclude w02" in verdict.advice


def test_what_the_mesh_or_the_user_leaves_out_is_named_in_the_go_ahead():
    spared = (MAIL, Owed("a room", State.LEFT_OUT, "by the user", check="w06"))
    story = Story().fit(witnesses=spared, checks_left_out="c09")
    absent = SKIPPED | {"cause": Cause.ABSENT}
    assert story.passes(w02=absent).decision is PROCEED
    verdict = story.before(uncovered={"w02": "no mailboxes"}).deploy().judged(w02=absent)
    assert "left out: c09, stored data (w02, w06)" in verdict.reason


def test_a_part_that_the_deploy_has_removed_is_not_left_out(story):
    verdict = story.before().deploy().judged(w02=SKIPPED | {"cause": Cause.ABSENT})
    assert (verdict.kind, verdict.final) == (Reason.UNREAD, True)


def test_another_processs_pass_does_not_answer_for_a_witness(story):
    story.begin("other", terms=TERMS)
    story.before().deploy().sweep(3, "other", w02={"is_witness": True})
    assert states(story.now_says)["waiting mail (w02)"] is State.UNKNOWN


def test_a_witness_read_long_before_the_go_ahead_is_asked_for_until_it_is_read_again(story):
    story.before().deploy().passes(1)
    verdict = story.judged(without=["w02"])
    assert (verdict.decision, verdict.checks) == (HOLD, ("w02",))
    assert story.passes(1).decision is PROCEED


def test_a_skip_that_the_baseline_does_not_record_is_unknown():
    for entry, decision in ((None, HOLD), (Status.SKIP, PROCEED)):
        baseline = Expectations("b", {"c16": Status.PASS} | ({"c02": entry} if entry else {}))
        assert Story().fit(baseline=baseline).passes(c02=SKIPPED).decision is decision


def test_a_tighter_limit_holds_until_it_is_put_back(story):
    week, hour = ({"limits": {AGE: seconds}} for seconds in (7 * 86400, 3600))
    verdict = story.before(limits={"w02": week["limits"]}).deploy().judged(w02=hour)
    assert (verdict.kind, verdict.final) == (Reason.TIGHTENED, True)
    assert verdict.reason == f"{AGE} fell from 7 days to 1 hour"
    assert story.decide().fit("again").passes(w02=hour).final
    assert story.passes(w02=week).decision is PROCEED


def test_a_limit_that_can_no_longer_be_read_is_unknown(story):
    story.before(limits={"w02": {AGE: 60}}).deploy()
    assert story.judged(w02={"limits": {"another max_age": 60}}).kind is Reason.UNKNOWN


def counted(*windows):
    return TrafficCounted((PathCount("mail", stored=9, received=9, storing=True, windows=windows),))


def with_traffic(story, by="ci"):
    story.fit(by, traffic={"mail": Owed("mail traffic", pending=True)}).put(counted())
    return story


def test_traffic_must_be_counted_after_the_last_sign():
    story = with_traffic(Story()).before().deploy()
    assert story.judged().reason == "waiting for mail traffic"
    story.put(counted())
    assert story.judged().decision is PROCEED


@pytest.mark.parametrize("harm", ["witness", "traffic", "unread", "flapping", "slow"])
def test_what_a_rollout_found_stops_the_next_until_a_marker_accepts_it(harm):
    story = with_traffic(Story()).before(timings={"c02": {"tasks get": 10}}).deploy()
    lost = Window(Fate.LOST, 3, 0, 1)
    story.put(counted(*[lost] * (harm == "traffic")))
    slow = {"c02": {"trips": {"tasks get": 500 if harm == "slow" else 10}}}
    story.passes(1, c02=WRONG if harm == "flapping" else {})
    story.judged(w02={"witness": LOST, "unread": SKIPPED}.get(harm), **slow)
    verdict = with_traffic(story.decide(), "again").passes(**slow)
    assert (verdict.decision, verdict.final) == (HOLD, True)
    assert verdict.reason.startswith("the mesh is not fit to judge")

    story.decide().mark("accepted")
    assert cleared_by_last_marker(story.entries, ALL_PASS) or harm == "slow"
    assert with_traffic(story, "third").passes(**slow).decision is PROCEED


def test_a_regression_that_is_seen_to_be_mended_stops_no_rollout(story):
    assert story.before().deploy().judged(c02=WRONG).decision is ROLL_BACK
    without_it = replace(TERMS, checks=("c16", "w02"), fresh_for={"c16": 20, "w02": 1500})
    assert "(c02), regressed" in story.decide().fit("blind", without_it).passes().reason
    assert story.decide().status().decision is ROLL_BACK
    assert story.fit("again").passes().decision is PROCEED


def test_a_rollout_that_was_killed_holds_every_reader_and_the_next_rollout(story):
    story.before().phase(Phase.DEPLOY)
    assert story.sweep(3).reason == "a deploy is in progress"
    assert "was not seen to survive" in story.fit("again").passes().reason
    assert story.decide().fit("rereading", rereads=True).passes().decision is PROCEED


def test_a_view_gives_no_go_ahead_before_the_rollout_does(story):
    story.before().deploy().passes()
    assert story.sweep(3).reason == 'waiting for the rollout "deploy by ci" to be judged'
    story.judged()
    assert story.decide().sweep().decision is PROCEED


def test_a_failed_command_and_a_long_outage_hold():
    assert "exited 7" in Story().fit().before().deploy(failure="exited 7").judged().reason
    story = Story().fit(max_outage=2).before().deploy()
    story.put(TimeAway({"registry": 1}, {"a": 30, "b": 0}))
    assert story.judged().decision is PROCEED
    story.put(TimeAway({"registry": 2.5}))
    assert story.now_says.reason == "registry was away for 2.5 s, and 2 s are allowed"


def test_an_interruption_holds_but_hides_no_roll_back(story):
    story.before().deploy().judged()
    story.put(Interrupted())
    assert story.now_says.reason == "interrupted"
    assert story.passes(w02=LOST).decision is ROLL_BACK


@pytest.mark.parametrize(
    ("cluster", "judged", "one_broker", "decision"),
    [
        (Cluster(3, ("a", "b", "c")), "abc", False, PROCEED),
        (Cluster(3, ("a", "b", "c"), balanced=True), "ab", False, HOLD),
        (Cluster(3, ("a",)), "a", False, HOLD),
        (Cluster(3, ("a",)), "a", True, PROCEED),
    ],
)
def test_each_broker_must_be_judged(cluster, judged, one_broker, decision):
    record = Record(terms=replace(LOOP, each_broker=("c16",), one_broker=one_broker))
    record.add(BrokerStates(cluster=cluster))
    verdict = record.sweep(13, c16={"brokers": tuple(judged)})
    assert (verdict.decision, verdict.final) == (decision, decision is HOLD)
    assert ("left out: each broker" in verdict.reason) is one_broker


def test_only_a_load_balancer_lets_the_deploy_begin_with_a_broker_unseen():
    for balanced, decision in ((False, HOLD), (True, PROCEED)):
        story = Story().fit(terms=replace(TERMS, each_broker=("c16",)))
        story.put(BrokerStates(cluster=Cluster(3, ("a",), balanced)))
        assert story.passes(c16={"brokers": ("a",)}).decision is decision


def test_a_broker_that_has_left_the_cluster_is_missed():
    story = Story().fit(terms=replace(TERMS, each_broker=("c16",))).before(brokers=3).deploy()
    story.put(BrokerStates(cluster=Cluster(2, ("a", "b"), balanced=True)))
    assert "had 3 brokers" in story.judged(times=13, c16={"brokers": ("a", "b")}).reason


def test_a_plain_gate_says_that_it_judged_conformance_alone():
    assert Record().sweep(3).reason.endswith("judged conformance alone")


def test_a_watch_holds_for_a_witness_that_it_cannot_plant():
    record = Record(terms=TERMS)
    assert record.sweep(3, w02=SKIPPED | {"is_witness": True}).kind is Reason.UNKNOWN


def test_retention_keeps_all_that_a_rollout_rests_on():
    story = with_traffic(Story()).before(limits={"w02": {AGE: 60}}).deploy()
    story.put(counted())
    story.judged(w02=SKIPPED)
    story.decide().sweep(200)
    numbers = needed(story.entries)
    thinned = [it for it in story.entries if it.number in numbers]
    assert len(thinned) < len(story.entries) / 4
    assert story.verdict().kind is Reason.UNREAD
    assert story.verdict(entries=thinned).reason == story.verdict().reason


def test_another_process_sees_the_phase_and_nothing_shown_before_the_deploy_has_ended(story):
    def seen(through=rollout_status):
        fold = Fold("view", LOOP, ALL_PASS)
        for entry in story.entries:
            fold.apply(entry)
        return through(fold, story.now)

    def owes(phase):
        story.put(RolloutOwes(story.by, phase, story.now_says.coverage))
        return {it.what: it.state for it in seen().owed}

    story.before().passes()
    assert State.SHOWN not in owes(Phase.BEFORE).values()
    assert (seen().name, seen().phase, seen().reason) == ("deploy by ci", Phase.BEFORE, "")
    story.deploy().judged()
    assert State.SHOWN not in owes(Phase.DEPLOY).values()
    assert owes(Phase.AFTER)["waiting mail"] is State.SHOWN
    assert seen(is_run_elsewhere)
    story.now += 60
    assert seen().reason == "its process has gone silent"
    assert not seen(is_run_elsewhere)
    story.put(PhaseBegan(Phase.DECIDED, story.by, Reason.CLEAN, PROCEED, "all is well"))
    assert (seen().decision, seen().ended) == (PROCEED, True)
    story.now += 3600
    assert seen() is None
