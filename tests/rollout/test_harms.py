"""Each kind of harm that a deploy can do, and a harmless twin of it."""

import asyncio
from dataclasses import replace

import pytest

from meshwatch.engine.run.runner import Runner
from meshwatch.engine.watch.monitor import Monitor
from meshwatch.lab.stage import Lab
from meshwatch.model.status import Cause, Condition
from meshwatch.model.timeline import Marker
from meshwatch.reports.rollout import rollout_text
from meshwatch.rollout.sequence import RolloutSequence
from meshwatch.store.history import History, history_path
from meshwatch.store.rollout_lock import operator_marker
from meshwatch.verdict.decision import Decision, Reason
from tests.rollout.support import breaking, roll_out, runner
from tests.support import Watch, target_of, write_baseline

PROCEED, HOLD, ROLL_BACK = Decision


@pytest.fixture
async def lab():
    async with Lab("server", agents=12, faults=["fleet-has-sleepers"]) as running:
        yield running


@pytest.fixture
def target(lab, tmp_path):
    """With no admin token, so that the private agents are seen as any credential sees them."""
    baseline = write_baseline(tmp_path / "baseline.json", c16="pass", c23="pass")
    return target_of(lab, baseline=baseline, admin_token=None, patience=3)


def upgrade(lab, *faults):
    async def work():
        await breaking(lab, *faults)()
        await lab.restart()

    return work


def for_a_while(lab, fault):
    async def work():
        await lab.switch(fault, broken=True)
        await asyncio.sleep(1.5)
        await lab.switch(fault, broken=False)
        await lab.restart()

    return work


async def test_the_harmless_twins_proceed(lab, target):
    twins = ["fleet-says-goodbye", "fleet-upgrades", "deploy-reaps-offline-registrations"]
    twins += ["deploy-loosens-retention", "deploy-repeats-fresh-mail"]
    outcome = await roll_out(target, upgrade(lab, *twins), settle=20)
    assert outcome.verdict.decision is PROCEED, outcome.verdict
    assert "nothing was seen" not in outcome.verdict.reason
    assert any("presence has forgotten" in it for it in outcome.signs)


async def test_agents_that_came_and_went_before_may_go_on_doing_so(tmp_path):
    async with Lab("server", agents=12, faults=["fleet-churns"]) as lab:
        target = target_of(lab, baseline=write_baseline(tmp_path / "b.json", c16="pass"))
        outcome = await roll_out(target, lab.restart, witnesses=(), settle=5)
    assert outcome.verdict.decision is PROCEED, outcome.verdict


@pytest.mark.parametrize(
    ("fault", "witness", "kind", "said"),
    [
        ("fleet-all-die", None, Reason.NOT_BACK, "12 of 12 agents are not back"),
        ("fleet-loses-one", None, Reason.NOT_BACK, "1 of 12 agents is not back: search"),
        ("deploy-loses-offline-registrations", None, Reason.NOT_BACK, ""),
        (
            "deploy-tightens-retention",
            "w02",
            Reason.TIGHTENED,
            "max_age fell from 7 days to 1 hour",
        ),
        ("deploy-tightens-new-mailboxes", "w11", Reason.TIGHTENED, "fell from 7 days to 1 hour"),
        ("deploy-loses-artifacts", "w08", Reason.LOST, "w08"),
        ("deploy-loses-room-drives", "w06", Reason.LOST, "w06"),
        ("deploy-loses-room-boards", "w06", Reason.LOST, "w06"),
        ("deploy-loses-room-records", "w06", Reason.LOST, "w06"),
    ],
)
async def test_a_loss_never_proceeds(lab, target, fault, witness, kind, said):
    outcome = await roll_out(target, breaking(lab, fault), witnesses=[witness], settle=1)
    assert (outcome.verdict.kind, said in outcome.verdict.reason) == (kind, True), outcome.verdict


