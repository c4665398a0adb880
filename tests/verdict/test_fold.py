from dataclasses import replace

import pytest

from meshwatch.model.facts import (
    BrokerStates,
    Concern,
    Expectations,
    LookedAway,
    StartedOver,
    StillWatching,
    WatchEnded,
)
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.verdict.decision import Decision, Reason
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.on_record import verdict_on_record
from tests.verdict.record import (
    ALL_PASS,
    FORBIDDEN,
    LOOP,
    NOON,
    SILENT,
    UNREACHED,
    WRONG,
    Record,
    red,
)

PROCEED, HOLD, ROLL_BACK = Decision
LOWERED = Expectations("b.json", {"c02": Status.FAIL, "c16": Status.PASS})
KNOWN = replace(LOWERED, known={"c02": (Failure("a", Cause.VIOLATION),)})
WAIVED = replace(ALL_PASS, waived=("gate",))


@pytest.fixture
def record():
    record = Record()
    assert record.sweep(3).decision is PROCEED
    return record


def test_a_red_counts_whichever_process_saw_it_and_whatever_it_selected(record):
    record.begin("gate", terms=replace(LOOP, checks=("c10",), setup="another"))
    record.run("c10", "gate", **FORBIDDEN)
    verdict = record.sweep(5)
    assert (verdict.decision, verdict.checks) == (ROLL_BACK, ("c10",))
    assert [run.check for run in verdict.runs] == ["c10"]
    assert record.status().reason == verdict.reason


def test_a_plain_gate_counts_only_its_own_runs(record):
    record.sweep(c16=FORBIDDEN)
    record.begin("gate")
    record.sweep(3)
    assert record.verdict("gate", alone=True).kind is Reason.WAITING
    record.sweep(3, by="gate")
    assert record.verdict("gate", alone=True).decision is PROCEED
    assert record.verdict("gate").decision is ROLL_BACK


def test_a_lab_of_its_own_is_no_other_labs_business():
    record = Record(terms=replace(LOOP, mesh="one"))
    record.begin("other", terms=replace(LOOP, mesh="two"))
    assert record.sweep(by="other", c16=FORBIDDEN).decision is ROLL_BACK
    assert record.status().decision is ROLL_BACK
    assert record.sweep(3).decision is PROCEED


@pytest.mark.parametrize(
    ("terms", "decision"),
    [(LOOP, PROCEED), (replace(LOOP, loops=False), HOLD), (replace(LOOP, setup="other"), HOLD)],
    ids=["a like loop", "run, with its short second look", "another set-up"],
)
def test_whose_passes_count(terms, decision):
    record = Record()
    record.begin("other", terms=terms)
    record.sweep(3, by="other")
    assert record.verdict().decision is decision


def test_a_pass_from_before_this_process_began_does_not_count(record):
    record.begin("later")
    assert record.sweep(3, by="later", without=["c02"]).reason == "waiting for c02"


@pytest.mark.parametrize("restart", ["marker", "return", "new brokers"])
def test_a_pass_that_began_before_a_restart_does_not_count(record, restart):
    record.add(BrokerStates(("b",) * (restart == "return")))
    began = len(record.entries)
    if restart == "marker":
        record.mark("b restarted", automatic=True)
    else:
        record.add(BrokerStates() if restart == "return" else StartedOver())
    record.run("c02", after=began)
    assert record.sweep(5, without=["c02"]).reason == "waiting for c02"
    assert record.sweep().decision is PROCEED


def test_a_sweep_during_an_outage_does_not_count(record):
    record.add(BrokerStates(("a",), "connection refused"))
    verdict = record.sweep(5)
    assert (verdict.kind, verdict.progress.done) == (Reason.OUTAGE, 1)
    record.add(BrokerStates())
    passed = {"in_outage": True}
    assert record.sweep(5, c02=passed, c16=passed).progress.done == 0
    assert record.sweep(2).decision is HOLD
    assert record.sweep().decision is PROCEED


