import json
import os
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.cli.exits import exit_of_run
from meshwatch.lab.node import broker_binary
from meshwatch.model.errors import InputError
from meshwatch.model.result import Drift
from meshwatch.model.status import Cause, Status
from meshwatch.package_data import shipped
from meshwatch.store.bundle import read_bundle
from tests.support import MESHWATCH, make_result, meshwatch, meshwatch_beside, write_baseline

PASS, SKIP, UNUSABLE, ERROR, FAIL = Status


@pytest.mark.parametrize(
    ("expected", "status", "plain", "ci", "ci_strict"),
    [
        (PASS, PASS, 0, 0, 0),
        (None, PASS, 0, 0, 0),
        (FAIL, PASS, 0, 0, 0),
        (PASS, FAIL, 1, 1, 1),
        (PASS, ERROR, 1, 1, 1),
        (PASS, SKIP, 0, 0, 3),
        (SKIP, SKIP, 0, 0, 0),
        (FAIL, FAIL, 1, 0, 0),
        (None, FAIL, 1, 0, 3),
        (SKIP, ERROR, 1, 0, 3),
        (SKIP, UNUSABLE, 1, 1, 1),
    ],
)
def test_exit_codes(expected, status, plain, ci, ci_strict):
    results = [make_result("c01"), make_result("c02", status, expected=expected)]
    modes = [(False, False), (True, False), (True, True)]
    assert [exit_of_run(results, ci=c, strict=s, updated=False) for c, s in modes] == [
        plain,
        ci,
        ci_strict,
    ]


def test_a_recorded_error_does_not_excuse_an_unreachable_mesh_under_strict():
    results = [make_result(status=ERROR, expected=ERROR, cause=Cause.UNREACHABLE)]
    assert exit_of_run(results, ci=True, strict=True, updated=False) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_no_verdict():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*MESHWATCH, "run", "--only", "f01"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (
        2,
        "Error: cannot write to stdout: No space left on device\n",
    )


def test_drift_is_inconclusive_only_under_strict():
    drifted = [make_result(drift=Drift("message 1", "a", "b", 1))]
    assert [exit_of_run(drifted, ci=False, strict=s, updated=False) for s in (False, True)] == [
        0,
        3,
    ]


@pytest.mark.heavy
def test_the_lab_passes_every_check_against_the_shipped_baseline():
    done = meshwatch(
        "run",
        "--lab",
        "--ci",
        "--strict",
        "--baseline",
        shipped("expectations.json"),
        "--format",
        "json",
    )
    report = json.loads(done.stdout)
    assert {it["id"]: (it["status"], it["change"]) for it in report["results"]} == dict.fromkeys(
        all_checks(), ("pass", "unchanged")
    )
    assert (done.returncode, report["schema"], report["builds"]["adapter"]) == (0, 1, "built-in")
    promised = {
        "id",
        "suite",
        "title",
        "status",
        "detail",
        "sections",
        "under_test",
        "expected",
        "change",
        "at",
        "duration_ms",
        "steps",
        "nodes",
        "drift",
    }
    for result in report["results"]:
        assert promised <= result.keys()
        assert ("cases" in result) == (result["suite"] == "fixtures")


