import asyncio
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from meshwatch.checks.continuity.witness import first_loss
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks, catalogue
from meshwatch.checks.harness.cleanup import remove_leftovers
from meshwatch.checks.harness.witnesses import remove_witnesses
from meshwatch.lab.catalogue import all_faults
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.status import Cause, Status
from meshwatch.model.target import LAB_SHAPES
from meshwatch.model.timeline import Marker
from meshwatch.spec.register import all_rules
from meshwatch.store.witnesses import WitnessStore
from tests.support import target_of

WITNESSES = [id for id in catalogue() if id not in all_checks()]


async def surveyed(lab, **settings):
    session = Session(target_of(lab, **settings))
    session.second_look = 0
    await take_survey(session)
    return session, WitnessStore(session.target)


async def tend(session, *ids):
    ids = ids or WITNESSES
    results = await asyncio.gather(*(attempt(catalogue()[id], session) for id in ids))
    return dict(zip(ids, results, strict=True))


def not_passing(results):
    return {id: it.detail for id, it in results.items() if it.status is not Status.PASS}


def planting_times(store):
    return {id: it.at for id, it in store.all().items()}


def lasting(lab):
    return {name: n for name, n in lab.census().items() if not name.startswith("expiring ")}


@pytest.mark.parametrize("shape", LAB_SHAPES)
async def test_witnesses_outlast_a_restart_and_leave_nothing(shape):
    async with Lab(shape) as lab:
        session, store = await surveyed(lab)
        before, lacking = lasting(lab), {"w04", "w08", "w09", "w10"} if shape == "0.2" else set()
        with store.kept():
            assert set(not_passing(await tend(session))) == lacking
            planted = planting_times(store)
            await lab.restart()
            await lab.restart(brokers=True)
            results = await tend(session)
        assert set(not_passing(results)) == lacking
        assert planting_times(store) == planted
        assert {results[id].cause for id in lacking} <= {Cause.ABSENT}
        for id in set(WITNESSES) - lacking:
            assert results[id].detail.startswith("it is as it was planted") or id == "w11"
            assert results[id].unreached == ()
        assert (await remove_witnesses(session)).failed == []
        await asyncio.sleep(0.2)  # The registry removes a mailbox after it has answered.
        assert lasting(lab) == before
        assert store.journal.held() == session.journal.held() == {}
        assert not any(session.keyring.is_reserved(key.public) for key in session.pool(0) or ())


LOSSES = [fault for fault in all_faults().values() if set(fault.breaks) & set(WITNESSES)]


@pytest.mark.parametrize("shape", ["full", "server"])
async def test_each_loss_is_found_by_its_witness_and_breaks_just_its_rule(shape, monkeypatch):
    monkeypatch.setattr("meshwatch.checks.continuity.witness._LOOK_AGAIN_AFTER", (0,))
    async with Lab(shape) as lab:
        session, store = await surveyed(lab, patience=2)
        for fault in LOSSES:
            with store.kept():
                assert not_passing(await tend(session, *fault.breaks)) == {}
                await lab.switch(fault.name, broken=True)
                await lab.switch(fault.name, broken=False)
                (result,) = (await tend(session, *fault.breaks)).values()
            # Only a direct read confirms a loss, and discovery answers from a cache.
            cause = Cause.SILENCE if fault.name == "deploy-loses-listings" else Cause.LOST
            rule = fault.rules[-1 if shape == "server" else 0]
            found = [(it.rule, it.cause) for it in result.failures]
            assert found == [(rule, cause)], (fault.name, result.detail)
            assert (await remove_witnesses(session)).failed == []


def test_each_rule_of_a_witness_has_a_loss():
    rules = {id for id, rule in all_rules().items() if set(rule.checks) & set(WITNESSES)}
    assert rules == {rule for fault in LOSSES for rule in fault.rules}


async def test_nothing_is_planted_unless_a_process_keeps_it(lab):
    session, store = await surveyed(lab)
    results = await tend(session)
    assert {result.status for result in results.values()} == {Status.SKIP}
    assert all(it.detail.endswith("`meshwatch mark --before`") for it in results.values())
    assert store.all() == {}


