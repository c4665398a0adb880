import asyncio
from dataclasses import replace

import pytest

from bench.false_drift import measure
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.lab.catalogue import all_faults
from meshwatch.lab.services.task_manager import budgets
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.status import Status
from meshwatch.snapshots.folder import accept, load_snapshots, record
from meshwatch.snapshots.normalise import normalise
from meshwatch.verdict.decision import Decision
from tests.support import Watch, run_check, run_checks, target_of, write_baseline

DRIFTING = [fault for fault in all_faults().values() if fault.drifts]


@pytest.mark.heavy
async def test_each_drift_fault_leaves_all_green_and_drifts_what_it_declares(tmp_path):
    assert len(DRIFTING) >= 5
    # c06 mostly waits, and c16 sends nothing that any of them changes.
    ids = sorted({"c16", *(id for fault in DRIFTING for id in fault.drifts)} - {"c06"})
    async with Lab() as lab:
        record(tmp_path, list((await run_checks(target_of(lab), *ids)).values()))
    snapshots = load_snapshots(tmp_path)
    for fault in DRIFTING:
        declared = set(fault.drifts) - {"c06"}
        async with Lab(faults=[fault.name]) as lab:
            results = await run_checks(target_of(lab), "c16", *declared)
        assert fault.breaks == ()
        assert {it.id: it.detail for it in results.values() if it.status is not Status.PASS} == {}
        assert {id for id, it in results.items() if snapshots.drift(it)} == declared, fault.name


async def test_keys_and_nodes_that_an_earlier_run_used_do_not_drift(tmp_path):
    ids = ("c11", "c18", "c23")
    async with Lab("server") as lab:
        runs = [await run_checks(target_of(lab), *ids) for _ in range(2)]
    assert record(tmp_path, list(runs[0].values())) == list(ids)
    for result in runs[1].values():
        assert (result.status, load_snapshots(tmp_path).drift(result)) == (Status.PASS, None)


async def test_a_task_that_is_marked_overdue_sooner_does_not_drift(lab, tmp_path, monkeypatch):
    ids = ("r07c", "r07d")
    record(tmp_path, list((await run_checks(target_of(lab), *ids)).values()))
    monkeypatch.setattr(budgets, "OVERDUE_SECONDS", 0)
    for result in (await run_checks(target_of(lab), *ids)).values():
        assert any('"overdue_at"' in it.body for it in result.messages)
        assert (result.status, load_snapshots(tmp_path).drift(result)) == (Status.PASS, None)


@pytest.mark.heavy
def test_a_healthy_cluster_does_not_drift_across_restarts_with_other_agents_about():
    measured = measure(sweeps=1, nodes=3, spinners=0)
    assert measured["false_drifts"] == []
    assert measured["compared"] >= measured["checks"] > 30
    assert measured["other_agents"] > 0


async def test_a_poll_collapses_to_its_last_answer_and_a_repeated_question_does_not(lab):
    async def history(looks, repeats):
        async def body(ctx):
            client, answers = await ctx.client("asker"), iter(range(looks, 0, -1))

            async def look():
                await client.discover(capabilities=[f"left {(left := next(answers))}"])
                return left

            for _ in range(repeats):
                await client.discover(capabilities=["left 1"])
            ctx.expect_equal("it ends", await ctx.eventually("it", look, lambda it: it == 1), 1)
            return "done"

        result = await attempt(replace(all_checks()["c14"], body=body), session)
        assert result.status is Status.PASS, result.detail
        return normalise(result.messages, result.at)

    await take_survey(session := Session(target_of(lab)))
    once, polled, repeated = await asyncio.gather(history(1, 0), history(3, 0), history(1, 1))
    assert polled == once
    assert (len(once), len(repeated)) == (2, 4)


async def test_drift_holds_the_verdict_until_it_is_accepted(lab, tmp_path):
    baseline = write_baseline(tmp_path / "expectations.json", c23="pass")
    record(folder := tmp_path / "wire", [await run_check(target_of(lab), "c23")])
    async with Watch(target_of(lab, snapshots=folder, baseline=baseline), "c23") as watch:
        await watch.until_verdict(Decision.PROCEED)
        await lab.switch("drift-presence-new-field", broken=True)
        await watch.until(lambda: "c23 drifted" in str(watch.board.verdict))
        result = watch.board.rows["c23"].result
        assert (watch.board.verdict.decision, result.status) == (Decision.HOLD, Status.PASS)
        accept(folder, [result], "the new server names a region")
        await watch.until_verdict(Decision.PROCEED)
