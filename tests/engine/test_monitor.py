import asyncio
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from meshwatch.engine import clock, events
from meshwatch.engine.record import handover
from meshwatch.engine.watch.pacing import Pacer
from meshwatch.lab.services.brokers import Brokers
from meshwatch.lab.stage import Lab
from meshwatch.model.check_info import Quota
from meshwatch.model.facts import Expectations
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Marker, Run
from meshwatch.store import history as history_module
from meshwatch.store.history import History, history_path
from meshwatch.store.history_reader import HistoryError
from meshwatch.verdict.decision import Decision
from meshwatch.verdict.on_record import verdict_on_record
from tests.support import Watch, freeze, make_result, target_of, write_baseline


@pytest.fixture
def target(lab, tmp_path):
    baseline = write_baseline(tmp_path / "b.json", c01="pass", c14="pass", c16="pass")
    return target_of(lab, baseline=baseline)


def status(watch, id):
    result = watch.board.rows[id].result
    return result and result.status


async def test_a_broken_fault_rolls_back_and_a_restart_of_meshwatch_does_not_clear_it(lab, target):
    async with Watch(target, "c01", "c16") as watch:
        watch.monitor.mark("deploy 0.6.2")
        await watch.until(lambda: watch.board.marker)
        await watch.until_verdict(Decision.PROCEED)
        await lab.switch("broker-admits-anonymous", broken=True)
        verdict = await watch.until_verdict(Decision.ROLL_BACK)
        assert 'after "deploy 0.6.2"' in verdict.reason
        await lab.switch("broker-admits-anonymous", broken=False)
    async with Watch(target, "c01", "c16") as again:
        await again.sweeps(5)
        assert status(again, "c16") is Status.PASS
        assert again.board.verdict.decision is Decision.ROLL_BACK
        History(history_path(target)).mark(Marker.by_operator("rolled back"))
        await again.until_verdict(Decision.PROCEED)
    async with Watch(target, "c01", "c16", gate=True) as gate:
        await gate.until_verdict(Decision.PROCEED)
        assert not gate.of(events.Recalled)


@pytest.mark.parametrize("mishap", ["killed", "frozen"])
async def test_an_outage_is_named_makes_greens_stale_and_ends_by_itself(lab, tmp_path, mishap):
    baseline = write_baseline(tmp_path / "b.json", c14="pass", c16="pass")
    node = lab.part(Brokers).nodes[0]
    async with Watch(target_of(lab, baseline=baseline, patience=2), "c14", "c16") as watch:
        await watch.until_verdict(Decision.PROCEED)
        if mishap == "killed":
            await lab.switch("broker-down", broken=True)
        else:
            freeze(node.process)
        await watch.until(lambda: watch.board.outage and status(watch, "c16") is Status.ERROR)
        assert node.ws_url in watch.board.outage
        assert watch.board.verdict.decision is Decision.HOLD
        await watch.until(lambda: "unreachable" in watch.board.verdict.reason)
        assert watch.board.is_stale(watch.board.rows["c14"], clock.now())
        if mishap == "killed":
            await lab.switch("broker-down", broken=False)
        else:
            node.process.send_signal(signal.SIGCONT)
        await watch.until_verdict(Decision.PROCEED)
    assert Decision.ROLL_BACK not in {it.verdict.decision for it in watch.of(events.VerdictChanged)}
    assert [it.part for change in watch.of(events.IncidentsChanged) for it in change.opened].count(
        "broker"
    ) == 1
    assert len(watch.of(events.MeshSurveyed)) >= 2
    restarts = [it.marker.text for it in watch.of(events.Marked)]
    assert restarts == (["node-1 restarted"] if mishap == "killed" else [])


async def test_a_cancelled_check_keeps_its_trace_cleans_up_and_does_not_count(lab):
    before = lab.census()["agents"]
    async with Watch(target_of(lab), "c06", interval=600) as watch:
        while lab.census()["agents"] == before:
            await asyncio.sleep(0.01)
        watch.monitor.cancel("c06")
        await watch.until(lambda: watch.of(events.CheckFinished))
    row = watch.board.rows["c06"]
    assert (row.result, row.cancelled.cause) == (None, Cause.CANCELLED)
    assert row.cancelled.messages
    assert lab.census()["agents"] == before


