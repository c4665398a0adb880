import json

import pytest

from tests.support import meshwatch, meshwatch_beside


async def test_record_drift_and_accept(lab, tmp_path):
    async def command(*words):
        chosen = ("--only", "c22,c23,f01", "--snapshots", tmp_path / "wire")
        return await meshwatch_beside(*words, *chosen, env=lab.variables(), cwd=tmp_path)

    recorded = await command("snapshot", "record")
    assert (recorded.returncode, "recorded 2 checks c22 c23" in recorded.stdout) == (0, True)
    await lab.switch("drift-presence-new-field", broken=True)

    run = await command("run", "--strict", "--format", "json")
    results = {it["id"]: it for it in json.loads(run.stdout)["results"]}
    assert (run.returncode, results["c23"]["status"], results["c22"]["drift"]) == (3, "pass", None)
    assert results["c23"]["drift"]["seen"] == '{"region": "lab"}'

    refused = await command("snapshot", "record")
    assert (refused.returncode, "nothing was written" in refused.stderr) == (2, True)
    accepted = await command("snapshot", "accept", "--reason", "a region is new")
    assert (accepted.returncode, "accepted 1 check c23" in accepted.stdout) == (0, True)
    assert (await command("run", "--strict")).returncode == 0


def test_a_red_check_is_left_out(tmp_path):
    lab = ("--lab", "--fault", "broker-admits-anonymous", "--only", "c09,c16")
    done = meshwatch("snapshot", "record", *lab, "--snapshots", tmp_path / "wire")
    assert (done.returncode, "c16 is left out" in done.stderr) == (1, True)
    assert [path.name for path in (tmp_path / "wire").iterdir()] == ["c09.json"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["record"], "name a folder"),
        (["record", "--snapshots", "wire"], "none of these checks exchanged"),
        (["accept", "--snapshots", "wire", "--reason", " "], "must say why"),
        (["accept", "--snapshots", "wire", "--reason", "why"], "holds no snapshots"),
    ],
)
def test_bad_input_is_refused(tmp_path, words, said):
    done = meshwatch("snapshot", *words, "--only", "f01", cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "wire").exists()