def test_it_holds_while_a_broker_is_down_though_every_check_passes(record):
    record.add(BrokerStates(("node-2",)))
    verdict = record.sweep(20)
    assert (verdict.kind, verdict.nodes) == (Reason.BROKER_DOWN, ("node-2",))


def test_a_roll_reads_as_one_and_then_as_a_wait(record):
    record.add(BrokerStates(("node-2",), roll="node-1 back, node-2 draining"))
    shaken = UNREACHED | {"disturbed": True, "red_nodes": ("node-2",)}
    assert record.sweep(c16=shaken).reason == "rolling: node-1 back, node-2 draining"
    record.add(BrokerStates())
    assert str(record.verdict()) == "HOLD  0 of 2: waiting for c02, c16"


def test_a_marker_from_a_fast_clock_hides_nothing(record):
    record.mark(at=NOON + record.now + 120)
    assert record.sweep(c16=FORBIDDEN).reason.endswith(', after "deploy"')
    record.begin("restarted")
    assert record.sweep(3, by="restarted").decision is ROLL_BACK


def test_a_red_that_began_before_the_marker_is_not_held_against_what_follows(record):
    began = len(record.entries)
    record.mark("rolled back")
    record.run("c16", after=began, **FORBIDDEN)
    assert record.sweep(3).decision is PROCEED


def test_no_change_of_the_baseline_clears_a_roll_back(record):
    record.sweep(2, c02=WRONG, c16=FORBIDDEN)
    record.baseline(replace(KNOWN, waived=("gate",)))
    assert record.sweep(5, c02=WRONG, c16=FORBIDDEN).checks == ("c16", "c02")
    record.mark()
    verdict = record.sweep(3, c02=WRONG, c16=FORBIDDEN)
    told = verdict.reason.split("; ")
    assert told[0] == '0 passed, 1 known red, 1 waived, in 3 clean sweeps since "deploy"'


def test_one_glitch_seen_by_two_processes_is_not_seen_twice(record):
    record.begin("gate")
    began = len(record.entries)
    record.run("c02", after=began, **WRONG)
    record.run("c02", "gate", after=began, **WRONG)
    assert record.verdict().decision is HOLD
    record.run("c02", "gate", **WRONG)
    assert record.verdict().kind is Reason.REGRESSED


@pytest.mark.parametrize(
    ("outcome", "by_rule", "from_an_older_baseline"),
    [
        (WRONG, PROCEED, PROCEED),
        (red(("b", Cause.VIOLATION)), ROLL_BACK, PROCEED),
        (red(("a", Cause.VIOLATION), ("b", Cause.VIOLATION)), ROLL_BACK, PROCEED),
        (red(("a", Cause.SILENCE)), ROLL_BACK, PROCEED),
        (SILENT, ROLL_BACK, PROCEED),
        (red(("a", Cause.FORBIDDEN)), ROLL_BACK, ROLL_BACK),
        (UNREACHED, HOLD, HOLD),
        (red((None, Cause.BUG), status=Status.ERROR), HOLD, HOLD),
        (red(("a", Cause.VIOLATION), (None, Cause.MISSING)), HOLD, PROCEED),
        ({"status": Status.SKIP, "cause": Cause.MISSING}, HOLD, PROCEED),
    ],
)
def test_a_known_red_excuses_only_what_it_records(outcome, by_rule, from_an_older_baseline):
    assert Record(KNOWN).sweep(20, c02=outcome).decision is by_rule
    assert Record(LOWERED).sweep(20, c02=outcome).decision is from_an_older_baseline


@pytest.mark.parametrize(
    ("failures", "kind"),
    [
        ([], Reason.CLEAN),
        ([("other", Cause.FORBIDDEN)], Reason.FORBIDDEN),
        ([("gate", Cause.VIOLATION)], Reason.REGRESSED),
        ([(None, Cause.SILENCE)], Reason.UNANSWERED),
        ([(None, Cause.MISSING)], Reason.RED),
    ],
)
def test_a_waiver_keeps_the_rest_of_the_check(failures, kind):
    outcome = red(("gate", Cause.FORBIDDEN), *failures)
    assert Record(WAIVED).sweep(20, c16=outcome).kind is kind