async def test_pause_stops_sweeps_and_a_rerun_still_runs_at_once(target):
    async with Watch(target, "c16") as watch:
        await watch.sweeps(1)
        watch.monitor.pause(True)
        await watch.until(lambda: watch.board.paused and not watch.board.rows["c16"].running_since)
        before = len(watch.of(events.CheckStarted))
        await asyncio.sleep(0.5)
        assert len(watch.of(events.CheckStarted)) == before
        watch.monitor.rerun("c16")
        await watch.until(lambda: len(watch.of(events.CheckFinished)) == before + 1)


async def test_a_slow_check_delays_no_other(target):
    async with Watch(target, "c06", "c16") as watch:
        await watch.until(lambda: status(watch, "c06"))
    order = [event.result.id for event in watch.of(events.CheckFinished)]
    assert order.index("c06") > 2


async def test_a_lasting_check_never_loops_outside_the_lab_but_runs_on_request(lab):
    async with Watch(target_of(lab, lab_url=None), "t07", "c16") as watch:
        await watch.sweeps(3)
        assert "t07" not in {event.id for event in watch.of(events.CheckStarted)}
        watch.monitor.rerun("t07")
        await watch.until(lambda: status(watch, "t07") is Status.PASS)


async def test_a_throttled_attempt_gives_no_result():
    async with Lab("server") as lab:
        lab.service_limit.wait_for = lambda *call: 30.0
        async with Watch(target_of(lab), "c14", "c16") as watch:
            await watch.until(lambda: watch.board.rows["c14"].deferred)
            await watch.sweeps(3)
    assert "RATE_LIMITED" in watch.board.rows["c14"].deferred
    assert watch.board.rows["c14"].result is None
    assert [event.id for event in watch.of(events.CheckStarted)].count("c14") == 1


async def test_a_revoked_credential_holds_and_a_rotated_one_is_picked_up(lab, target):
    good = target.creds.read_text()
    async with Watch(target, "c01", "c16") as watch:
        await watch.until_verdict(Decision.PROCEED)
        await lab.switch("broker-refuses-everyone", broken=True)
        await watch.until(lambda: "our credential" in watch.board.verdict.reason)
        assert not watch.board.outage
        await lab.switch("broker-refuses-everyone", broken=False)
        target.creds.write_text("")
        await watch.until(lambda: "it is empty" in watch.board.verdict.reason)
        target.creds.write_text(good)
        await watch.until_verdict(Decision.PROCEED)


async def test_a_baseline_broken_meanwhile_holds_until_it_is_mended(target):
    async with Watch(target, "c16") as watch:
        await watch.until_verdict(Decision.PROCEED)
        target.baseline.write_text('{"c16": "pas"}')
        await watch.until(lambda: "did you mean 'pass'" in watch.board.verdict.reason)
        write_baseline(target.baseline, c16="pass")
        await watch.until_verdict(Decision.PROCEED)


async def test_a_stepped_wall_clock_ages_nothing_and_a_suspend_ages_everything(target, monkeypatch):
    async with Watch(target, "c16", interval=600, sweeps=1) as watch:
        await watch.until_verdict(Decision.PROCEED)
        wall, awake = time.time, clock.now
        monkeypatch.setattr(time, "time", lambda: wall() - 86400)
        assert not watch.board.is_stale(watch.board.rows["c16"], clock.now())
        monkeypatch.setattr(clock, "now", lambda: awake() + 8 * 3600)
        await watch.until(lambda: "stale" in watch.board.verdict.reason)


async def test_a_corrupt_history_is_reported_and_kept_and_watching_goes_on(target):
    path = history_path(target)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"not a database " * 500)
    async with Watch(target, "c16") as watch:
        await watch.until_verdict(Decision.PROCEED)
        watch.monitor.mark("still works")
        await watch.until(lambda: watch.board.marker)
    assert str(path) in watch.board.warnings["history"]
    assert path.read_bytes() == b"not a database " * 500


async def test_a_full_disk_is_reported_and_watching_goes_on(target, monkeypatch):
    prepare = History._prepare

    def on_a_small_disk(history):
        prepare(history)
        if history.path:
            history._db.execute("PRAGMA max_page_count = 1")

    monkeypatch.setattr(history_module.History, "_prepare", on_a_small_disk)
    async with Watch(target, "c01", "c16") as watch:
        await watch.until(lambda: "history" in watch.board.warnings)
        assert (
            "this process's results alone" in (await watch.until_verdict(Decision.PROCEED)).reason
        )
    assert "full" in watch.board.warnings["history"]
    assert sqlite3.connect(history_path(target)).execute("PRAGMA integrity_check").fetchone() == (
        "ok",
    )


