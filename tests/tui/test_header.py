from dataclasses import replace
from unittest.mock import Mock

import pytest

from meshwatch.engine import clock, events
from meshwatch.model.coverage import Owed, State
from meshwatch.model.mesh import Survey
from meshwatch.model.result import Traffic
from meshwatch.model.status import Cause, Status
from meshwatch.store.baseline import Baseline
from meshwatch.tui.header import _NEXT_STEPS, next_step
from meshwatch.tui.keys import Keymap
from meshwatch.verdict.decision import Decision, Reason, Verdict
from meshwatch.verdict.incidents import Incident
from tests.tui.support import PROD, Played, viewing

PROCEED = events.VerdictChanged(Verdict(Decision.PROCEED, "all is well"))


async def test_the_header_has_the_target_and_the_marker_and_i_has_the_rest():
    async with viewing(size=(140, 40)) as at:
        at.watch.finish("c04", builds={"agent": "sdk 1.2"})
        at.watch.marker("deploy 7")
        at.watch.tell(
            events.MeshSurveyed(Survey(parts={"rooms": True, "sandbox": False})),
            events.SweepFinished(214, 5, clock.now()),
            events.Spent(Traffic(1200, 3_400_000), {"room": 2}),
            events.Notice("credential", "it expires in 2 h"),
        )
        await at.sees("prod · ws://127.0.0.1:1", "⚑ deploy 7", "warning it expires in 2 h")
        assert not any(it in at.text for it in ("LAB", "sandbox", "3.4 MB"))
        await at.press("i")
        await at.sees("2 room", "rooms, no sandbox", "agent: sdk 1.2", "3.4 MB", "214", "timeline")


@pytest.mark.parametrize("kind", _NEXT_STEPS)
def test_each_next_step_fits_one_line(kind):
    verdict = Verdict(Decision.HOLD, "why", kind=kind)
    assert 10 < next_step(Played(), Keymap(), verdict).cell_len <= 76


async def test_a_roll_reads_as_one_and_rings_no_bell():
    async with viewing() as at:
        at.app.bell = Mock()
        at.watch.board.roll = "node-1 back, node-2 draining"
        at.watch.judge(Verdict(Decision.HOLD, "c16 is red", kind=Reason.RED))
        for id, cause in ("c01", Cause.UNREACHABLE), ("c16", Cause.VIOLATION):
            at.watch.finish(id, Status.FAIL, cause=cause, disturbed=True)
        await at.sees("1 red · 1 in the roll")
        await at.sees("↻ rolling node-1 back, node-2 draining")
        at.watch.judge(Verdict(Decision.HOLD, f"rolling: {at.watch.board.roll}", kind=Reason.ROLL))
        await at.look()
        assert (at.text.count("draining"), at.app.bell.call_count) == (1, 0)


async def test_the_lab_banner_is_on_every_screen():
    async with viewing(Played(replace(PROD, lab_url="http://127.0.0.1:1"))) as at:
        for key in ("enter", "question_mark", "i"):
            await at.press(key)
            assert at.lines[0].startswith("  LAB ")


async def test_an_outage_is_one_banner_and_greens_go_stale():
    incident = Incident("broker", (), ("a",), "connection refused")
    async with viewing() as at:
        at.app.bell = Mock()
        at.watch.finish("c01")
        at.watch.tell(
            events.BrokersSeen((), ("a",), "connection refused", clock.now()),
            events.IncidentsChanged((incident,), (incident,)),
            events.IncidentsChanged((replace(incident, checks=("c16",)),), ()),
        )
        await at.sees("OUTAGE  connection refused", "c01  stale")
        assert at.text.count("connection refused") == 1
        assert (at.app.bell.call_count, at.said) == (1, ["New incident: broker on a"])


async def test_a_dead_monitor_is_loud_and_leaves_nothing_fresh():
    async with viewing() as at:
        at.watch.finish("c01")
        at.watch.tell(PROCEED, events.CheckStarted("c16", clock.now()))
        await at.sees("PROCEED")
        at.watch.error = KeyError("oops")
        at.watch.stop()
        await at.until(lambda: "MONITOR STOPPED  KeyError: 'oops'" in at.text)
        assert "PROCEED" not in at.text
        assert "stale" in at.row("c01")
        assert "running" not in at.text
        await at.press("r")
        assert at.said == ["the monitor has stopped"]
        assert at.app.crash is at.watch.error


async def test_a_monitor_that_still_cleans_up_no_longer_says_proceed():
    async with viewing() as at:
        at.watch.finish("c01")
        at.watch.tell(PROCEED, events.Stopping())
        await at.sees("HOLD  nothing is being watched", "c01  stale")


async def test_what_a_rollout_could_not_see_comes_with_its_remedy():
    remedy = "Grant it, or do without it: --exclude w02"
    unseen = Owed("waiting mail", detail="no grant", remedy=remedy, check="w02")
    owed = (unseen, Owed("the agents", State.SHOWN, "12 of 12"))
    held = Verdict(Decision.HOLD, "not covered", kind=Reason.UNKNOWN, advice=remedy, coverage=owed)
    async with viewing() as at:
        at.watch.judge(held)
        await at.sees(f"→ {remedy} i lists what is covered.")
        await at.press("i")
        await at.sees("unknown · waiting mail (w02): no grant", "shown · the agents: 12 of 12")
        at.watch.judge(Verdict(Decision.HOLD, "max_age fell", kind=Reason.TIGHTENED))
        await at.sees("Put the limit back", "m accepts it")


async def test_a_hung_monitor_does_not_go_on_saying_proceed(monkeypatch, tmp_path):
    async with viewing() as at:
        at.watch.finish("c01")
        at.watch.tell(events.BaselineLoaded(Baseline(tmp_path, entries={"c01": Status.PASS})))
        at.watch.tell(PROCEED)
        await at.sees("PROCEED")
        later = clock.now() + 3600
        monkeypatch.setattr(clock, "now", lambda: later)
        await at.until(lambda: "HOLD  stale results" in at.text)
        at.watch.tell(events.SweepFinished(2, 1, later))
        await at.sees("PROCEED")
