"""`--checks`: the operator's own, from a folder outside the package."""

import json
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from meshwatch.cli.main import main
from tests.cli.test_main import every_command
from tests.support import meshwatch_beside

MANUAL = Path(__file__).parents[2] / "docs/own-checks.md"
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
FORBIDDEN = "    ctx.expect('no stranger', False, expected=0, seen=1, forbidden=True)\n"
HEAD = "from meshwatch.checks.check import check\nfrom meshwatch.model.result import UnderTest\n"


def offline(id, body="ctx.expect_equal('it adds up', 1, 1)", kind="async def"):
    return f"{HEAD}@check({id!r}, 'T', under_test=UnderTest.OFFLINE)\n{kind} it(ctx):\n    {body}\n"


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "checks").mkdir()
    return tmp_path / "checks"


async def test_the_manuals_example_has_a_baseline_a_history_and_a_say_in_the_verdict(lab, folder):
    (folder / "manifests.py").write_bytes(EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"))
    given = lab.variables()
    mesh = ["--url", given["MESH_WS_URL"], "--creds", given["MESH_CREDS_FILE"]]
    assert invoke("target", "add", "prod", *mesh, "--checks", folder).exit_code == 0
    own = ["--target", "prod", "--suite", "own"]

    recorded = await meshwatch_beside("run", *own, "--update", "--format", "json")
    [result] = json.loads(recorded.stdout)["results"]
    assert (result["id"], result["suite"], result["status"]) == ("acme-description", "own", "pass")
    assert "pass" in invoke("history", "--target", "prod", "--only", "acme-description").output

    (folder / "manifests.py").write_text(
        EXAMPLE.replace('    return "', FORBIDDEN + '    return "')
    )
    gate = await meshwatch_beside("gate", *own, "--sweeps", 1)
    assert (gate.returncode, "acme-description" in gate.stdout) == (1, True), gate.stdout


def test_every_command_that_selects_checks_names_a_file_that_does_not_load(folder):
    (folder / "broken.py").write_text("x = 1\nimport no_such_module\n")
    selecting = [
        (path, it) for path, it in every_command() if "suites" in [p.name for p in it.params]
    ]
    assert {("view",), ("gate",), ("list",)} < {path for path, _ in selecting}
    for path, _ in selecting:
        rest = {"rollout": ["--", "true"], "accept": ["--reason", "why"]}.get(path[-1], [])
        done = invoke(*path, "--url", "nats://127.0.0.1:1", "--checks", folder, *rest)
        assert (done.exit_code, "broken.py, line 2" in done.output) == (2, True), done.output


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def (:", "mine.py, line 1: SyntaxError"),
        ("import sys\nsys.exit(1)", "mine.py, line 2: SystemExit"),
        ("x = 1", "holds no checks"),
        (offline("c01"), "has the id of one of meshwatch's"),
        (offline("My Check"), "needs an id"),
        (offline("a1") + offline("a1").replace(" it(", " other("), "has the id of one in"),
        (offline("a1", kind="def"), "must be an `async def`"),
        (offline("a1").replace("UnderTest.OFFLINE", "'offline', part='x'"), "not their names"),
    ],
)
def test_a_mistake_is_named(folder, source, said):
    (folder / "mine.py").write_text(source)
    done = invoke("list", "--checks", folder)
    assert (done.exit_code, said in done.output) == (2, True), done.output


def test_files_may_share_code_and_a_crash_is_an_error_of_that_check(folder):
    (folder / "first.py").write_text(offline("a1") + "print('loading')\n")
    (folder / "second.py").write_text(
        "from first import it as borrowed\n" + offline("a2", "raise SystemExit(1)")
    )
    listed = json.loads(invoke("list", "--checks", folder, "--format", "json").stdout)
    assert [it["id"] for it in listed if it["suite"] == "own"] == ["a1", "a2"]
    done = invoke("run", "--checks", folder, "--suite", "own", "--format", "json")
    first, second = json.loads(done.stdout)["results"]
    assert (first["status"], second["status"]) == ("pass", "error")
    assert f"a bug in {folder}/second.py, line 6" in second["detail"]