@pytest.mark.parametrize("shape", ["server", "0.2"])
def test_the_other_shapes_are_held_to_their_own_baselines(shape):
    flags = ("--only", "c01b,c08,c16,c18", "--ci", "--strict", "--format", "json")
    done = meshwatch("run", "--lab", "--shape", shape, *flags)
    assert done.returncode == 0
    assert '"status": "env-skip"' in done.stdout
    assert {result["change"] for result in json.loads(done.stdout)["results"]} == {"unchanged"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run"], "no target"),
        (["watch", "--only", "c16"], "no target"),
        (["run", "--lab", "--only", "c61"], "unknown check 'c61'"),
        (["run", "--lab", "--only", "c01", "--exclude", "C01"], "matches no check"),
        (["run", "--lab", "--section", "99"], "matches no check"),
        (
            ["run", "--lab", "--fault", "broker-admits-anon"],
            "did you mean 'broker-admits-anonymous'",
        ),
        (["run", "--fault", "broker-down", "--only", "f01"], "go with --lab"),
        (["run", "--lab", "--url", "ws://127.0.0.1:1"], "exclude one another"),
        (["run", "--url", "127.0.0.1:4222"], "must start with ws://"),
        (["run", "--url", "ws://127.0.0.1:port"], "--url is"),
        (["run", "--target", "prod"], "names no targets"),
        (["run", "--only", "f01", "--ci"], "needs a baseline"),
        (["run", "--url", "wss://127.0.0.1:1", "--ca-file", "absent.pem"], "absent.pem"),
        (["gate", "--lab", "--timeout", "nan"], "not a number of seconds"),
        (["lab", "break", "broker-down"], "no lab is named"),
        (["mark", "--lab", " "], "needs a text"),
        (["export", "--lab"], "nothing is recorded"),
        (["history", "--lab", "--since", "yesterday"], "--since"),
    ],
)
def test_bad_usage_exits_2_with_a_message(arguments, complaint, tmp_path):
    done = meshwatch(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def test_offline_checks_need_no_target_and_ids_are_taken_as_typed(tmp_path):
    done = meshwatch(
        "run", "--only", "F01, t01", "--only", "f02", "--format", "junit", cwd=tmp_path
    )
    assert done.returncode == 0
    assert len(ElementTree.fromstring(done.stdout).findall("testsuite/testcase")) == 3


async def test_a_regression_is_lowered_only_on_purpose_and_leaves_evidence(lab, tmp_path):
    async def run(*flags):
        return await meshwatch_beside(
            "run", "--only", "c16", "--evidence", "out", *flags, env=lab.variables(), cwd=tmp_path
        )

    assert (await run("--update")).returncode == 0
    assert not (tmp_path / "out").exists()
    await lab.switch("broker-admits-anonymous", broken=True)
    red = await run("--ci")
    assert red.returncode == 1
    assert "REGRESSION" in red.stdout
    assert "spec.html#4-6-authentication-and-authorization" in red.stdout
    good, bad = read_bundle(next((tmp_path / "out").iterdir())).history.regression("c16")
    assert (good.status, bad.status) == (PASS, FAIL)
    assert (await run("--update")).returncode == 2
    assert json.loads((tmp_path / "expectations.json").read_text()) == {"c16": "pass"}
    assert (
        await run("--update", "--ruling", "environment", "--reason", "open on purpose")
    ).returncode == 0
    assert (await run("--ci", "--strict")).returncode == 0

    listed = await meshwatch_beside("history", "--format", "json", "--reds", env=lab.variables())
    assert json.loads(listed.stdout)["checks"][0] | {"since": None} == {
        "id": "c16",
        "runs": 5,
        "failed": 4,
        "since": None,
    }


async def test_lasting_checks_need_leave_outside_the_lab(lab):
    async def statuses(*flags, **variables):
        env = lab.variables() | {"MESHWATCH_LAB_URL": ""} | variables
        done = await meshwatch_beside(
            "run", "--only", "c20,t07", "--format", "json", *flags, env=env
        )
        return [result["status"] for result in json.loads(done.stdout)["results"]]

    assert await statuses() == ["env-skip", "pass"]
    assert await statuses("--allow-lasting", REGISTRAR_B="") == ["pass", "env-skip"]


async def test_a_named_target_with_a_credentials_file_from_windows(lab, tmp_path):
    variables = lab.variables()
    text = Path(variables["MESH_CREDS_FILE"]).read_text().strip().replace("\n", "  \r\n")
    (tmp_path / "windows.creds").write_bytes(b"\xef\xbb\xbf" + text.encode())
    added = await meshwatch_beside(
        "target",
        "add",
        "prod",
        "--url",
        variables["MESH_WS_URL"],
        "--creds",
        "windows.creds",
        cwd=tmp_path,
    )
    assert added.returncode == 0
    assert "prod" in (await meshwatch_beside("target", "list")).stdout
    done = await meshwatch_beside(
        "run", "--target", "prod", "--only", "c01,c16", env={"MESH_CREDS_FILE": "/other"}
    )
    assert (done.returncode, "2 pass" in done.stdout) == (0, True)
    doctor = await meshwatch_beside("doctor", "--target", "prod")
    assert doctor.returncode == 0
    assert "set `api` in config.toml" in doctor.stdout
    assert (await meshwatch_beside("target", "remove", "prod")).returncode == 0


@pytest.mark.parametrize(
    ("baseline", "code", "verdict"), [({"c16": "pass"}, 0, "PROCEED"), ({}, 3, "HOLD")]
)
def test_the_gate_exits_with_its_verdict(tmp_path, baseline, code, verdict):
    path = write_baseline(tmp_path / "b.json", **baseline)
    done = meshwatch("gate", "--lab", "--only", "c16", "--baseline", path)
    assert (done.returncode, done.stdout.split()[0]) == (code, verdict)


def test_the_gate_holds_on_a_mesh_that_it_cannot_reach(tmp_path):
    path = write_baseline(tmp_path / "b.json", c16="pass")
    done = meshwatch(
        "gate",
        "--url",
        "ws://127.0.0.1:1",
        "--only",
        "c16",
        "--baseline",
        path,
        "--timeout",
        2,
        "--settle",
        0,
    )
    assert done.returncode == 3
    assert "unreachable" in done.stdout


def test_without_a_broker_it_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(InputError, match=r"apt install nats-server.*--url"):
        broker_binary()


def processes_using(folder):
    listing = subprocess.run(["ps", "-axww", "-o", "args"], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if str(folder) in line]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_separate_lab_is_watched_through_its_env_file_and_leaves_no_broker(tmp_path, ending):
    env_file, scratch = tmp_path / "lab.env", tmp_path / "scratch"
    scratch.mkdir()
    lab = subprocess.Popen(
        [*MESHWATCH, "lab", "up", "--env-file", env_file], env=os.environ | {"TMPDIR": str(scratch)}
    )
    try:
        eventually(env_file.exists)
        variables = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
        assert not any(" " in value for value in variables.values())
        assert meshwatch("run", "--only", "c14", env=variables).returncode == 0
        assert meshwatch("lab", "break", "registry-down", env=variables).returncode == 0
        assert meshwatch("run", "--only", "c14", env=variables).returncode == 1
        assert processes_using(scratch)
    finally:
        lab.send_signal(ending)
        lab.wait()
    eventually(lambda: not processes_using(scratch))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_watch_streams_json_lines_and_its_lab_goes_with_it(tmp_path, ending):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [
        *MESHWATCH,
        "watch",
        "--lab",
        "--only",
        "c16",
        "--interval",
        "0.1",
        "--format",
        "jsonl",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}
    ) as watch:
        results = [json.loads(watch.stdout.readline()) for _ in range(3)]
        watch.send_signal(ending)
        watch.stdout.read()
    assert [(it["id"], it["status"]) for it in results] == [("c16", "pass")] * 3
    assert watch.returncode == (0 if ending is signal.SIGTERM else -signal.SIGKILL)
    eventually(lambda: not processes_using(scratch) and not any(scratch.iterdir()))