@pytest.mark.parametrize(("path", "witness"), [("mail", "w02"), ("events", "w05")])
async def test_what_was_stored_during_the_deploy_and_then_lost_rolls_back(path, witness, tmp_path):
    async with Lab() as lab:
        target = target_of(lab, baseline=write_baseline(tmp_path / "b.json", c16="pass"))
        deploy = for_a_while(lab, f"deploy-drops-fresh-{path}")
        outcome = await roll_out(target, deploy, witnesses=[witness])
    assert (outcome.verdict.decision, outcome.verdict.kind) == (ROLL_BACK, Reason.LOST)
    assert f"Traffic      {path}: " in rollout_text(outcome)
    assert " lost " in outcome.verdict.reason


async def test_without_a_pool_no_deploy_begins(lab, target):
    outcome = await roll_out(replace(target, agents=None), None)
    assert (outcome.began, outcome.verdict.kind) == (False, Reason.UNKNOWN)
    assert "meshwatch enroll" in outcome.verdict.reason
    assert "--exclude w01," in outcome.verdict.advice


async def test_a_mesh_whose_agents_cannot_be_seen_is_not_an_empty_one(lab, target):
    await lab.switch("registry-lists-no-nodes", broken=True)
    blind = await roll_out(target, None, witnesses=(), settle=1)
    assert (blind.began, blind.verdict.kind) == (False, Reason.UNKNOWN)
    spared = await roll_out(target, lab.restart, witnesses=(), max_lost=100)
    assert spared.verdict.decision is PROCEED
    assert "the agents" in spared.verdict.reason.partition("left out: ")[2]


async def test_a_fault_that_lands_after_the_command_has_returned_is_found(lab, target):
    async def later():
        await asyncio.sleep(3)
        await lab.switch("presence-in-seconds", broken=True)

    landing = []

    async def apply():
        landing.append(asyncio.create_task(later()))

    options = {"only": ("c23",), "witnesses": (), "max_lost": 100, "settle": 4}
    quiet = await roll_out(target, lambda: asyncio.sleep(0), **options | {"settle": 1})
    assert quiet.verdict.decision is PROCEED
    assert "nothing was seen to change" in quiet.verdict.reason
    outcome = await roll_out(target, apply, **options, timeout=8)
    assert (outcome.verdict.decision is not PROCEED, outcome.verdict.checks) == (True, ("c23",))


async def test_an_expected_version_holds_until_it_answers(lab, target):
    options = {"witnesses": (), "max_lost": 100, "version": "0.6.2", "settle": 1}
    old = await roll_out(target, lab.restart, **options, timeout=4)
    assert "waiting for version 0.6.2" in old.verdict.reason
    new = await roll_out(target, lambda: lab.restart(version="0.6.2"), **options)
    assert new.verdict.decision is PROCEED


async def test_dead_agents_stand_until_they_are_mended_or_accepted(lab, target):
    async def job(*faults):
        return (await roll_out(target, upgrade(lab, *faults), witnesses=(), settle=1)).verdict

    async def deploy_amid_colleagues():
        await breaking(lab, "fleet-dies")()
        History(history_path(target)).mark(operator_marker(target, "lunch"))
        second = await roll_out(target, None, name="second")
        assert second.verdict.kind is Reason.BUSY

    first = await roll_out(target, deploy_amid_colleagues, witnesses=(), settle=1)
    assert "3 of 12 agents are not back" in first.verdict.reason
    assert "not fit to judge: 3 of 12 agents are not back" in (await job()).reason
    await lab.switch("fleet-dies", broken=False)
    assert (await job()).decision is PROCEED

    assert (await job("fleet-loses-one")).kind is Reason.NOT_BACK
    History(history_path(target)).mark(Marker.by_operator("search is retired"))
    assert (await job()).decision is PROCEED


