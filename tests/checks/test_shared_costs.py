"""What a real server has only one of, and everyone shares: its task updates and admission's
look-ups."""

import asyncio
from dataclasses import replace

import pytest

from meshwatch.agent.client import Client
from meshwatch.checks.check import Quota
from meshwatch.checks.harness.attempt import attempt
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.checks.harness.leases import admission_lookups
from meshwatch.checks.support.a2a_tasks import A2aTask
from meshwatch.checks.support.guards import GuardedInbox
from meshwatch.checks.support.tasks import PlainTask, task_events
from meshwatch.engine.watch.pacing import LOOKUPS, OverQuota, Pacer
from meshwatch.lab.services.task_manager import store
from meshwatch.lab.stage import Lab
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.result import Traffic
from meshwatch.model.status import Status
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.jsontext import dig, parse_object
from meshwatch.spec import rules
from tests.support import run_check, run_checks, target_of

CANCELS, LOOKED_UP = "expiring stalling cancels", "expiring admission look-ups"
GUARDING = [id for id, it in all_checks().items() if Quota.LOOKUPS in it.costs]


@pytest.fixture
async def server():
    async with Lab("server") as lab:
        yield lab


async def run_body(lab, like, body):
    """`body` in the place of the check `like`."""
    await take_survey(session := Session(target_of(lab)))
    session.second_look = 0
    return await attempt(replace(all_checks()[like], body=body), session)


@pytest.mark.parametrize("in_a_context", [True, False])
async def test_a_cancel_in_a_context_holds_up_other_updates(server, monkeypatch, in_a_context):
    monkeypatch.setattr(store, "_SECONDS_A_RECORD", 3600)
    announced = []

    async def body(ctx):
        events = await task_events(ctx)
        task, other = PlainTask(events), PlainTask(events)
        await task.move(task.update("submitted", context_id="c" if in_a_context else None))
        await task.move(task.update("canceled", {"reason": "policy"}))
        await other.begin(other.update("submitted"))
        announced.append(await events.briefly(lambda: events.count(other.id, "submitted") > 0))

    await run_body(server, "r10c", body)
    assert (announced, server.census()[CANCELS]) == ([not in_a_context], in_a_context)


async def test_clean_up_ends_tasks_in_every_open_state_without_a_stall(server):
    heard = []

    async def body(ctx):
        events = await task_events(ctx)
        for walk in ([], ["working"], ["working", "input_required"], ["working", "auth_required"]):
            task = PlainTask(events)
            await task.move(task.update("submitted", context_id="c"))
            await task.walk(*walk)
        await A2aTask(events).create(objects.WORKING)

    def hear(delivery):
        heard.append(delivery.subject.rpartition(".")[2])

    await server.bus.link.subscribe("mesh.event.task.*", callback=hear)
    await run_body(server, "r10c", body)
    async with asyncio.timeout(10):
        await server.bus.link.until(lambda: "rejected" in heard and heard.count("exhausted") == 4)
    assert server.census()[CANCELS] == 0


async def test_only_the_check_of_stranded_delegates_stalls_the_task_manager(server):
    others = [id for id, it in all_checks().items() if it.part == "tasks" and id != "r10c"]
    results = await run_checks(target_of(server), "c26b", *set(others) - {"r07d"})
    assert {id: it.detail for id, it in results.items() if it.status is not Status.PASS} == {}
    assert server.census()[CANCELS] == 0
    assert (await run_check(target_of(server), "r10c")).status is Status.PASS
    assert server.census()[CANCELS] == 1


async def test_too_many_strangers_make_admission_drop_a_registered_sender(server):
    async def body(ctx):
        agent = await ctx.client("agent")
        sender = Client(agent.link, ctx.identity(), ctx.dialect)
        for client in (agent, sender):
            await ctx.register(client, "crowded")
        inbox = await GuardedInbox.open(ctx, agent)
        for _ in range(60):
            await inbox.send(inbox.request())
        request = inbox.request(by=sender.key)
        await inbox.expect_relayed(rules.REGISTERED_SENDERS_ARE_RELAYED, request)

    result = await run_body(server, "rx6", body)
    assert [it.rule for it in result.failures] == ["registered-senders-are-relayed"]
    assert server.census()[LOOKED_UP] == 62


async def test_no_check_costs_more_look_ups_than_it_is_charged(server):
    assert GUARDING == ["c07", "rx6", "rx6b"]
    spent = {}
    for id in GUARDING:
        before = server.census()[LOOKED_UP]
        result = await run_check(target_of(server), id)
        assert result.status is Status.PASS, result.detail
        spent[id] = server.census()[LOOKED_UP] - before
        assert spent[id] <= admission_lookups(all_checks()[id], result.messages)
    assert spent == {"c07": 4, "rx6": 2, "rx6b": 4}


async def test_c07_has_the_same_stranger_each_time(server):
    def stranger(result):
        sent = (parse_object(it.body) for it in result.messages if it.direction == "out")
        return next(it["from"] for it in sent if dig(it, "payload", "input", "who") == "anonymous")

    first, second = [await run_check(target_of(server), "c07") for _ in range(2)]
    assert stranger(first) == stranger(second)


async def test_all_processes_share_the_look_ups_and_even_a_single_run_waits(server):
    now = [1000.0]
    one, other = (Pacer(target_of(server), lambda: now[0]) for _ in range(2))
    one.settle(one.admit({Quota.LOOKUPS: LOOKUPS}, 30), Traffic())
    with pytest.raises(OverQuota, match="admission look-ups"):
        other.admit({Quota.LOOKUPS: 1}, 30)
    with pytest.raises(OverQuota, match="admission look-ups"):
        other.admit({Quota.LOOKUPS: 1}, 30, budget_only=True)
    now[0] += 61
    assert other.admit({Quota.LOOKUPS: 1}, 30, budget_only=True)


async def test_no_pool_key_asks_the_artifact_store_what_makes_it_remember_no_owner(server):
    result = await run_check(target_of(server), "r05b")
    asked = {it.subject for it in result.messages if it.subject.startswith("mesh.artifacts.")}
    assert asked == {"mesh.artifacts.stat"}
