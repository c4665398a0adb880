"""One command around a deploy, on three lab nodes: a harmless one, and each kind of harm."""

import asyncio
import json
import os
import shlex
import signal

import pytest

from meshwatch.lab.stage import Lab
from meshwatch.model.roll_call import RollCallResult
from meshwatch.model.timeline import Marker
from meshwatch.reports.rollout import rollout_markdown, rollout_text
from meshwatch.store.bundle import read_bundle
from meshwatch.store.history import History, history_path
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.decision import Decision, Reason
from tests.rollout.support import WITNESSES, breaking, fates, roll_out
from tests.support import MESHWATCH, Watch, meshwatch, meshwatch_beside, target_of, write_baseline
from tests.support import lasting_census as lasting

LAB = f"{shlex.join(MESHWATCH)} lab"
QUICK = ("--only", "c16", "--sweeps", "1", "--settle", "3")


@pytest.fixture
def baseline(tmp_path):
    return write_baseline(tmp_path / "baseline.json", c16="pass")


@pytest.fixture
def command(baseline, tmp_path):
    async def run(lab, *arguments, code=0):
        env = lab.variables() | {"MESHWATCH_BASELINE": str(baseline)}
        done = await meshwatch_beside(*arguments, env=env, cwd=tmp_path)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


async def test_a_roll_and_an_outright_restart_proceed(command, tmp_path):
    async with Lab(nodes=3, agents=12) as lab:
        before = lasting(lab)
        script = f"echo deploying; {LAB} roll && {LAB} restart --brokers"
        done = await command(
            lab, "rollout", *QUICK[:4], "--format", "json", "--", "sh", "-c", script
        )
        assert lasting(lab) == before
        await command(lab, "export", "bundle.json")
    report = json.loads(done.stdout)
    assert "deploying" in done.stderr
    assert (report["verdict"], report["deploy"]["failure"]) == ("PROCEED", None)
    assert [it["state"] for it in report["witnesses"]] == ["survived"] * len(WITNESSES)
    assert report["fleet"]["summary"] == "12 of 12 agents are back"
    assert report["seconds_away"]["registry"] > 0
    assert report["builds_before"]["broker"] == report["builds"]["broker"]
    facts = [entry.fact for entry in read_bundle(tmp_path / "bundle.json").history.facts()]
    assert len([it for it in facts if isinstance(it, RollCallResult)][-1].agents) == 12


async def test_lost_data_and_an_open_broker_roll_back(baseline):
    async with Lab(nodes=3) as lab:
        target = target_of(lab, baseline=baseline, patience=3)
        losses = [f"deploy-loses-{it}" for it in ("registrations", "mail", "tasks", "feeds")]
        outcome = await roll_out(target, breaking(lab, *losses))
        assert (outcome.verdict.decision, outcome.verdict.kind) == (Decision.ROLL_BACK, Reason.LOST)
        lost = [id for id, state in fates(outcome).items() if state == "failed"]
        assert lost == ["w01", "w02", "w03", "w04", "mail traffic"]
        assert "waiting mail (w02): waiting mail was lost" in rollout_text(outcome)
        assert rollout_markdown(outcome).startswith("## ROLL BACK: staged")

        History(history_path(target)).mark(Marker.by_operator("restored"))
        outcome = await roll_out(target, breaking(lab, "broker-admits-anonymous", node=2))
        assert (outcome.verdict.kind, outcome.verdict.nodes) == (Reason.FORBIDDEN, ("node-2",))


async def test_an_outage_holds_only_if_it_is_longer_than_allowed(lab, baseline):
    target = target_of(lab, baseline=baseline)
    outcome = await roll_out(target, lambda: lab.restart(2, brokers=True), settle=5)
    assert outcome.verdict.decision is Decision.PROCEED, outcome.verdict
    outcome = await roll_out(target, lambda: lab.restart(1.5, brokers=True), max_outage=1, settle=5)
    assert outcome.verdict.decision is Decision.HOLD
    assert "and 1 s are allowed" in outcome.verdict.reason


async def test_a_separate_gate_judges_the_deploy_and_trying_again_hides_nothing(command):
    async with Lab("server") as lab:
        before = lasting(lab)
        marked = await command(lab, "mark", "--before", *QUICK, "0.6.2")
        gate = shlex.split(marked.stderr.partition("then run: meshwatch ")[2])
        assert gate[-2:] == ["--after", "0.6.2"]
        await command(lab, "run", "--only", "c14")  # It sweeps up leftovers, and leases keys.
        await lab.switch("deploy-loses-guards", broken=True)
        assert "clears nothing" in (await command(lab, "mark", "a colleague's")).stderr
        second = await command(lab, "rollout", *QUICK, "--", "true", code=3)
        assert "`meshwatch gate --after 0.6.2`" in second.stderr
        done = await command(lab, *gate, code=1)
        assert "an admission guard was lost" in done.stdout
        assert "a registration, waiting mail" in done.stdout
        assert lasting(lab) == before
        await command(lab, "gate", *QUICK, code=1)


