"""Files as each format version wrote them. They are never regenerated: they must keep opening."""

import shutil
import sqlite3
import tomllib
from pathlib import Path

import pytest

from meshwatch.model.result import Status
from meshwatch.model.target import Target
from meshwatch.snapshots.folder import load_snapshots
from meshwatch.store.baseline import load_baseline, record_results
from meshwatch.store.bundle import read_bundle
from meshwatch.store.config import load_config
from meshwatch.store.history import History
from tests.store.test_history import RICH
from tests.support import make_result


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "config/meshwatch")


def test_a_history_and_a_bundle(stored):
    sqlite3.connect(stored / "history.db").executescript((stored / "history.sql").read_text())
    for history in (History(stored / "history.db"), read_bundle(stored / "bundle.json").history):
        assert history.regression("c16") == (make_result("c16"), RICH)
        assert [run.red_nodes for run in history.runs("c16")] == [(), ("b",)]
        assert history.latencies_before(history.last_operator_marker()) == {"c16": 12}


def test_a_baseline_and_its_decisions(stored):
    target = Target("prod", "config", baseline=stored / "expectations.json")
    record_results(target, [make_result("c01")], None, "")
    assert load_baseline(target).entries == {"c01": Status.PASS, "c16": Status.PASS}
    decisions = tomllib.loads((stored / "expectations.decisions.toml").read_text())["decision"]
    assert [it["changes"] for it in decisions] == [["c16: none -> pass"], ["c01: none -> pass"]]


def test_a_config(stored):
    config = load_config()
    assert (config.theme, config.keys) == ("light", {"rerun": "f5"})
    assert config.targets["prod"] == {
        "urls": ("wss://mesh.invalid",),
        "creds": stored / "prod.creds",
        "lacks": ("rooms",),
    }


def test_snapshots(stored):
    assert [len(it) for it in load_snapshots(stored / "snapshots").histories.values()] == [1]