def test_a_stale_answer_holds_until_the_settle_time_has_passed(record):
    stale = red(("replaces", Cause.STALE))
    assert [record.sweep(c02=stale).decision for _ in range(2)] == [HOLD, HOLD]
    assert record.sweep(20, c02=stale).decision is ROLL_BACK


def test_a_loss_needs_no_baseline_entry_unless_a_restart_explains_it():
    lost = red(("kept", Cause.LOST))
    assert Record(Expectations()).sweep(c02=lost).kind is Reason.LOST
    assert Record(Expectations()).sweep(c02=lost | {"disturbed": True}).decision is HOLD


def test_a_go_ahead_names_a_skip_that_the_baseline_does_not_record():
    record = Record(Expectations("b.json", {"c16": Status.PASS}))
    verdict = record.sweep(3, c02={"status": Status.SKIP})
    assert "1 skipped (not in the baseline: c02)" in verdict.reason


def test_a_go_ahead_says_what_it_left_out():
    entries = {"c16": Status.PASS, "c02": Status.SKIP, "c20": Status.PASS}
    verdict = Record(Expectations("b.json", entries)).sweep(3, c02={"status": Status.SKIP})
    assert (
        verdict.reason
        == "1 passed, 1 skipped, 1 not run, in 3 clean sweeps; judged conformance alone"
    )


@pytest.mark.parametrize("fields", [{}, {"red_nodes": ("b",)}, {"disturbed": True}])
def test_our_own_failure_to_connect_never_goes_unanswered(record, fields):
    assert record.sweep(100, c16=UNREACHED | fields).kind is Reason.RED


def test_silences_add_up_only_while_one_process_watches(record):
    record.sweep(10, c02=SILENT)
    record.add(LookedAway())
    record.sweep(10, c02=SILENT)
    record.begin("later")
    assert record.sweep(12, by="later", c02=SILENT).decision is HOLD
    assert record.sweep(by="later", c02=SILENT).kind is Reason.UNANSWERED


def test_our_own_mended_trouble_is_no_flapping(record):
    unusable = red((None, Cause.UNUSABLE), status=Status.NOT_VALIDATED, part="credential")
    for _ in range(2):
        assert record.sweep(c02=unusable).kind is Reason.UNUSABLE
        assert record.sweep(3).decision is PROCEED


def test_a_concern_holds_everyone_unless_it_is_a_processes_own(record):
    record.begin("gate")
    record.add(Concern("clock", "our clock is wrong", own=True), "gate")
    assert record.sweep(3).decision is PROCEED
    record.add(Concern("fleet", "3 are not back"), "gate")
    assert record.verdict().reason == "3 are not back"
    record.add(Concern("fleet", "billing is gone", rolls_back=True), "gate")
    record.add(Concern("fleet", None), "gate")
    assert record.verdict().decision is ROLL_BACK
    record.mark()
    assert record.sweep(3).decision is PROCEED
    assert record.verdict("gate").reason == "our clock is wrong"


def test_a_gate_gives_up_only_once_it_has_had_the_chance_to_find_worse():
    record = Record(Expectations())
    assert not record.sweep(5, without=["c02"]).final
    assert record.sweep().final


def test_the_verdict_on_record_goes_stale(record):
    record.now += 15
    assert record.status().decision is PROCEED
    record.now += 15
    assert record.status().kind is Reason.STALE
    assert record.sweep(3).decision is PROCEED
    record.add(WatchEnded())
    record.now += 15
    assert record.status().decision is PROCEED
    record.now += 15
    assert record.status().reason == "stale results: nothing has watched for 30 s"


