from meshwatch.engine import events
from meshwatch.model.result import Step
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Run
from meshwatch.store.baseline import Baseline
from meshwatch.store.bundle import read_bundle, write_bundle
from meshwatch.tui.bundle import BundleSource
from meshwatch.verdict.decision import Decision, Verdict
from tests.support import make_result
from tests.tui.support import PROD, Played, viewing


async def test_what_is_exported_opens_in_the_same_screens_with_nothing_live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with viewing() as at:
        await at.press("e")
        await at.is_told("nothing is recorded")
        at.watch.finish("c01")
        at.watch.finish("c16")
        step = Step("no", False, rule="a-rule", cause=Cause.FORBIDDEN)
        at.watch.finish(
            "t03", Status.FAIL, cause=Cause.FORBIDDEN, steps=(step,), waived=("a-rule",)
        )
        at.watch.finish("c16", Status.FAIL, steps=(Step("no strangers", False, "no", "yes"),))
        at.watch.history.add([(Run.of(make_result("c99", detail="from a later release")), None)])
        at.watch.tell(events.VerdictChanged(Verdict(Decision.ROLL_BACK, "c16 broke")))
        await at.look()
        await at.press("e")
        await at.is_told("Exported")
    (path,) = tmp_path.glob("meshwatch-prod-*.json")

    monkeypatch.setattr("socket.socket.connect", None)
    async with viewing(BundleSource(read_bundle(path))) as at:
        await at.sees("nothing here is live", "RECORDED  ROLL BACK  c16 broke", "✓ c99")
        assert "waived" in at.row("t03")
        assert "now" not in at.row("c01")
        await at.press(*"rRxpmuaes")
        assert len(at.said) == 9
        assert all("bundle" in said for said in at.said)
        await at.press("n", "enter", "3")
        await at.sees("last good", "no strangers")
        await at.press("i")
        await at.sees("meshwatch run --target prod --only c16")


async def test_a_bundle_shows_what_flapped_by_the_verdict_s_own_rule(tmp_path):
    watch, path = Played(), tmp_path / "bundle.json"
    for status in (Status.PASS, Status.FAIL, Status.PASS):
        watch.finish("c16", status)
    write_bundle(path, PROD, watch.history, Baseline(path, entries={"c16": Status.PASS}))
    async with viewing(BundleSource(read_bundle(path))) as at:
        await at.sees("c16")
        assert "flapping" in at.row("c16")
