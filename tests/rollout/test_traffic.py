"""Numbered traffic against real brokers: harms that only it can see, and their harmless twins."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from meshwatch.engine.watch.pacing import Pacer
from meshwatch.lab.services.streams import Streams
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model import records
from meshwatch.model.coverage import State
from meshwatch.model.traffic import Fate, TrafficCounted
from meshwatch.rollout.traffic import numbered, reader, sender
from meshwatch.rollout.traffic.numbered import NumberedTraffic
from meshwatch.rollout.traffic.routes import PATHS
from meshwatch.verdict.traffic import owed
from meshwatch.wire import jetstream
from tests.support import lasting_census, target_of


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(sender, "INTERVAL", 0.05)
    monkeypatch.setattr(sender, "_GROWTH_PAUSES", (0, 0.02, 0.05))
    monkeypatch.setattr(sender, "_LOST_AFTER", 0.05)
    monkeypatch.setattr(sender, "_LOST_WITH_STREAM_AFTER", 0.1)


@asynccontextmanager
async def sending(lab, *paths, **settings):
    session = Session(target_of(lab, **settings))
    await take_survey(session)
    traffic = NumberedTraffic(session, Pacer(session.target), paths or PATHS)
    await traffic.start()
    try:
        yield traffic
    finally:
        assert await traffic.stop() == []
        assert session.journal.held() == {}


async def settled(traffic):
    """The first account that waits for nothing, by path."""
    async with asyncio.timeout(60):
        while True:
            counted = await traffic.account()
            assert records.load(TrafficCounted, records.dump(counted)) == counted
            if not any(owed(it).pending or it.window(Fate.MISSING) for it in counted.paths):
                return {it.path: it for it in counted.paths}
            await asyncio.sleep(0.1)


def states(counts):
    return {path: owed(count).state for path, count in counts.items()}


async def for_a_while(lab, fault, seconds=0.6):
    await lab.switch(fault, broken=True)
    await asyncio.sleep(seconds)
    await lab.switch(fault, broken=False)


async def ask(lab, verb, body=None):
    answer = await jetstream.call(lab.bus.link, verb, body)
    assert "error" not in answer, answer
    return answer


async def limit_events(lab, **limits):
    config = (await ask(lab, "STREAM.INFO.MESH_EVENTS"))["config"]
    await ask(lab, "STREAM.UPDATE.MESH_EVENTS", config | limits)


async def flood_events(lab):
    away = {"durable_name": "away", "ack_policy": "explicit", "filter_subject": "mesh.event.a.b"}
    request = {"stream_name": "MESH_EVENTS", "config": away}
    await ask(lab, "CONSUMER.DURABLE.CREATE.MESH_EVENTS.away", request)
    for _ in range(300):
        await lab.bus.link.request("mesh.event.a.b", b"x" * 500)


async def test_a_broker_restart_loses_nothing_when_another_consumer_has_acknowledged(lab):
    async with sending(lab, "events", "feeds") as traffic:
        await asyncio.sleep(0.3)
        link = lab.bus.link
        for stream, subject in ("MESH_EVENTS", "mesh.event.a.b"), ("MESH_FEED", "mesh.feed.a.b"):
            await jetstream.ensure_consumer(link, stream, "other", filter_subject=subject)
            await link.request(subject, b"{}")
            await jetstream.acknowledge(link, await jetstream.pull(link, stream, "other", 2))
        await asyncio.sleep(0.3)  # Until the broker has written that down.
        await lab.restart(brokers=True)
        assert set(states(await settled(traffic)).values()) == {State.SHOWN}


async def test_all_is_received_and_nothing_is_left(lab):
    before = lasting_census(lab)
    async with sending(lab) as traffic:
        await settled(traffic)
        await asyncio.sleep(0.3)
        counts = await settled(traffic)
    assert states(counts) == dict.fromkeys(PATHS, State.SHOWN)
    for count in counts.values():
        assert count.sent == count.stored == count.received >= 3
        assert owed(count).detail == f"{count.sent} stored, {count.sent} received"
    assert lasting_census(lab) == before
    async with asyncio.timeout(10):
        for stream in ("MESH_EVENTS", "MESH_FEED"):
            while (await ask(lab, f"STREAM.INFO.{stream}"))["state"]["consumer_count"]:
                await asyncio.sleep(0.1)


@pytest.mark.parametrize("path", PATHS)
async def test_what_was_confirmed_and_dropped_is_lost_on_that_path_alone(lab, path):
    async with sending(lab) as traffic:
        await settled(traffic)
        await for_a_while(lab, f"deploy-drops-fresh-{path}")
        counts = await settled(traffic)
        again = await settled(traffic)
    assert states(counts) == dict.fromkeys(PATHS, State.SHOWN) | {path: State.FAILED}
    count, lost = counts[path], counts[path].window(Fate.LOST)
    assert count.received + lost.count == count.stored
    assert count.received >= 3
    assert owed(count).detail.startswith(f"{lost.count} of {count.stored} lost ")
    assert again[path].window(Fate.LOST) == lost


@pytest.mark.parametrize(
    ("fault", "failed"),
    [("deploy-loses-mail", {"mail"}), ("deploy-loses-readers", {"events", "feeds"})],
)
async def test_items_that_were_read_once_must_still_be_there(lab, fault, failed):
    async with sending(lab) as traffic:
        await settled(traffic)
        await for_a_while(lab, fault, 0)
        found = states(await settled(traffic))
    assert found == dict.fromkeys(PATHS, State.SHOWN) | dict.fromkeys(failed, State.FAILED)


async def test_a_deleted_stream_is_a_loss(lab):
    async with sending(lab, "events") as traffic:
        await ask(lab, "STREAM.DELETE.MESH_EVENTS")
        assert states(await settled(traffic)) == {"events": State.FAILED}


async def test_a_mailbox_that_stored_nothing_for_a_while_is_not_shown(lab):
    async with sending(lab, "mail") as traffic:
        await for_a_while(lab, "deploy-ignores-fresh-mail", 1.2)
        answer = owed((await settled(traffic))["mail"])
    assert (answer.state, answer.pending) == (State.UNKNOWN, False)
    assert "not stored though the stream was up" in answer.detail


async def test_duplicates_are_reported_and_no_failure(lab):
    async with sending(lab, "mail") as traffic:
        await for_a_while(lab, "deploy-repeats-fresh-mail")
        count = (await settled(traffic))["mail"]
    assert owed(count).state is State.SHOWN
    assert count.window(Fate.DUPLICATED).count >= 1


@pytest.mark.parametrize("cap", [{"max_msgs": 200}, {"max_bytes": 100_000}])
@pytest.mark.parametrize("stood_before", [True, False])
async def test_only_a_cap_that_stood_before_may_push_items_out(lab, cap, stood_before):
    await limit_events(lab, **cap if stood_before else {})
    async with sending(lab, "events") as traffic:
        await limit_events(lab, **cap)
        await flood_events(lab)
        count = (await settled(traffic))["events"]
    assert owed(count).state is (State.SHOWN if stood_before else State.FAILED)
    assert bool(count.window(Fate.PUSHED_OUT)) is stood_before


@pytest.mark.parametrize("stood_before", [True, False])
async def test_only_a_limit_that_stood_before_may_turn_items_away(lab, stood_before):
    full = {"max_msgs": 1, "discard": "new"}
    await limit_events(lab, **full if stood_before else {})
    async with sending(lab, "events") as traffic:
        await limit_events(lab, **full if stood_before else {"max_msg_size": 10})
        for _ in range(4):
            assert not (await traffic.account()).paths[0].storing
        await limit_events(lab, max_msgs=-1, max_msg_size=-1)
        count = (await settled(traffic))["events"]
    assert owed(count).state is (State.SHOWN if stood_before else State.UNKNOWN)
    assert bool(count.window(Fate.REFUSED)) is stood_before


async def test_a_cap_that_was_not_reached_excuses_no_purge(lab):
    await limit_events(lab, max_msgs=200, max_bytes=10**6)
    async with sending(lab, "events") as traffic:
        await ask(lab, "STREAM.PURGE.MESH_EVENTS")
        assert states(await settled(traffic)) == {"events": State.FAILED}


async def test_an_age_limit_that_stood_before_is_no_loss(lab):
    await limit_events(lab, max_age=5 * 10**8, duplicate_window=10**8)
    async with sending(lab, "events") as traffic:
        await asyncio.sleep(1)
        count = (await settled(traffic))["events"]
    assert owed(count).state is State.SHOWN
    assert count.window(Fate.PUSHED_OUT)


async def test_a_reader_that_expired_in_our_own_stall_is_no_loss(lab, monkeypatch):
    monkeypatch.setattr(reader, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(sender, "INTERVAL", 60)
    async with sending(lab, "events") as traffic, asyncio.timeout(10):
        while (await ask(lab, "STREAM.INFO.MESH_EVENTS"))["state"]["consumer_count"]:
            await asyncio.sleep(0.1)
        count = (await settled(traffic))["events"]
    assert owed(count).state is State.UNKNOWN
    assert count.window(Fate.UNREAD).count == 1


async def test_a_restart_of_the_broker_is_reported_and_no_failure(lab):
    async with sending(lab) as traffic:
        await settled(traffic)
        await lab.restart(0.4, brokers=True)
        counts = await settled(traffic)
    assert states(counts) == dict.fromkeys(PATHS, State.SHOWN)
    assert all(it.window(Fate.UNSENT) for it in counts.values())


async def test_an_unaudited_mailbox_is_replaced_and_its_account_is_kept(lab, monkeypatch):
    monkeypatch.setattr(numbered, "_LONGEST_UNAUDITED", 0.5)
    monkeypatch.setattr(numbered, "_RETRY_SECONDS", 0.1)
    others, before = set(lab.part(Streams).made), lasting_census(lab)
    async with sending(lab, "mail") as traffic, asyncio.timeout(60):
        (first,) = set(lab.part(Streams).made) - others
        await ask(lab, f"STREAM.PURGE.{first}")
        while first in lab.part(Streams).made:
            await asyncio.sleep(0.05)
        count = (await settled(traffic))["mail"]
    assert count.storing
    assert count.received + count.window(Fate.LOST).count == count.stored
    assert lasting_census(lab) == before


async def test_an_enrolled_credential_covers_mail_and_feeds():
    async with Lab("server") as lab, sending(lab) as traffic:
        counts = await settled(traffic)
    assert states(counts) == {"mail": State.SHOWN, "events": State.UNKNOWN, "feeds": State.SHOWN}
    assert "lacks a grant" in owed(counts["events"]).detail
    assert "--exclude c01b" in owed(counts["events"]).remedy


async def test_a_part_that_the_mesh_lacks_is_left_out(lab):
    async with sending(lab, "mail", "feeds", lacks=("mailboxes", "feeds")) as traffic:
        assert set(states(await settled(traffic)).values()) == {State.LEFT_OUT}


async def test_a_path_that_could_not_be_opened_is_tried_again(lab):
    await lab.switch("mailbox-missing", broken=True)
    async with sending(lab, "mail", patience=1) as traffic:
        assert states(await settled(traffic)) == {"mail": State.UNKNOWN}
        await lab.switch("mailbox-missing", broken=False)
        await traffic.start()
        assert states(await settled(traffic)) == {"mail": State.SHOWN}


async def test_the_daily_budget_stops_the_sending(lab):
    async with sending(lab, "events", daily_messages=10) as traffic:
        answer = owed((await settled(traffic))["events"])
    assert answer.state is State.UNKNOWN
    assert "daily budget" in answer.detail