async def test_marking_again_does_not_forget_what_the_unjudged_deploy_did(lab, target):
    options = {"witnesses": ["w04"], "max_lost": 100, "name": "0.6.2"}
    assert (await runner(target, **options).before()).awaits_gate
    assert (await runner(target, **options).before()).awaits_gate
    await lab.switch("deploy-loses-feeds", broken=True)
    again = await runner(target, **options).before()
    assert not again.awaits_gate
    assert "w04" in again.verdict.reason


async def test_a_gate_sees_a_restart_that_nobody_watched(lab, target):
    options = {"witnesses": ["w04"], "name": "0.6.2", "settle": 60, "timeout": 40}
    await runner(target, **options).before()
    await lab.restart()
    outcome = await runner(target, **options).gate()
    assert outcome.verdict.decision is PROCEED, outcome.verdict
    assert "feeds traffic" in outcome.verdict.reason.partition("left out: ")[2]


async def test_a_rollout_beside_a_view_ends_with_its_verdict(lab, target):
    async with Watch(target, "c16", "w04", "w07", roll_call=True, interval=0.3) as view:
        await view.until_verdict(PROCEED)
        outcome = await roll_out(target, lab.restart, witnesses=["w04", "w07"], settle=20)
        assert outcome.verdict.decision is PROCEED, outcome.verdict
        await view.until_verdict(PROCEED)


async def test_a_silent_agent_rolls_back_and_a_slow_part_holds(tmp_path):
    async with Lab(agents=12) as lab:
        baseline = write_baseline(tmp_path / "b.json", c16="pass")
        target = target_of(lab, baseline=baseline, must_answer=("billing",), patience=2)
        outcome = await roll_out(target, breaking(lab, "fleet-goes-deaf"), witnesses=(), settle=1)
        assert outcome.verdict.decision is ROLL_BACK
        assert outcome.verdict.reason == "billing answered before, and not since"

        await lab.switch("fleet-goes-deaf", broken=False)
        slowed = breaking(lab, "deploy-slows-tasks")
        outcome = await roll_out(target, slowed, witnesses=["w03"], timeout=5)
        assert outcome.verdict.decision is HOLD
        assert [it.part for it in outcome.verdict.slow] == ["tasks"]


async def test_a_mesh_that_turns_fit_once_the_rollout_has_given_up_is_no_proceed(
    lab, tmp_path, monkeypatch
):
    baseline, decide = write_baseline(tmp_path / "empty.json"), RolloutSequence._decide

    async def decide_late(sequence):
        write_baseline(baseline, c16="pass")
        while sequence.outcome.board.verdict.decision is not PROCEED:
            await asyncio.sleep(0.05)
        await decide(sequence)

    monkeypatch.setattr(RolloutSequence, "_decide", decide_late)
    monkeypatch.setattr("meshwatch.rollout.sequence._MOMENT_SECONDS", 0)
    outcome = await roll_out(target_of(lab, baseline=baseline), None, witnesses=(), max_lost=100)
    assert (outcome.began, outcome.verdict.kind) == (False, Reason.NO_BASELINE)


async def test_running_out_of_descriptors_after_a_harm_still_rolls_back(lab, target, monkeypatch):
    run, watch, ended = Runner.run, Monitor.run, asyncio.Event()

    async def exhausted(*arguments):
        result = await run(*arguments)
        # Not on any red: the fault restarts the broker, which can cut a run short before the harm.
        condition = Condition.OUT_OF_DESCRIPTORS if result.cause is Cause.FORBIDDEN else None
        return replace(result, condition=condition)

    async def watch_and_tell(monitor):
        try:
            await watch(monitor)
        finally:
            ended.set()

    async def work():
        await lab.switch("broker-admits-anonymous", broken=True)
        await ended.wait()

    monkeypatch.setattr(Runner, "run", exhausted)
    monkeypatch.setattr(Monitor, "run", watch_and_tell)
    outcome = await roll_out(target, work, witnesses=(), max_lost=100)
    assert outcome.verdict.decision is ROLL_BACK
