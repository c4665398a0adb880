"""Which parts a loop says are working, and what a real one leaves in the summaries."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from meshwatch.checks.harness.index import check_index
from meshwatch.engine import clock
from meshwatch.engine.questions import Review
from meshwatch.engine.record.loop_states import LoopStates
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.model.facts import BrokerStates, Expectations, WatchBegan
from meshwatch.model.status import Cause, Status, UnderTest
from meshwatch.model.summary import Topic
from meshwatch.model.timeline import Run
from meshwatch.store.history import History, history_path
from meshwatch.verdict.decision import STARTING, Decision
from meshwatch.verdict.fold import Fold
from tests.support import Watch, target_of, write_baseline

TERMS = WatchBegan(fresh_for={"c14": 600, "c03": 600, "c16": 600})
PASS = Run("c14", 0, Status.PASS, 1, "", under_test=UnderTest.SERVICE, speaks_for_target=True)
SILENT = replace(PASS, status=Status.FAIL, cause=Cause.SILENCE)
REGISTRY = ("registry",)


def loop_after(*runs, age=0):
    loop = LoopStates("a", list(check_index().values()), TERMS)
    for run in runs:
        loop.apply(run, clock.now() - age)
    return loop, Fold("a", TERMS, Expectations())


@pytest.mark.parametrize(
    ("runs", "up", "down"),
    [
        ([], (), ()),
        ([SILENT, PASS], REGISTRY, ()),
        ([SILENT, replace(PASS, check="c03")], (), REGISTRY),
        ([PASS, replace(PASS, status=Status.SKIP)], (), ()),
        ([PASS, replace(SILENT, expected=Status.FAIL)], (), ()),
        ([PASS, replace(SILENT, cause=Cause.UNUSABLE)], (), ()),
        ([replace(PASS, speaks_for_target=False)], (), ()),
        ([replace(SILENT, disturbed=True)], (), REGISTRY),
        ([replace(SILENT, check="c16", under_test=UnderTest.BROKER, disturbed=True)], (), ()),
    ],
)
def test_a_part_works_only_on_a_pass_and_fails_only_by_its_own_fault(runs, up, down):
    loop, fold = loop_after(*runs)
    state = loop.due(fold, STARTING, ())
    assert (state.up, state.down) == (up, down)


def test_an_old_pass_says_nothing_and_an_outage_takes_every_part_down():
    loop, fold = loop_after(PASS, age=700)
    assert loop.due(fold, STARTING, ()).up == ()
    fold.brokers = BrokerStates(outage="connection refused")
    assert loop.due(fold, STARTING, ()).down == ("brokers", "registry")


def test_a_paused_or_ended_loop_says_so_once_and_then_nothing():
    loop, fold = loop_after(PASS)
    running, fold.paused_at = fold.paused_at, 1
    assert loop.due(fold, STARTING, ()) is None
    fold.paused_at = running
    assert not loop.due(fold, STARTING, ()).last
    fold.paused_at = 1
    assert (loop.due(fold, STARTING, ()).last, loop.due(fold, STARTING, ())) == (True, None)
    fold.paused_at = running
    loop.due(fold, STARTING, ())
    assert (loop.end().last, loop.due(fold, STARTING, ())) == (True, None)


async def test_the_report_has_the_verdicts_and_the_incident_that_the_watcher_gave(lab, tmp_path):
    target = target_of(lab, baseline=write_baseline(tmp_path / "baseline.json", c16="pass"))
    async with Watch(target, "c16", sweeps=1) as watch:
        await watch.until_verdict(Decision.PROCEED)
        await lab.switch("broker-admits-anonymous", broken=True)
        verdict = await watch.until_verdict(Decision.ROLL_BACK)
        await watch.sweeps(2)
    with closing(History(history_path(target))) as history:
        reviewed = answer_from(history, Review("1h"))
    verdicts = [it for it in reviewed.episodes if it.topic is Topic.VERDICT]
    assert (verdicts[-1].decision, verdicts[-1].kind) == (verdict.decision, verdict.kind)
    assert Decision.PROCEED in [it.decision for it in verdicts]
    incident = [it for it in reviewed.episodes if it.topic is Topic.INCIDENT][-1]
    assert (incident.checks, incident.over, incident.end <= time.time()) == (("c16",), False, True)
    assert reviewed.total.down["brokers"] > 0
