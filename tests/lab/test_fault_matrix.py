"""Every fault turns red each check that it declares, for a reason that is the mesh's."""

import pytest

from meshwatch.checks.catalogue import all_checks
from meshwatch.lab.faults import all_faults
from meshwatch.lab.stage import Lab
from meshwatch.model.result import Cause, Status, UnderTest
from tests.support import run_checks, target_of

BREAKING = [fault for fault in all_faults().values() if fault.breaks]


@pytest.mark.parametrize("fault", BREAKING, ids=lambda fault: fault.name)
async def test_fault_turns_its_checks_red(fault):
    async with Lab(fault.shape, fault.nodes, [fault.name]) as lab:
        results = await run_checks(target_of(lab, patience=3), *fault.breaks)
    for result in results.values():
        assert result.status.is_red, f"{result.id} is {result.status}: {result.detail}"
        assert result.cause is not Cause.BUG, result.detail
        print(result.id, result.status, result.cause, result.part, result.detail)


@pytest.mark.parametrize("check", all_checks().values(), ids=lambda check: check.id)
async def test_check_passes_on_the_healthy_lab_and_leaves_nothing(check, lab):
    before = lab.census()
    result = (await run_checks(target_of(lab), check.id))[check.id]
    assert result.status is Status.PASS, result.detail
    left = {name: count - before[name] for name, count in lab.census().items()}
    assert {name: n for name, n in left.items() if n and not name.startswith("expiring ")} == {}


def test_every_check_that_touches_the_lab_has_a_fault():
    proven = {id for fault in BREAKING for id in fault.breaks}
    live = {id for id, check in all_checks().items() if check.under_test is not UnderTest.OFFLINE}
    assert live - proven == set()
    assert proven - set(all_checks()) == set()