@pytest.mark.parametrize(
    ("marked", "decision"), [(False, Decision.ROLL_BACK), (True, Decision.HOLD)]
)
async def test_what_is_found_while_the_disk_is_full_goes_on_record_once_it_is_not(
    lab, target, monkeypatch, marked, decision
):
    append, full = History.append, True

    def on_a_full_disk(history, facts):
        if history.path and full:
            raise HistoryError("the disk is full")
        append(history, facts)

    def on_record():
        baseline = Expectations(entries={"c16": Status.PASS})
        with closing(History(history_path(target))) as history:
            return verdict_on_record(history.facts(), baseline, clock.now(), time.time())

    monkeypatch.setattr(History, "append", on_a_full_disk)
    monkeypatch.setattr(handover, "RETRY_SECONDS", 0.1)
    await lab.switch("broker-admits-anonymous", broken=True)
    async with Watch(target, "c16") as watch:
        await watch.until_verdict(Decision.ROLL_BACK)
        assert "c16" not in on_record().reason
        if marked:
            with closing(History(history_path(target))) as history:
                history.mark(Marker.by_operator("mended"))
        full = False
        await watch.until(lambda: "c16" in on_record().reason)
    assert on_record().decision is decision


async def test_with_nowhere_to_write_nothing_is_created_on_the_mesh(lab, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file" / "data"))
    before = lab.census()
    async with Watch(target_of(lab, lab_state=None), "c14", "c16") as watch:
        await watch.until(lambda: status(watch, "c14") and status(watch, "c16"))
    assert status(watch, "c16") is Status.PASS
    assert watch.board.rows["c14"].result.part == "meshwatch"
    assert lab.census() == before


async def test_a_new_release_of_the_services_drops_its_own_marker(lab, target, monkeypatch):
    monkeypatch.setattr("meshwatch.engine.watch.housekeeping.SURVEY_SECONDS", 0)
    async with Watch(target, "c14") as watch:
        await watch.until_verdict(Decision.PROCEED)
        monkeypatch.setattr(lab, "version", "9.9.9")
        await watch.until(lambda: watch.of(events.Marked))
    (marked,) = watch.of(events.Marked)
    assert marked.marker.automatic
    assert "9.9.9" in marked.marker.text


async def test_the_first_survey_waits_for_no_quota():
    async with Lab("0.2") as lab:
        target = target_of(lab, lab_unpaced=None)
        Pacer(target).admit({Quota.HTTP: 24}, 60)
        async with Watch(target, "c18") as watch:
            await watch.until(lambda: status(watch, "c18"))
    assert "wire 0.2" in watch.board.rows["c18"].result.detail


async def test_silences_that_nobody_watched_between_do_not_add_up(target):
    silent = make_result("c14", Status.FAIL, cause=Cause.SILENCE)
    history = History(history_path(target))
    history.mark(Marker(time.time() - 900, "deploy"))
    history.add((Run.of(replace(silent, at=time.time() - ago)), None) for ago in (800, 400))
    async with Watch(target, "c14") as watch:
        await watch.until_verdict(Decision.PROCEED)


async def test_a_fixture_runs_and_a_skip_is_stored_once_for_each_marker(lab, tmp_path):
    baseline = write_baseline(tmp_path / "b.json", c16="pass", f01="pass", c08="env-skip")
    target = target_of(lab, baseline=baseline, lacks=("sandbox",))

    def stored(id):
        with closing(History(history_path(target))) as history:
            after = history.last_operator_marker().after_run
            return len(history.runs(id, after=after))

    async with Watch(target, "c08", "c16", "f01") as watch:
        for deploy in ("first", "second"):
            await watch.until(lambda: all(it.result for it in watch.board.rows.values()))
            watch.monitor.mark(deploy)
            await watch.until(lambda it=deploy: getattr(watch.board.marker, "text", "") == it)
            await watch.until(lambda: stored("c16") > 12)
            assert "2 passed, 1 skipped" in (await watch.until_verdict(Decision.PROCEED)).reason
            # A run may have been under way at the marker, and a busy machine starts all over.
            assert 1 <= stored("f01") <= 4 and 1 <= stored("c08") <= 4
        assert not watch.board.is_stale(watch.board.rows["f01"], clock.now() + 86400)
        write_baseline(baseline, c16="pass", f01="pass", c08="pass")
        await watch.until(lambda: "c08 lost coverage" in watch.board.verdict.reason)
