"""Files as each format version wrote them. They are never regenerated: they must keep opening."""

import json
import shutil
import sqlite3
import tomllib
import zlib
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.engine.selection import Selection
from meshwatch.model.coverage import State
from meshwatch.model.errors import InputError
from meshwatch.model.facts import Expectations, Phase
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.model.target import Target
from meshwatch.protocol import envelope
from meshwatch.protocol.keys import KeyPair
from meshwatch.rollout.plan import Wishes, plan_for_gate
from meshwatch.snapshots.folder import load_snapshots
from meshwatch.store import history_format, places
from meshwatch.store.baseline import load_baseline, record_results
from meshwatch.store.bundle import read_bundle
from meshwatch.store.config import load_config
from meshwatch.store.history import History
from meshwatch.store.witnesses import WitnessStore
from meshwatch.verdict.decision import Reason
from meshwatch.verdict.on_record import latest_fold
from tests.signatures import signatures_in
from tests.store.test_history import RICH
from tests.support import make_result

KEY = KeyPair.generate()


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "config/meshwatch")


def test_a_history_and_a_bundle(stored):
    sqlite3.connect(stored / "history.db").executescript((stored / "history.sql").read_text())
    for history in (History(stored / "history.db"), read_bundle(stored / "bundle.json").history):
        assert history.regression("c16") == (make_result("c16"), RICH)
        assert [run.red_nodes for run in history.runs("c16")] == [(), ("b",)]
        assert history.latencies_before(history.last_operator_marker()) == {"c16": 12}


def test_the_reds_since_the_marker_of_format_1_still_roll_back(stored):
    sqlite3.connect(stored / "history.db").executescript((stored / "history.sql").read_text())
    for _ in ("as it is migrated", "afterwards"):
        with closing(History(stored / "history.db")) as history:
            verdict = recorded_verdict(history)
            assert (verdict.kind, verdict.nodes) == (Reason.FORBIDDEN, ("b",))
            assert history.evidence(verdict.runs[0].id) == RICH
            assert history.last_operator_marker().after_run == 1


def test_a_migration_that_fails_leaves_format_1_as_it_was(stored, monkeypatch):
    db = sqlite3.connect(stored / "history.db")
    db.executescript((stored / "history.sql").read_text())
    before = list(db.iterdump())
    monkeypatch.setattr(history_format, "pack", Mock(side_effect=OSError("disk full")))
    with pytest.raises(InputError, match="disk full"):
        History(stored / "history.db")
    assert (list(db.iterdump()), db.execute("PRAGMA user_version").fetchone()) == (before, (1,))


def test_a_history_a_bundle_and_decisions_of_format_2(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "stored")
    sqlite3.connect(folder / "history.db").executescript((folder / "history.sql").read_text())
    bundle = read_bundle(folder / "bundle.json")
    for history in (History(folder / "history.db"), bundle.history):
        verdict = recorded_verdict(history)
        assert (verdict.kind, verdict.checks) == (Reason.FORBIDDEN, ("c16",))
        assert history.evidence(verdict.runs[0].id).status is Status.FAIL
        assert [(it.text, it.after_run) for it in history.markers()] == [
            ("deploy", 2),
            ("baseline: c02 pass → fail, gate waived", 4),
        ]
        assert not history.damage
    assert bundle.cover.runs == (4,)
    baseline = load_baseline(Target("prod", "config", baseline=folder / "expectations.json"))
    assert baseline.known == {"c02": (Failure("a", Cause.VIOLATION), Failure(None, Cause.SILENCE))}
    assert baseline.waivers["gate"].reason == "only our VPN reaches it"


def test_a_rollout_that_lost_data_in_format_3(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-3"), tmp_path / "stored")
    sqlite3.connect(folder / "history.db").executescript((folder / "history.sql").read_text())
    for history in (History(folder / "history.db"), read_bundle(folder / "bundle.json").history):
        verdict = recorded_verdict(history)
        assert (verdict.kind, verdict.checks) == (Reason.LOST, ("w01",))
        assert history.evidence(verdict.runs[0].id).messages
        rollout = latest_fold(history.facts(), Expectations()).rollouts.current
        assert (rollout.plan.name, rollout.phase) == ("0.6.2", Phase.DECIDED)
        assert len(rollout.before.fleet.agents) == 2
        assert not history.damage


def format_2_with(tmp_path, statement, *values):
    with closing(sqlite3.connect(tmp_path / "history.db")) as db, db:
        db.executescript(Path(__file__).with_name("format-2").joinpath("history.sql").read_text())
        db.execute(statement, values)
    return tmp_path / "history.db"


def test_the_signatures_in_a_history_of_format_2_are_removed(tmp_path):
    signed = envelope.sign({"v": "0.3.0", "id": "1", "from": KEY.public}, KEY)
    result = RICH.to_json(evidence=True)
    result["messages"][0]["body"] = json.dumps(signed)
    stored = json.dumps(result)
    assert signatures_in(stored)
    path = format_2_with(
        tmp_path, "UPDATE evidence SET result = ?", zlib.compress(stored.encode(), 0)
    )
    with closing(History(path)) as history:
        evidence = json.dumps(history.evidence(4).to_json(evidence=True))
    assert KEY.public in evidence
    assert signatures_in(evidence) == signatures_in(path.read_text("latin-1")) == []


def test_a_mark_before_of_format_2_still_awaits_its_gate(tmp_path):
    before = json.dumps({"witnesses": ["w01"], "separate": True})
    path = format_2_with(tmp_path, "INSERT INTO facts VALUES (16, 'before', '', 0, 1, ?)", before)
    with closing(History(path)) as history:
        rollout = latest_fold(history.facts(), Expectations()).rollouts.current
    assert rollout.plan.separate and not rollout.proceeded
    plan = plan_for_gate(rollout.plan, Wishes("deploy", Selection(), 60), standing=True)
    assert [it.label for it in plan.witnesses if it.pending] == ["a registration (w01)"]
    assert {it.state for it in plan.witnesses[1:]} == {State.LEFT_OUT}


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


def test_witnesses_and_their_journal_open_whole_and_are_written_as_they_were():
    released, target = Path(__file__).with_name("witnesses-1"), Target(urls=("nats://127.0.0.1:1",))
    folder = shutil.copytree(released, places.mesh_dir(target) / "witnesses")
    store = WitnessStore(target)
    planted = store.all()
    assert planted["w06"].details["descriptor"]["name"] == "meshwatch-witness"
    assert store.journal.held() == {"guard": 1, "registration": 1, "room": 1}
    for id in ("w06", "w07"):
        store.put(id, planted[id])
        assert (folder / f"{id}.json").read_text() == (released / f"{id}.json").read_text()
    for old in store.journal.leftovers():
        new = store.journal.add(old.kind, old.sealed_key, old.details)
        rewritten = json.loads(new.path.read_text()) | {"at": old.at}
        assert rewritten == json.loads(old.path.read_text())
        new.settle()
        old.abandon()
