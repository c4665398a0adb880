"""The task checks on a mesh that changes wires, lags, or drops our connection."""

import asyncio

import pytest

from meshwatch.engine.events import Marked
from meshwatch.lab.services.mesh_home import Capabilities
from meshwatch.lab.services.tasks import Tasks
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.status import Cause, Status
from meshwatch.protocol import subjects
from meshwatch.wire.link import Link
from tests.support import Watch, run_check, run_checks, target_of, write_baseline


@pytest.mark.parametrize(
    ("shape", "wires", "c02", "c26"),
    [
        ("0.2", "0.2", Status.PASS, Status.SKIP),
        ("server", "0.3 and 0.4", Status.PASS, Status.PASS),
        ("0.4", "0.4", Status.SKIP, Status.PASS),
    ],
)
async def test_the_open_task_wires_are_found_by_behaviour(shape, wires, c02, c26):
    async with Lab(shape) as lab:
        assert (await take_survey(Session(target_of(lab)))).wire.endswith(f"tasks on {wires}")
        results = await run_checks(target_of(lab), "c02", "c26")
        assert not lab.census().get("followed streams")
    assert (results["c02"].status, results["c26"].status) == (c02, c26)
    assert ("moved to c26" in results["c02"].detail) == (c02 is Status.SKIP)


async def test_closing_the_window_is_marked_and_says_what_to_record(lab, tmp_path):
    baseline = write_baseline(tmp_path / "baseline.json", c02="pass", c05="pass")
    async with Watch(target_of(lab, baseline=baseline), "c02", "c05") as watch:
        await watch.sweeps(1)
        await lab.switch("tasks-refuse-0-3", broken=True)
        await watch.until(lambda: watch.of(Marked))
        await watch.until(lambda: "lost coverage" in watch.board.verdict.reason)
    assert watch.of(Marked)[0].marker.text.endswith("tasks on 0.4")
    assert "moved to c26: record this skip with `meshwatch run --update`" in str(
        watch.board.verdict
    )


async def test_an_unknown_wire_is_reported_and_not_guessed(monkeypatch):
    async def describe(*_):
        return {"protocol": "0.7"}

    monkeypatch.setattr(Capabilities, "_describe", describe)
    async with Lab() as lab:
        result = await run_check(target_of(lab), "c02")
    assert result.status is Status.NOT_VALIDATED
    assert "wire 0.7" in result.detail


async def test_a_task_manager_that_runs_behind_in_order_is_stale_and_breaks_nothing(lab):
    patience = 2  # With less, a busy machine makes a prompt answer a silence.
    apply, turn = lab.part(Tasks).observers()[subjects.task_update("*")], asyncio.Lock()

    async def behind(delivery):
        due = asyncio.get_running_loop().time() + 1.2 * patience
        async with turn:
            await asyncio.sleep(due - asyncio.get_running_loop().time())
            await apply(delivery)

    await lab.bus.listen(subjects.task_update("*"), lab.in_background(behind))
    checks = ("c02", "c25", "c26", "c26b", "c26c", "r07", "r07b", "r07c", "r07d", "r10c", "r10d")
    results = await run_checks(target_of(lab, patience=patience), *checks)
    causes = {id: it.cause for id, it in results.items() if it.status is not Status.PASS}
    assert set(causes.values()) == {Cause.STALE}, {id: results[id].detail for id in causes}


@pytest.mark.parametrize("id", ["c02", "c26"])
async def test_our_own_lost_connection_breaks_no_rule(id, lab, monkeypatch):
    publish, sent = Link.publish, []

    async def then_lose(link, subject, *rest, **options):
        await publish(link, subject, *rest, **options)
        sent.extend([link] * subject.endswith(".update"))
        if len(sent) == 2 and subject.endswith(".update"):
            await link.close()

    monkeypatch.setattr(Link, "publish", then_lose)
    result = await run_check(target_of(lab), id)
    assert result.status is not Status.PASS
    assert result.cause not in (Cause.VIOLATION, Cause.FORBIDDEN, Cause.BUG), result.detail
