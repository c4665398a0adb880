"""Limits across a deploy, and what a limit may lawfully do to a witness."""

import asyncio

import pytest

from meshwatch.lab.services.mailboxes import Mailboxes
from meshwatch.lab.stage import Lab
from meshwatch.model.limits import tightened
from meshwatch.model.result import Result
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Marker
from meshwatch.protocol import subjects
from meshwatch.wire import jetstream
from tests.checks.continuity.test_witnesses import not_passing, surveyed, tend

READERS = ("w02", "w05", "w06", "w08", "w11")
TOLD = {
    "deploy-tightens-retention": "a mailbox's max_age fell from 7 days to 1 hour",
    "deploy-caps-streams": "a mailbox's max_msgs fell from unlimited to 1,000",
    "deploy-shrinks-mailboxes": "a mailbox's max_bytes fell from 25 MiB to 2 MiB",
    "deploy-discards-new-mail": "a mailbox's discard changed from old to new",
    "deploy-tightens-rooms": "a room's idle_expiry fell from 3 days to 1 day",
    "deploy-tightens-artifacts": "an owner's artifacts' max_bytes fell from 256 MiB to 16 MiB",
}


async def limits_read(session, *ids):
    results = await tend(session, *(ids or READERS))
    assert not_passing(results) == {}
    stored = (Result.from_json(it.to_json(evidence=True)) for it in results.values())
    return {name: value for it in stored for name, value in it.limits.items()}


async def change(lab, stream, **settings):
    config = (await jetstream.call(lab.bus.link, f"STREAM.INFO.{stream}"))["config"]
    assert "error" not in await jetstream.call(
        lab.bus.link, f"STREAM.UPDATE.{stream}", config | settings
    )


def new_mailboxes_have(monkeypatch, **settings):
    usual = Mailboxes._config
    monkeypatch.setattr(Mailboxes, "_config", lambda *given: usual(*given) | settings)


@pytest.mark.parametrize("shape", ["full", "server"])
async def test_each_tightened_limit_is_read_and_a_looser_one_is_no_news(shape):
    async with Lab(shape) as lab:
        session, store = await surveyed(lab)
        with store.kept():
            before = await limits_read(session)
        store.await_gate(Marker.by_operator("deploy"))
        await lab.switch("deploy-loosens-retention", broken=True)
        after = await limits_read(session)
        assert (tightened(before, after), after.keys()) == ([], before.keys())
        assert after["a mailbox's max_age"] == 30 * 86400
        await lab.switch("deploy-loosens-retention", broken=False)
        for fault in TOLD:
            await lab.switch(fault, broken=True)
        told = tightened(before, await limits_read(session))
    assert set(TOLD.values()) <= set(told)
    seen_if_broad = {
        "the stream MESH_EVENTS's max_msgs fell from unlimited to 1,000",
        "the tightest mailbox's max_age fell from 7 days to 1 hour",
    }
    assert seen_if_broad & set(told) == (seen_if_broad if shape == "full" else set())
    assert {"the account's max_storage", "the broker's max_payload"} <= before.keys()
    assert before["an artifact's lifetime"] == 14 * 86400


async def test_a_limit_that_only_new_mailboxes_get_is_read(lab):
    session, store = await surveyed(lab)
    with store.kept():
        before = await limits_read(session, "w11")
        await lab.switch("deploy-tightens-new-mailboxes", broken=True)
        told = tightened(before, await limits_read(session, "w11"))
    assert "a new mailbox's max_age fell from 7 days to 1 hour" in told


@pytest.mark.parametrize(
    ("before", "after", "purged", "cause"),
    [
        ({"max_msgs": 5}, {}, False, None),
        ({"max_bytes": 4096}, {}, False, Cause.MISSING),
        ({"max_msgs_per_subject": 5}, {}, False, Cause.MISSING),
        ({}, {"max_msgs": 5}, False, Cause.LOST),
        ({"max_bytes": 8192}, {"max_bytes": 4096}, False, Cause.LOST),
        ({"max_msgs": 5}, {}, True, Cause.LOST),
        ({"max_msgs": 50}, {}, True, Cause.LOST),
    ],
)
async def test_mail_that_an_old_limit_pushed_out_is_no_loss(
    monkeypatch, before, after, purged, cause
):
    new_mailboxes_have(monkeypatch, **before)
    async with Lab("server") as lab:
        session, store = await surveyed(lab, patience=1)
        with store.kept():
            await limits_read(session, "w02", "w05")
        store.await_gate(Marker.by_operator("deploy"))
        for agent in (store.get(id).details["unaudited"][0] for id in ("w02", "w05")):
            await change(lab, subjects.mailbox_stream(agent), **after)
            for _ in range(10):
                await lab.bus.publish(subjects.inbox(agent), b"x" * 500)
        await lab.bus.settled()
        await asyncio.sleep(0.05)  # A mailbox stores in its own time, and acknowledges nothing.
        if purged:
            await lab.switch("deploy-loses-mail", broken=True)
        results = await tend(session, "w02", "w05")
    assert [it.cause for it in results.values()] == [cause, cause], not_passing(results)
    if cause is Cause.MISSING:
        assert f"pushed it out under the {next(iter(before))}" in results["w02"].detail


async def test_a_stream_that_fills_after_a_loss_does_not_excuse_it(monkeypatch):
    new_mailboxes_have(monkeypatch, max_msgs=2)
    async with Lab() as lab:
        session, store = await surveyed(lab, patience=1)
        with store.kept():
            await limits_read(session, "w02")
            await lab.switch("deploy-loses-mail", broken=True)
            for _ in range(3):
                assert (await tend(session, "w02"))["w02"].cause is Cause.LOST
                await lab.bus.publish(subjects.inbox(store.get("w02").details["mail"]["to"]), b"x")


async def test_a_reader_that_idled_past_its_limit_is_no_loss(lab, monkeypatch):
    # As a stream's `consumer_limits` would set it, from nats-server 2.10.
    settings = {"ack_wait": 10**9, "max_deliver": -1, "inactive_threshold": 5 * 10**8}
    monkeypatch.setattr("meshwatch.checks.continuity.streams.CAN_LOOK_AGAIN", settings)
    session, store = await surveyed(lab, patience=1)
    with store.kept():
        await limits_read(session, "w05")
    store.await_gate(Marker.by_operator("deploy"))
    verb = f"CONSUMER.INFO.MESH_EVENTS.{store.get('w05').details['name']}"
    while "error" not in await jetstream.call(lab.bus.link, verb):
        await asyncio.sleep(0.1)
    result = (await tend(session, "w05"))["w05"]
    assert (result.status, "too old" in result.detail) == (Status.SKIP, True)


async def test_a_room_is_counted_on_only_as_long_as_an_idle_one_is_kept():
    async with Lab(faults=["deploy-tightens-rooms"]) as lab:
        session, store = await surveyed(lab)
        with store.kept():
            await limits_read(session, "w06")
            room = store.get("w06")
    assert room.until - room.at == pytest.approx(0.8 * 86400)
