"""Witnesses blame the stock server only for what it did, and cost it little."""

import asyncio
import time
from dataclasses import replace

import pytest

from meshwatch.agent.client import Client
from meshwatch.checks.harness.catalogue import catalogue
from meshwatch.checks.harness.witnesses import remove_witnesses
from meshwatch.engine.watch.pacing import OverQuota, Pacer
from meshwatch.engine.watch.schedule import Schedule
from meshwatch.lab.services.audit_backstop import AuditBackstop
from meshwatch.lab.services.server import ServerProcess
from meshwatch.lab.stage import Lab
from meshwatch.model.check_info import Quota
from meshwatch.model.pace import quiet_cadence
from meshwatch.model.status import Cause
from meshwatch.model.timeline import Marker
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from tests.checks.continuity.test_witnesses import WITNESSES, not_passing, surveyed, tend
from tests.support import target_of


async def test_nothing_is_lost_while_the_services_return_one_by_one():
    async with Lab("server") as lab:
        session, store = await surveyed(lab, patience=1)
        with store.kept():
            assert not_passing(await tend(session)) == {}
        store.await_gate(Marker.by_operator("deploy"))
        lab.part(ServerProcess).guard_gap = 4
        restart = asyncio.ensure_future(lab.restart())
        await asyncio.sleep(0.7)  # Until admission answers, with no guard restored.
        guard = await tend(session, "w07")
        during = await tend(session) | guard
        await restart
        assert {it.cause for it in during.values()} == {None, Cause.SILENCE}
        assert "still loading" in during["w07"].detail
        assert not_passing(await tend(session)) == {}


async def test_a_listing_that_is_still_filling_is_a_silence(lab):
    session, store = await surveyed(lab, patience=0.5)
    with store.kept():
        await tend(session, "w01")
        await lab.switch("discovery-fills-slowly", broken=True)
        await lab.restart()
        assert (await tend(session, "w01"))["w01"].cause is Cause.SILENCE
        await lab.switch("discovery-fills-slowly", broken=False)
        assert not_passing(await tend(session, "w01")) == {}


async def test_a_read_that_is_asked_for_and_has_to_wait_for_quota_is_still_due(lab):
    target, check = replace(target_of(lab), lab_unpaced=None), catalogue()["w09"]
    pacer = Pacer(target)
    schedule = Schedule([check], target, pacer)
    schedule.begin(check, 0, 1, set())
    assert list(schedule.due(20)) == []
    pacer.limits[Quota.SERVICE] = 1
    with pytest.raises(OverQuota):
        schedule.begin(check, 20, 1, set())
    assert list(schedule.due(21)) == [check]


async def test_a_feed_store_that_reads_nothing_back_has_not_lost_the_value(lab, monkeypatch):
    session, store = await surveyed(lab, patience=0.5)
    with store.kept():
        await tend(session, "w04")
        call = Client.call

        async def unreadable(self, subject, *given):
            return await call(self, subject, *given) | {"payload": {"found": False}}

        with monkeypatch.context() as patch:
            patch.setattr(Client, "call", unreadable)
            result = (await tend(session, "w04"))["w04"]
            assert result.cause is Cause.SILENCE, result.detail
        assert not_passing(await tend(session, "w04")) == {}


async def test_only_a_part_that_is_said_to_be_missing_is_absent():
    async with Lab("server", faults=["rooms-down"]) as lab:
        session, store = await surveyed(lab, lacks=("admission", "mailboxes"), patience=1)
        with store.kept():
            results = await tend(session)
    causes = {id: it.cause for id, it in results.items() if it.cause}
    absent = dict.fromkeys(("w02", "w05", "w07", "w10"), Cause.ABSENT)
    assert causes == absent | {"w06": Cause.MISSING}
    assert results["w06"].detail.endswith("MESHWATCH_LACKS=rooms")


async def test_a_narrow_credential_leaves_the_reader_of_events_untested():
    async with Lab("server") as lab:
        session, store = await surveyed(lab)
        with store.kept():
            result = (await tend(session, "w05"))["w05"]
    assert "MESH_EVENTS was not tested" in result.detail
    kept = {it.rule: it.ok for it in result.steps if str(it.rule).endswith("place-lasts")}
    assert kept == {"reader-place-lasts": None, "mail-reader-place-lasts": True}


async def test_reading_back_is_soon_at_the_quiet_pace_and_sends_no_request_to_an_agent():
    async with Lab("server") as lab:
        session, store = await surveyed(lab)
        with store.kept():
            await tend(session)
            results = await tend(session)
    sent = [it for result in results.values() for it in result.messages if it.direction == "out"]
    mail = [parse_object(it.body) for it in sent if it.subject.startswith("mesh.agent.")]
    assert {dig(it, "type") for it in mail} == {"emit"}
    pauses = {id: quiet_cadence(catalogue()[id], session.target) for id in WITNESSES}
    assert max(pauses[id] for id in ("w01", "w02", "w03", "w04")) <= 100
    assert sum(results[id].sent.messages * 86400 / pauses[id] for id in WITNESSES) < 14_000


async def test_a_mailbox_that_is_made_again_sets_off_the_audit_alert():
    async with Lab("server") as lab:
        agent, audit = (
            Client(lab.bus.link, KeyPair.generate(), lab.dialect),
            lab.part(AuditBackstop),
        )
        for alerts in (0, 1):
            await agent.register(manifest(agent.id, agent.key, "again", lab.dialect))
            await asyncio.sleep(0.2)  # The registry makes and removes a mailbox in its own time.
            await audit.attach()
            await audit.inspect(time.time() + 3601)
            assert lab.census()["expiring audit alerts"] == alerts
            await agent.deregister()
            await asyncio.sleep(0.2)


async def test_a_witness_that_the_audit_does_not_read_is_renewed_before_the_alert():
    async with Lab("server") as lab:
        session, store = await surveyed(lab)
        audit = lab.part(AuditBackstop)
        with store.kept():
            await tend(session)
            missed = (store.get(id).details["unaudited"][0] for id in ("w01", "w02", "w07"))
            audit.attached |= set(map(subjects.mailbox_stream, missed))
            await audit.attach()
            # Each is read again at the latest this long before its mailbox is an hour old.
            longest = max(catalogue()[id].every for id in WITNESSES)
            for id, it in store.all().items():
                store.put(id, replace(it, at=it.at - (3600 - longest - 300)))
            began = time.time()
            assert not_passing(await tend(session)) == {}
            await remove_witnesses(session)
            await asyncio.sleep(0.2)
            await audit.inspect(began + 3600)
            assert lab.census()["expiring audit alerts"] == 0
            assert {id for id, it in store.all().items() if it.at >= began} == {"w01", "w02", "w07"}
