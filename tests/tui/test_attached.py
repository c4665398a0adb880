"""The view with nothing but a watcher."""

import tomllib
from dataclasses import replace

import pytest

from meshwatch.engine import events
from meshwatch.engine.questions import BaselineChanges
from meshwatch.engine.watcher import UpdateBaseline
from meshwatch.model.errors import InputError
from meshwatch.model.mesh import Survey
from meshwatch.model.status import Status
from meshwatch.store.baseline import baseline_path, load_baseline
from meshwatch.store.decisions import decisions_path
from meshwatch.verdict.decision import Decision, Reason, Verdict
from meshwatch.verdict.incidents import Incident
from tests.tui.support import PROD, Attached, Played, viewing

GO = Verdict(Decision.PROCEED, "all is well", kind=Reason.CLEAN)


async def test_it_learns_its_checks_from_the_watcher_and_forgets_all_at_a_restart():
    async with viewing(Attached()) as at:
        await at.sees("prod · watcher at watch.test:9100")
        assert "c01" in at.cursor and "on request" in at.row("t07")
        at.watch.finish("c01")
        at.watch.judge(GO)
        await at.press("enter")
        await at.sees("PROCEED", "✓ pass")
        at.watch.tell(events.Stopping())
        await at.sees("HOLD")
        at.watch.tell(replace(at.watch.started, checks=at.watch.started.checks[:2]))
        await at.sees("HOLD  starting")
        await at.press("escape")
        assert "waiting" in at.row("c01") and not at.row("c16")


async def test_pausing_asks_first_and_the_console_sends_nothing_live():
    async with viewing(Attached()) as at:
        await at.press("p")
        await at.sees("for everyone?")
        await at.press("enter")
        assert at.watch.orders == []
        await at.press("p", "tab", "enter")
        await at.until(lambda: at.watch.orders == [("pause", True)])
        await at.press("s", "ctrl+l")
        await at.sees("an attached view has no credential")


async def test_a_token_that_only_reads_gives_no_order():
    async with viewing(Attached(may_order=False)) as at:
        await at.sees("read-only")
        await at.press(*"muaprRx")
        assert [it.startswith("this token may only read") for it in at.said] == [True] * 7
        assert (at.watch.orders, len(at.app.screen_stack)) == ([], 1)


async def test_a_watcher_records_only_what_it_offered_and_names_who_chose_it():
    monitor = Played()
    watcher = monitor._watcher
    monitor.finish("c01")
    offer = await watcher.ask(BaselineChanges())
    monitor.finish("c16")
    for order, why in (
        (UpdateBaseline("guessed", ("c01",)), "out of date"),
        (UpdateBaseline(offer.id, ("c01", "c16")), "c16 was not on the list"),
        (UpdateBaseline(offer.id, waive=("any-rule",), ruling="code", reason="x"), "not on the"),
    ):
        with pytest.raises(InputError, match=why):
            await watcher.order(order)
    assert not baseline_path(PROD).exists()
    await watcher.order(UpdateBaseline(offer.id, ("c01",)), by="ops at laptop")
    assert load_baseline(PROD).entries == {"c01": Status.PASS}
    (decision,) = tomllib.loads(decisions_path(baseline_path(PROD)).read_text())["decision"]
    assert decision["who"] == "ops at laptop"
    with pytest.raises(InputError, match="changed since"):
        await watcher.order(UpdateBaseline(offer.id, ("c01",)))


async def test_several_targets_open_on_a_line_each_and_enter_goes_in():
    prod, staging = Attached(), Attached(replace(PROD, name="staging"))
    async with viewing(prod, beside=[staging]) as at:
        prod.finish("c01")
        prod.judge(GO)
        prod.tell(events.MeshSurveyed(Survey(release="mesh 0.6.1")))
        staging.finish("c16", Status.FAIL)
        staging.judge(Verdict(Decision.ROLL_BACK, "a stranger got in"))
        incident = Incident("broker", ("c16",), (), "a stranger")
        staging.tell(events.IncidentsChanged((incident,), (incident,)))
        await at.sees("2 targets · 1 ROLL BACK · 1 PROCEED")
        await at.is_told("staging: New incident")
        assert at.cursor.split() == ["▌prod", "PROCEED", "none", "mesh", "0.6.1"]
        await at.press("m", "p", "n")
        assert at.said[-2:] == ["open a target first, with enter"] * 2
        assert "ROLL BACK  1 red: c16" in at.cursor
        await at.press("enter", "R")
        await at.sees("meshwatch  staging", "✗ c16")
        assert (prod.orders, staging.orders) == ([], [("rerun_all",)])
        prod.tell(events.Stopping())
        await at.press("escape")
        await at.sees("1 ROLL BACK · 1 HOLD", "not being watched")
        assert "staging" in at.cursor
