"""The mesh by its parts, a rollout's progress, and notices."""

import time
from dataclasses import replace

import pytest

from meshwatch.checks.harness.index import check_index
from meshwatch.engine import clock, events
from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import Phase
from meshwatch.model.result import BUILT_IN
from meshwatch.model.status import Status
from meshwatch.model.summary import LoopState
from meshwatch.model.timeline import Marker, Run
from meshwatch.tui.overview.by_part import health
from meshwatch.tui.row_state import RowState, Urgency
from meshwatch.tui.trends import Trends
from meshwatch.verdict.rollout_status import RolloutStatus
from tests.tui.support import LONG_AGO, Played, viewing

CHECKS = [check_index()[id] for id in ("c01", "c03", "c04", "c11", "r05", "f01")]
PASS = RowState("pass", "✓", "pass")


def timed(at, ms):
    return Run("c03", at, Status.PASS, 1, "", trips={"registry mesh.registry.get": ms})


def line_of(at, start):
    return next(" ".join(it.split()) for it in at.lines if it.strip("▌▶▼ ").startswith(start))


async def test_a_wide_screen_shows_each_parts_health_availability_and_latency():
    watch, now = Played(checks=CHECKS), time.time()
    said = LoopState("w", now - 60, "HOLD", up=("registry", "brokers"))
    down = replace(said, at=now - 51, up=("brokers",), down=("registry",))
    watch.history.append([said, down, replace(down, at=now - 50)])
    async with viewing(watch, size=(160, 45)) as at:
        watch.finish("c01")
        watch.finish("c04", builds={"agent": BUILT_IN})
        failed = watch.finish("r05", Status.FAIL)
        watch.tell(events.Marked(Marker(LONG_AGO + 20, "deploy")))
        for second, ms in (0, 5), (10, 5), (20, 400):
            run = timed(LONG_AGO + second, ms)
            watch.tell(events.CheckFinished(replace(failed, id="c03"), run, clock.now()))
        await at.sees("90%", "400 ms")
        assert line_of(at, "registry").startswith("registry ✗ 2 red 90% ▁ ▁ ⚑█ 400 ms")
        assert line_of(at, "brokers").startswith("brokers ✓ 1/1 pass 100%")
        assert line_of(at, "agents").startswith("agents ○ built-in")
        assert line_of(at, "mail").startswith("mail · waiting")
        await at.press("v")
        await at.until(lambda: "up 24 h" not in at.text)
        assert "0/2 pass · 2 red 90%" in line_of(at, "registry")


@pytest.mark.parametrize(
    "other",
    [
        RowState("stale"),
        RowState("waiting"),
        RowState("pass", "✓", "muted"),
        RowState("slow", urgency=Urgency.WARNING),
        RowState("fail", tone="warn", qualifier="known", urgency=Urgency.KNOWN),
        RowState("fail", tone="warn", qualifier="in the roll"),
    ],
)
def test_a_part_is_green_only_if_all_of_it_passes_now(other):
    assert health([PASS, PASS])[1] == "pass" != health([PASS, other])[1]


def test_no_cell_mixes_before_the_marker_with_after_it_and_old_trips_are_dropped():
    trends, end = Trends(), LONG_AGO + 7200
    for second in range(0, 7200, 5):
        trends.apply(timed(LONG_AGO + second, 5 if second < 7000 else 50))
    cells, marked, seconds = trends.sparkline("registry", 20, Marker(end - 200, "deploy"))
    assert (set(cells[1:marked]), set(cells[marked:])) == ({5}, {50})
    assert 3600 <= seconds < 4000
    assert trends.sparkline("registry", 20, Marker(LONG_AGO, "old")).marked is None


async def test_a_rollout_shows_its_phase_and_all_that_it_owes_even_at_80_by_24():
    owed = [Owed(f"a thing {number}", pending=True) for number in range(17)]
    rollout = RolloutStatus("deploy 7", Phase.DEPLOY, LONG_AGO, tuple(owed))
    async with viewing() as at:
        at.watch.tell(events.RolloutMoved(rollout))
        await at.sees("rollout deploy 7  fit before [deploy] after", "0 of 17 shown")
        assert all(f"· thing {number} " in at.text for number in range(17))
        owed[:2] = Owed("mail", State.FAILED, "3 are lost"), Owed("rooms", State.SHOWN)
        at.watch.tell(events.RolloutMoved(replace(rollout, phase=Phase.AFTER, owed=tuple(owed))))
        await at.sees("[after]", "✗ mail", "✓ rooms", "1 failed · 1 of 17 shown")
        await at.press("i")
        await at.sees("✗ failed · mail: 3 are lost")


async def test_a_notice_takes_the_place_of_the_key_hints_and_of_nothing_else():
    async with viewing() as at:
        await at.pilot.pause()
        before = at.lines
        at.app.notify("Something happened.", timeout=3600)
        await at.sees("Something happened.")
        assert at.lines[:-1] == before[:-1]
        at.app.notify("And passes.", timeout=0.01)
        await at.until(lambda: len(at.app._notices) == 1)
        await at.press("s")
        await at.sees("console", "Something happened.")
