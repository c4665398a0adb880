"""How the screens look. `pytest --snapshot-update` redraws them."""

import time

import pytest

from meshwatch.engine import clock, events
from meshwatch.model.mesh import MeshFacts
from meshwatch.model.result import BUILT_IN, Message, NodeResult, Status, Step, Traffic
from meshwatch.store.baseline import Baseline
from tests.tui.support import Operator, Played, make_app

CONTROL = Step("our credential is admitted", True, "admitted", "admitted", (0,))
REFUSAL = "no credential is refused"


@pytest.fixture
def still_clock(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: 1000.0)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def regress(watch):
    def exchange(answer):
        return (Message(0, 2.5, "in", "note", "stranger", "connect", answer),)

    passes = dict.fromkeys(("c01", "c04", "c16", "t03"), Status.PASS)
    watch.tell(events.BaselineLoaded(Baseline(watch.board.baseline.path, entries=passes)))
    for _ in range(4):
        watch.finish("c01")
        watch.finish("c04", builds={"agent": BUILT_IN})
        held = Step(REFUSAL, True, "refused", "refused")
        watch.finish("c16", steps=(CONTROL, held), messages=exchange("refused"))
    watch.finish("c17", Status.SKIP, detail="no sandbox")
    watch.finish("t03", ago=90)
    watch.marker("deploy 0.6.2")
    watch.finish(
        "c16",
        Status.FAIL,
        detail="a stranger was admitted",
        steps=(CONTROL, Step(REFUSAL, False, "refused", "admitted", (0,))),
        messages=exchange("admitted"),
        nodes=tuple(
            NodeResult(name, f"wss://{name}.test", "2.9.10", status)
            for name, status in (("a", Status.PASS), ("b", Status.FAIL))
        ),
    )
    incident = events.Incident("broker", ("c16",), ("b",), "a stranger was admitted")
    watch.tell(
        events.MeshSurveyed(MeshFacts(parts={"sandbox": False})),
        events.SweepFinished(214, 900, 998),
        events.Spent(Traffic(5120, 2_400_000), {}),
        events.IncidentsChanged((incident,), ()),
        events.VerdictChanged(events.Verdict(events.Decision.ROLL_BACK, "c16 regressed on b")),
    )


@pytest.mark.parametrize(
    ("size", "keys"),
    [
        pytest.param((80, 24), "n", id="narrow"),
        pytest.param((140, 24), "n", id="wide"),
        pytest.param((80, 24), "n enter 3", id="diff"),
        pytest.param((80, 24), "n enter 4", id="history"),
        pytest.param((80, 24), "u", id="baseline"),
    ],
)
def test_a_regression(snap_compare, still_clock, size, keys):
    watch = Played()

    async def play(pilot):
        at = Operator(pilot)
        await at.until(lambda: watch.board.baseline)
        regress(watch)
        await at.look()
        await at.press(*keys.split())
        await at.app.workers.wait_for_complete()

    try:
        assert snap_compare(make_app(watch), terminal_size=size, run_before=play)
    finally:
        watch.close()