def test_a_loop_that_was_killed_or_paused_soon_vouches_for_nothing():
    record = Record(terms=replace(LOOP, fresh_for={"c02": 1500, "c16": 600}))
    record.sweep(3)
    record.now += 60
    assert record.status().kind is Reason.STALE
    record.add(StillWatching())
    assert record.status().decision is PROCEED
    record.add(LookedAway(paused=True))
    record.now += 21
    assert record.verdict().reason == record.status().reason == "stale results (paused)"


def test_what_a_run_found_before_there_was_a_baseline_holds_no_later_loop(record):
    record.begin("run", Expectations(), replace(LOOP, loops=False))
    record.sweep(by="run", c02=WRONG)
    assert record.sweep(15).decision is PROCEED


@pytest.mark.parametrize(("uptime", "wall"), [(-500, 60), (1, 86400), (86400, -60)])
def test_neither_a_reboot_nor_a_set_clock_makes_old_results_fresh(record, uptime, wall):
    now = record.now + uptime, NOON + record.now + wall
    assert verdict_on_record(record.entries, ALL_PASS, *now).kind is Reason.STALE


def test_a_narrow_go_ahead_does_not_hide_what_a_wider_watch_sees(record):
    record.sweep(c02=SILENT)
    record.begin("gate", terms=replace(LOOP, checks=("c16",), fresh_for={"c16": 20}))
    assert record.sweep(3, by="gate").decision is PROCEED
    assert record.status().checks == ("c02",)


def trips(ms):
    return {"trips": {"tasks mesh.task.get": ms}}


@pytest.mark.parametrize(
    ("before", "after", "slow"),
    [
        ([20], [320], True),
        ([20, 900, 25], [320, 330], True),
        ([20], [119], False),
        ([200], [590], False),
        ([20], [900, 21], False),
        ([20], [21, 900], False),
        ([], [900], False),
    ],
)
def test_slowness(before, after, slow):
    record = Record()
    for ms in before:
        record.run("c02", **trips(ms))
    record.mark()
    for ms in after:
        record.run("c02", **trips(ms))
    verdict = record.sweep(3, without=["c02"])
    assert verdict.kind is (Reason.SLOW if slow else Reason.CLEAN)
    if slow:
        assert verdict.reason == "tasks slowed from 20 ms to 320 ms (mesh.task.get)"
        assert verdict.slow[0].checks == verdict.checks == ("c02",)


def test_the_old_builds_quick_answers_do_not_speak_for_the_new_one(record):
    record.sweep(c02=trips(20))
    record.mark()
    record.sweep(c02=trips(20))
    record.mark("b restarted", automatic=True)
    record.sweep(c02=trips(400))
    assert record.sweep(3, without=["c02"]).kind is Reason.SLOW


def test_one_skip_stands_for_every_sweep_and_never_goes_stale():
    terms = replace(LOOP, fresh_for={"c02": 20, "c16": 20}, each_sweep=("c02", "c16"))
    record = Record(replace(ALL_PASS, entries={"c02": Status.SKIP, "c16": Status.PASS}), terms)
    assert record.sweep(5, without=["c02"]).reason == "waiting for c02"
    record.run("c02", status=Status.SKIP)
    assert record.sweep(20, without=["c02"]).decision is Decision.PROCEED
    record.begin("gate", record.baselines["view"], terms)
    record.run("c02", "gate", status=Status.SKIP)
    assert record.verdict().decision is Decision.PROCEED
    record.mark()
    assert record.sweep(5, without=["c02"]).reason == "waiting for c02"


def test_meeting_the_brokers_is_no_restart_but_their_return_is(record):
    def is_disturbed():
        fold = Fold("run", LOOP, ALL_PASS)
        for entry in record.entries:
            fold.apply(entry)
        return fold.was_disturbed(len(record.entries), record.now + 1)

    record.add(BrokerStates(unheard=("a",)))
    record.add(BrokerStates())
    assert not is_disturbed()
    record.add(BrokerStates(down=("a",)))
    record.now += 500
    record.add(BrokerStates())
    assert is_disturbed()
    record.now += 10
    assert not is_disturbed()