async def test_while_a_gate_is_to_come_they_are_not_swept_and_no_check_gets_their_keys():
    async with Lab("server") as lab:
        session, store = await surveyed(lab)
        with store.kept():
            await tend(session)
        store.await_gate(Marker.by_operator("deploy"))
        other = Session(session.target)
        assert (await remove_witnesses(other)).removed == []
        assert (await remove_leftovers(other)).removed == []
        pool = other.pool(0)
        with ExitStack() as leases:
            assert other.keyring.lease_from(pool, len(pool) - 4, leases) is None
            assert other.keyring.lease_from(pool, len(pool) - 5, leases)
        assert not_passing(await tend(session)) == {}


async def test_a_small_pool_keeps_keys_for_the_checks():
    async with Lab("server") as lab:
        session, store = await surveyed(lab)
        pool = session.pool(0)
        session.pool = lambda count: pool[:5]
        with store.kept():
            assert (await tend(session, "w01"))["w01"].status is Status.PASS
            assert "no key to spare" in (await tend(session, "w02"))["w02"].detail


async def test_one_that_cannot_be_planted_is_not_covered_and_leaves_nothing():
    async with Lab(faults=["mailbox-missing"]) as lab:
        session, store = await surveyed(lab, patience=1)
        before = lasting(lab)
        with store.kept():
            result = (await tend(session, "w02"))["w02"]
        assert (result.status, result.cause) == (Status.SKIP, Cause.MISSING)
        assert result.detail.startswith("it could not be planted")
        assert "may have run out" in result.detail
        assert result.detail.endswith("MESHWATCH_LACKS=mailboxes")
        assert (store.all(), lasting(lab)) == ({}, before)


async def test_one_that_never_reads_back_is_not_covered():
    async with Lab(faults=["mailbox-deaf"]) as lab:
        session, store = await surveyed(lab, patience=0.5)
        with store.kept():
            result = (await tend(session, "w02"))["w02"]
    assert (result.cause, result.detail[-15:]) == (Cause.MISSING, "`--exclude w02`")


async def test_a_lost_one_is_planted_again_only_after_a_marker(lab):
    session, store = await surveyed(lab, patience=2)
    with store.kept():
        await tend(session, "w06")
        await lab.switch("deploy-loses-rooms", broken=True)
        for _ in range(2):
            assert (await tend(session, "w06"))["w06"].cause is Cause.LOST
        store.start_afresh(Marker.by_operator("rolled back"))
        assert (await tend(session, "w06"))["w06"].detail.startswith("planted now")
        await remove_witnesses(session)
        assert not_passing(await tend(session, "w06")) == {}


async def test_a_dead_service_is_a_silence_and_no_loss(lab):
    session, store = await surveyed(lab, patience=1)
    with store.kept():
        await tend(session)
        for name in ("registry", "tasks", "feeds", "rooms", "admission"):
            await lab.switch(f"{name}-down", broken=True)
        results = await tend(session, "w01", "w03", "w04", "w06", "w07")
    assert {id: it.cause for id, it in results.items()} == dict.fromkeys(results, Cause.SILENCE)


async def test_old_ones_are_renewed_in_time_and_one_that_is_gone_when_too_old_is_no_loss(lab):
    session, store = await surveyed(lab)
    with store.kept():
        await tend(session)
        standing = lasting(lab)
        for id, it in store.all().items():
            store.put(id, replace(it, at=it.at - 2 * (it.until - it.at)))
        began = time.time()
        assert not_passing(await tend(session)) == {}
        assert all(it.at >= began for it in store.all().values())
        await remove_witnesses(session)
        assert not_passing(await tend(session)) == {}
        assert lasting(lab) == standing

        store.await_gate(Marker.by_operator("deploy"))
        store.put("w01", replace(store.get("w01"), until=began))
        assert not_passing(await tend(session, "w01")) == {}
        await lab.switch("deploy-loses-registrations", broken=True)
        assert "too old" in (await tend(session, "w01"))["w01"].detail


def test_added_members_are_no_difference_but_all_else_is():
    before = {"a": [{"id": "x"}], "b": True}
    assert first_loss(before, {"a": [{"id": "x", "new": 1}], "b": True, "c": 2}) is None
    assert first_loss(before, {"a": [{"id": "y"}], "b": True}).expected == "a[0].id: x"
    assert first_loss(before, {"a": [], "b": True}).seen == "a: []"
    assert first_loss(before, {"a": [{"id": "x"}] * 2, "b": True}).expected == "a: a list of 1"
    assert first_loss(before, {"a": [{"id": "x"}]}).seen == "b: none"
    assert first_loss(before, {"a": [{"id": "x"}], "b": 1}).seen == "b: 1"
