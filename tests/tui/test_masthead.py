from dataclasses import replace
from unittest.mock import Mock

from meshwatch.engine import clock, events
from meshwatch.model.mesh import MeshFacts
from meshwatch.model.result import Status, Traffic
from meshwatch.store.baseline import Baseline
from tests.tui.support import PROD, Played, viewing

PROCEED = events.VerdictChanged(events.Verdict(events.Decision.PROCEED, "all is well"))


async def test_the_header_names_the_mesh_and_what_was_spent_on_it():
    async with viewing(size=(140, 40)) as at:
        at.watch.finish("c04", builds={"agent": "sdk 1.2"})
        at.watch.marker("deploy 7")
        at.watch.tell(
            events.MeshSurveyed(MeshFacts(parts={"rooms": True, "sandbox": False})),
            events.SweepFinished(214, 5, clock.now()),
            events.Spent(Traffic(1200, 3_400_000), {"room": 2}),
            events.Notice("credential", "it expires in 2 h"),
        )
        await at.sees(
            "prod · ws://127.0.0.1:1 · wire 0.3",
            "sweep 214",
            "agent: sdk 1.2 · no sandbox · rooms",
            "1,200 msgs · 3.4 MB · holds 2",
            "warning it expires in 2 h",
            "deploy 7",
        )
        assert "LAB" not in at.text
        await at.press("i")
        await at.sees("2 room", "rooms, no sandbox", "markers")


async def test_the_lab_banner_is_on_every_screen():
    async with viewing(Played(replace(PROD, lab_url="http://127.0.0.1:1"))) as at:
        for key in ("enter", "question_mark", "i"):
            await at.press(key)
            assert at.lines[0].startswith("  LAB ")


async def test_an_outage_is_one_banner_and_greens_go_stale():
    incident = events.Incident("broker", (), ("a",), "connection refused")
    async with viewing() as at:
        at.app.bell = Mock()
        at.watch.finish("c01")
        at.watch.tell(
            events.BrokersSeen((), ("a",), "connection refused", clock.now()),
            events.IncidentsChanged((incident,), (incident,)),
            events.IncidentsChanged((replace(incident, checks=("c16",)),), ()),
        )
        await at.sees("OUTAGE  connection refused", "stale pass")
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
        assert "stale pass" in at.row("c01")
        assert "running" not in at.text
        await at.press("r")
        assert at.said == ["the monitor has stopped"]
        assert at.app.crash is at.watch.error


async def test_a_hung_monitor_does_not_go_on_saying_proceed(monkeypatch, tmp_path):
    async with viewing() as at:
        at.watch.finish("c01")
        at.watch.tell(events.BaselineLoaded(Baseline(tmp_path, entries={"c01": Status.PASS})))
        at.watch.tell(PROCEED)
        await at.sees("PROCEED")
        later = clock.now() + 3600
        monkeypatch.setattr(clock, "now", lambda: later)
        await at.until(lambda: "HOLD  stale results" in at.text)