async def test_cleanup_removes_what_waits_for_a_gate_which_then_holds(lab, command):
    before = lasting(lab)
    await command(lab, "mark", "--before", *QUICK)
    await command(lab, "cleanup")
    assert lasting(lab) == before
    done = await command(lab, "gate", *QUICK, code=3)
    assert "could not be read back" in done.stdout


async def test_a_failed_deploy_never_proceeds_and_an_unfit_mesh_gets_none(lab, command, tmp_path):
    done = await command(lab, "rollout", *QUICK, "--", "sh", "-c", "echo trying; exit 7", code=3)
    assert done.stdout.startswith("trying\nHOLD  the deploy command exited 7")
    await lab.switch("broker-admits-anonymous", broken=True)
    done = await command(lab, "rollout", *QUICK, "--", "touch", "deployed", code=3)
    assert "the mesh is not fit to judge" in done.stdout
    assert "not started" in done.stdout
    assert not (tmp_path / "deployed").exists()


async def test_a_signal_reaches_the_command_and_nothing_is_left(lab, baseline):
    before = lasting(lab)
    script = "trap 'echo stopped; exit 0' TERM; echo started; sleep 60 & wait"
    process = await asyncio.create_subprocess_exec(
        *MESHWATCH,
        *("rollout", *QUICK, "--baseline", baseline, "--", "sh", "-c", script),
        env=os.environ | lab.variables(),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    assert await process.stdout.readline() == b"started\n"
    process.send_signal(signal.SIGTERM)
    said, _ = await process.communicate()
    assert said.startswith(b"stopped\nHOLD  interrupted")
    assert (process.returncode, lasting(lab)) == (3, before)


async def test_no_deploy_starts_without_a_roll_call(baseline):
    async with Lab(faults=["registry-down"]) as lab:
        target = target_of(lab, baseline=baseline, admin_token=None)
        outcome = await roll_out(target, None, witnesses=())
    assert not outcome.began
    assert "not fit to judge: not covered: the agents" in outcome.verdict.reason


async def test_a_gate_on_another_machine_holds(lab, command, tmp_path, monkeypatch):
    await command(lab, "mark", "--before", *QUICK, "--exclude", ",".join(WITNESSES), "0.6.2")
    done = await command(lab, "gate", *QUICK, "--after", "0.6.3", code=3)
    assert 'the one on record here is "0.6.2"' in done.stdout
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "elsewhere"))
    done = await command(lab, "gate", *QUICK, "--after", "0.6.2", "--format", "json", code=3)
    assert json.loads(done.stdout)["kind"] == "no-before"
    assert "judged conformance alone" in (await command(lab, "gate", *QUICK)).stdout


def test_a_command_that_is_not_there_is_bad_usage():
    done = meshwatch("rollout", "--lab", "--", "./no-such-deploy.sh")
    assert (done.returncode, done.stdout) == (2, "")
    assert "'./no-such-deploy.sh' was not found" in done.stderr


async def test_a_loop_keeps_witnesses_and_the_roll_standing_for_any_marker(baseline, command):
    async with Lab(agents=12) as lab:
        before, target = lasting(lab), target_of(lab, baseline=baseline, patience=2)
        async with Watch(target, "c16", "w04", roll_call=True, settle=2, interval=0.3) as watch:

            async def mark(text):
                watch.monitor.mark(text)
                await watch.until(lambda: watch.board.marker and watch.board.marker.text == text)

            await watch.until_verdict(Decision.PROCEED)
            await watch.until(lambda: watch.board.fleet)
            await mark("deploy")
            await breaking(lab, "deploy-loses-feeds")()
            assert (await watch.until_verdict(Decision.ROLL_BACK)).checks == ("w04",)
            await watch.sweeps(3)
            assert watch.board.rows["w04"].result.status.is_red

            await breaking(lab, "fleet-dies")()
            await mark("restored")
            await watch.until(lambda: watch.board.verdict.kind is Reason.NOT_BACK)
            listed = (await command(lab, "fleet")).stdout
            assert "3 of 12 agents are not back: billing, ledger, refunds" in listed
            await lab.switch("fleet-dies", broken=False)
            await watch.until_verdict(Decision.PROCEED)
        assert (WitnessStore(target).all(), lasting(lab)) == ({}, before)
