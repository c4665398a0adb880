"""How each screen looks, at both sizes. `pytest --snapshot-update` redraws them."""

import time
from unittest.mock import Mock

import pytest

from meshwatch.engine import clock
from tests.tui import scene
from tests.tui.support import LONG_AGO, Operator, Played, make_app, viewing

SIZES = pytest.mark.parametrize("size", [(80, 24), (160, 45)], ids=["80x24", "160x45"])
# Each screen, and the keys that lead to it from the one before.
TOUR = {
    "first": "",
    "cause": "n",
    "steps": "enter",
    "envelopes": "2",
    "envelope": "enter",
    "diff": "escape 3",
    "history": "4",
    "by section": "escape b",
    "fleet": "b F",
    "info": "escape i",
    "help": "escape question_mark",
    "baseline": "escape u",
    "marker": "escape m",
    "palette": "escape ctrl+p",
    "console": "escape s",
}


@pytest.fixture(autouse=True)
def still_clock(monkeypatch, fixed_rules):
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: 1000.0)
        patch.setattr("meshwatch.tui.live.time", Mock(time=lambda: LONG_AGO + 300))
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


async def settled(at):
    await at.pilot.pause(0.15)  # The preview follows the cursor after a moment.
    await at.app.workers.wait_for_complete()
    at.app.clear_notifications()
    await at.pilot.pause()
    return "\n".join(line.rstrip() for line in at.lines)


@SIZES
async def test_every_screen_of_a_bad_rollout(snapshot, size):
    async with viewing(Played(checks=scene.MANY_CHECKS), size=size) as at:
        scene.broken(at.watch)
        await at.look()
        for name, keys in TOUR.items():
            await at.press(*keys.split())
            assert await settled(at) == snapshot(name=name)


@SIZES
@pytest.mark.parametrize("stage", [scene.healthy, scene.waiting])
async def test_the_first_screen_before_it(snapshot, size, stage):
    async with viewing(Played(checks=scene.MANY_CHECKS), size=size) as at:
        stage(at.watch)
        await at.look()
        assert await settled(at) == snapshot


@SIZES
def test_the_colours(snap_compare, size):
    watch = Played(checks=scene.MANY_CHECKS)

    async def play(pilot):
        at = Operator(pilot)
        await at.until(lambda: watch.board.baseline)
        scene.broken(watch)
        await at.look()
        await at.press("n")
        await settled(at)

    try:
        assert snap_compare(make_app(watch), terminal_size=size, run_before=play)
    finally:
        watch.close()
