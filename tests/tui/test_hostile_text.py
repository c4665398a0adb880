"""Whatever a mesh, a marker or a bundle says is shown as text, on every screen."""

import json
from dataclasses import replace

from meshwatch.engine import clock, events
from meshwatch.model.mesh import Server, Survey
from meshwatch.model.result import Drift, Message, NodeResult, Step, Traffic
from meshwatch.model.status import Status
from meshwatch.store.baseline import Baseline
from meshwatch.store.bundle import read_bundle, write_bundle
from meshwatch.tui.bundle import BundleSource
from meshwatch.verdict.decision import Decision, Verdict
from meshwatch.verdict.incidents import Incident
from tests.tui.support import PROD, Played, viewing

NASTY = "[/x][@click=app.quit]\x1b]52;c;aGk=\x07\x9b2J\u202e\r\n\t\x00宽[/"
HOSTILE = NASTY + "\ud800" + "x" * 100_000
BODIES = (
    json.dumps({"from": HOSTILE[:99], "sig": NASTY, NASTY: [NASTY]}),
    json.dumps({"from": "a", NASTY: NASTY}, ensure_ascii=False),
    HOSTILE,
    "[" * 50_000,
    '{"a": 1, "a": NaN}',
)


def misbehave(watch):
    messages = tuple(
        Message(seq, 1, "in", "nats", HOSTILE, HOSTILE, body, 1, HOSTILE)
        for seq, body in enumerate(BODIES)
    )
    watch.finish("c01")
    watch.marker(NASTY)
    watch.finish("c17", Status.SKIP, detail=HOSTILE)
    return watch.finish(
        "c01",
        Status.FAIL,
        detail=HOSTILE,
        part=HOSTILE,
        builds={NASTY: HOSTILE},
        steps=(Step(HOSTILE[:300], False, HOSTILE, HOSTILE),),
        messages=(*messages, replace(messages[2], kind="note")),
        nodes=(NodeResult(HOSTILE, HOSTILE, HOSTILE, Status.FAIL),) * 2,
        drift=Drift(NASTY, NASTY, NASTY, 1),
    )


async def tour(at, bodies=0):
    async def inspect(*keys):
        await at.press(*keys)
        await at.app.workers.wait_for_complete()
        await at.press("c")
        assert "[/x][@click=app.quit]\\u001b" in at.text
        for text in (*at.lines, *at.said, *at.app.clipboard.split("\n")):
            assert text.isprintable(), ascii(text)

    for keys in ("", "k", "i", "escape n enter", "3", "4", "2", "enter", *["tab"] * bodies):
        await inspect(*keys.split())
    assert at.app.is_running


async def test_from_the_wire():
    incident = Incident(NASTY, ("c01",), (HOSTILE,), HOSTILE)
    async with viewing(size=(140, 45)) as at:
        misbehave(at.watch)
        at.watch.tell(
            events.MeshSurveyed(Survey(release=HOSTILE, parts={NASTY: False})),
            events.BrokersSeen(
                (Server(NASTY, NASTY, NASTY, NASTY, 1),), (HOSTILE,), HOSTILE, clock.now()
            ),
            events.VerdictChanged(Verdict(Decision.HOLD, HOSTILE)),
            events.IncidentsChanged((incident,), (incident,)),
            events.CheckDeferred("c04", HOSTILE),
            events.Spent(Traffic(), {HOSTILE: 1}),
            events.Notice("a", HOSTILE),
            events.Notice("b", HOSTILE, warning=False),
        )
        await tour(at, len(BODIES))


async def test_from_a_bundle(tmp_path):
    watch, path = Played(), tmp_path / "bundle.json"
    misbehave(watch)
    write_bundle(path, PROD, watch.history, Baseline(path), HOSTILE)
    bundle = json.loads(path.read_text())
    bundle |= dict.fromkeys(("made_by", "target", "reproduce"), HOSTILE) | {"urls": [HOSTILE]}
    bundle["markers"][0]["latencies"] = {"c01": "nan"}
    for entry in bundle["timeline"]:
        entry["run"]["check"] = NASTY + entry["run"]["check"]
        entry["result"] |= {"title": HOSTILE, "suite": HOSTILE, "sections": [HOSTILE, ""]}
    path.write_text(json.dumps(bundle))
    async with viewing(BundleSource(read_bundle(path))) as at:
        await tour(at)
