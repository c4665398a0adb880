"""The whole rehearsal on a real three-node cluster, driven by an operator's commands."""

import json
import shutil
import signal

import pytest

from meshwatch.engine import events
from meshwatch.lab.services.brokers import Brokers
from meshwatch.lab.stage import Lab
from meshwatch.model.status import Status
from meshwatch.package_data import shipped
from meshwatch.store.bundle import read_bundle
from meshwatch.verdict.decision import Decision
from tests.support import Watch, meshwatch_beside, run_check, target_of, write_baseline

# The broker's checks, and services with and without streams. The rest would only add load.
CHECKS = ("c01", "c01b", "c02", "c03", "c06", "c09", "c11", "c14", "c16", "t03")


@pytest.mark.heavy
async def test_mark_roll_break_roll_back_export_mend_mark_proceed(tmp_path):
    baseline = shutil.copy(shipped("expectations.json"), tmp_path)
    async with (
        Lab(nodes=3) as lab,
        Watch(
            target_of(lab, baseline=tmp_path / "expectations.json"), *CHECKS, interval=3
        ) as watch,
    ):

        async def command(*arguments, code=0):
            done = await meshwatch_beside(*arguments, env=lab.variables(), cwd=tmp_path)
            assert done.returncode == code, done.stdout + done.stderr
            return done.stdout

        async def mark(text):
            await command("mark", text)
            await watch.until(lambda: watch.board.marker and watch.board.marker.text == text)

        await mark("deploy 0.6.2")
        await command("lab", "roll")
        await watch.until(
            lambda: sum("restarted" in it.marker.text for it in watch.of(events.Marked)) == 3
        )
        await watch.until_verdict(Decision.PROCEED)
        assert Decision.ROLL_BACK not in {
            it.verdict.decision for it in watch.of(events.VerdictChanged)
        }
        assert any("lame-duck" in it.marker.text for it in watch.of(events.Marked))
        told = [it.verdict.reason for it in watch.of(events.VerdictChanged)]
        assert any(it.startswith("rolling: node-1 back, ") for it in told)
        assert not [it.opened for it in watch.of(events.IncidentsChanged) if it.opened]

        await command("lab", "break", "broker-admits-anonymous", "--node", "2")
        verdict = await watch.until_verdict(Decision.ROLL_BACK)
        assert "(t03 on node-2) at" in verdict.reason
        gate = json.loads(
            await command(
                "gate", "--only", "c16", "--format", "json", "--baseline", baseline, code=1
            )
        )
        assert (gate["verdict"], gate["nodes"]) == ("ROLL BACK", ["node-2"])
        assert [(node["name"], node["status"]) for node in gate["results"][0]["nodes"]] == [
            ("node-1", "pass"),
            ("node-2", "fail"),
            ("node-3", "pass"),
        ]

        await command("export", "handover.json")
        bundle = read_bundle(tmp_path / "handover.json")
        good, bad = bundle.history.regression("c16")
        assert good.status is Status.PASS
        assert bad.red_nodes == ["node-2"]
        assert "deploy 0.6.2" in [marker.text for marker in bundle.history.markers()]

        await command("lab", "mend", "broker-admits-anonymous")
        assert watch.board.verdict.decision is Decision.ROLL_BACK
        await mark("rolled back")
        await watch.until_verdict(Decision.PROCEED)


async def test_a_broken_route_shows_only_when_each_pair_is_tried():
    async with Lab(nodes=3) as lab:
        await lab.switch("broker-route-drops-events", broken=True, node=2)
        alone = target_of(lab, urls=(lab.part(Brokers).nodes[0].ws_url,))
        assert (await run_check(alone, "c01")).status is Status.PASS
        crossed = await run_check(target_of(lab, patience=2), "c01")
        assert (len(crossed.red_nodes), crossed.blamed_nodes) == (3, ["node-2"])

        env = lab.variables() | {"MESH_WS_URL": alone.urls[0]}
        for flags, nodes in (([], 0), (["--discover-nodes"], 3)):
            done = await meshwatch_beside(
                "run", "--only", "c16", "--format", "json", *flags, env=env
            )
            assert len(json.loads(done.stdout)["results"][0]["nodes"]) == nodes


async def test_a_node_that_stays_down_rolls_back_by_name_after_the_settle_time(tmp_path):
    baseline = write_baseline(tmp_path / "b.json", c06="pass", c16="pass")
    async with (
        Lab(nodes=3) as lab,
        Watch(target_of(lab, baseline=baseline), "c06", "c16", settle=2) as watch,
    ):
        await watch.until_verdict(Decision.PROCEED)
        await lab.switch("broker-down", broken=True, node=1)
        await watch.until(
            lambda: (
                watch.board.verdict.nodes == ("node-1",)
                and watch.board.verdict.decision is Decision.ROLL_BACK
            )
        )
        assert not watch.board.outage
        assert (watch.board.incidents[0].part, watch.board.incidents[0].nodes) == (
            "broker",
            ("node-1",),
        )


async def test_discovery_finds_a_broker_that_was_down_at_the_start(tmp_path):
    async with Lab(nodes=3) as lab:
        await lab.switch("broker-down", broken=True, node=2)
        target = target_of(
            lab,
            urls=(lab.part(Brokers).nodes[0].ws_url,),
            baseline=write_baseline(tmp_path / "b.json", c16="pass"),
        )
        async with Watch(target, "c16", discover_nodes=True) as watch:
            await watch.until_verdict(Decision.PROCEED)
            await lab.switch("broker-admits-anonymous", broken=True, node=2)
            await lab.switch("broker-down", broken=False)
            assert (await watch.until_verdict(Decision.ROLL_BACK)).nodes == ("node-2",)


async def test_a_broker_that_drains_in_lame_duck_mode_only_holds(tmp_path):
    baseline = write_baseline(tmp_path / "b.json", c16="pass")
    async with (
        Lab(nodes=3) as lab,
        Watch(target_of(lab, baseline=baseline), "c16", settle=3) as watch,
    ):
        await watch.until_verdict(Decision.PROCEED)
        lab.part(Brokers).nodes[1].process.send_signal(signal.SIGUSR2)
        await watch.until(lambda: watch.of(events.Marked))
        await watch.sweeps(45)  # At least 4.5 s, which is past the settle time.
        assert watch.board.rows["c16"].result.red_nodes == ["node-2"]
        assert watch.board.verdict.decision is Decision.HOLD
