from meshwatch.checks.rules import r13_metering
from meshwatch.lab.services.metering import Metering
from meshwatch.lab.stage import Lab
from meshwatch.model.status import Cause, Status
from meshwatch.protocol import subjects
from meshwatch.spec.register import all_rules
from meshwatch.store.baseline import load_baseline
from meshwatch.store.targets import lab_target
from tests.support import run_check, target_of


async def test_a_stock_server_fails_r22_for_one_rule_and_earns_remarks_for_the_rest():
    async with Lab("server") as lab:
        result = await run_check(target_of(lab), "r22")
    assert result.status is Status.FAIL
    for shape in "server", "0.4":
        shipped = load_baseline(lab_target({}, {"lab_shape": shape}))
        assert shipped.known == {"r22": result.failures}
    remarked = {it.rule for it in result.steps if it.cause is Cause.VIOLATION}
    remarked.remove("services-heed-the-type")
    assert remarked == {id for id, it in all_rules().items() if "r22" in it.checks and it.advisory}


async def test_a_mesh_that_does_not_meter_is_a_skip(lab, monkeypatch):
    async def nothing(*_):
        pass

    monkeypatch.setattr(Metering, "emit", nothing)
    result = await run_check(target_of(lab, patience=1), "r13")
    assert (result.status, result.cause) == (Status.SKIP, Cause.MISSING)
    assert r13_metering.USAGE == "mesh.event.metering.usage"


async def test_a_listener_on_a_subject_that_is_not_served_is_no_red(lab):
    await lab.bus.listen("mesh.artifacts.hold", lambda _: None)
    await lab.bus.settled()
    result = await run_check(target_of(lab, patience=4), "r05")
    assert result.status is Status.PASS, result.detail
    assert any("not all subjects of artifacts" in it.requirement for it in result.steps)


def test_only_subjects_that_a_service_answers_on_have_one():
    served = ["mesh.registry.get.A", "mesh.feed.get", "mesh.task.get.T", "mesh.task.a2a.list"]
    assert list(map(subjects.service_of, served)) == ["registry", "feeds", "tasks", "tasks"]
    unanswered = ["mesh.feed.A.get", "mesh.task.T.update", "mesh.agent.A.inbox", "mesh.event.a.b"]
    assert set(map(subjects.service_of, unanswered)) == {None}
