from meshwatch.engine import events
from meshwatch.model.result import Status, Step
from meshwatch.model.timeline import Run
from meshwatch.store.bundle import read_bundle
from meshwatch.tui.replay import Replay
from tests.support import make_result
from tests.tui.support import viewing


async def test_what_is_exported_opens_in_the_same_screens_with_nothing_live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with viewing() as at:
        await at.press("e")
        await at.is_told("nothing is recorded")
        at.watch.finish("c01")
        at.watch.finish("c16")
        at.watch.finish("c16", Status.FAIL, steps=(Step("no strangers", False, "no", "yes"),))
        at.watch.history.add([(Run.of(make_result("c99", detail="from a later release")), None)])
        at.watch.tell(events.VerdictChanged(events.Verdict(events.Decision.ROLL_BACK, "c16 broke")))
        await at.look()
        await at.press("e")
        await at.is_told("Exported")
    (path,) = tmp_path.glob("meshwatch-prod-*.json")

    monkeypatch.setattr("socket.socket.connect", None)
    async with viewing(Replay(read_bundle(path))) as at:
        await at.sees("nothing here is live", "RECORDED  ROLL BACK  c16 broke", "✓ c99")
        assert "now" not in at.row("c01")
        await at.press(*"rRxpmuaes")
        assert len(at.said) == 9
        assert all("bundle" in said for said in at.said)
        await at.press("n", "enter", "3")
        await at.sees("last good", "no strangers")
        await at.press("i")
        await at.sees("meshwatch run --target prod --only c16")
