import asyncio
import time

import pytest

from meshwatch.agent.client import Client
from meshwatch.engine import clock
from meshwatch.fleet.announcements import Announcements
from meshwatch.fleet.listing import MOST_CALLS
from meshwatch.fleet.roll_call import RollCall
from meshwatch.lab.services.credentials import MonitorCredential
from meshwatch.lab.services.fleet import LabFleet
from meshwatch.lab.services.presence import TIMEOUT_SECONDS, Presence
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.coverage import State
from meshwatch.model.facts import StoredFact, WatchBegan
from meshwatch.model.fleet import AgentState, TaskTally
from meshwatch.model.timeline import Marker
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.verdict.agents import FleetJudge
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks
from tests.support import run_check, target_of

NO_TOKEN = {"admin_token": None}


class Caller:
    def __init__(self, lab, settle=60, **settings):
        self.session = Session(target_of(lab, **settings))
        self.call = RollCall(self.session, clock.now, settle)
        self.judge = FleetJudge(WatchBegan(settle=settle))

    def record(self, fact):
        self.judge.apply(StoredFact(fact, 0, "", clock.now(), time.time()))

    async def take(self, **how):
        async with Access(self.session, NoTap(self.session.target.patience)) as access:
            self.roll = await self.call.take(access, self.judge.roster, **how)
            self.record(self.roll)
        return self.judge.fleet()

    async def mark(self):
        await self.take()
        self.record(Marker.by_operator("deploy"))

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition(fleet := await self.take()):
                await asyncio.sleep(0.2)
        return fleet

    def coverage(self):
        return self.judge.coverage(clock.now())


def states(fleet):
    return {agent.name: agent.state for agent in fleet.agents}


async def test_dead_agents_are_not_back_though_presence_still_says_online():
    async with Lab(agents=12) as lab:
        caller = Caller(lab)
        await caller.until(lambda it: str(it) == "12 agents, 12 online")
        await lab.switch("fleet-dies", broken=True)
        await asyncio.sleep(0.05)
        caller.record(Marker.by_operator("deploy"))
        assert states(await caller.take())["billing"] is not AgentState.BACK
        await caller.until(lambda it: str(it).endswith("not back: billing, ledger, refunds"))

        await lab.switch("fleet-dies", broken=False)
        del lab.part(Registry).manifests[lab.part(LabFleet).agents[-1].public]
        fleet = await caller.until(lambda it: len(it.missing) == 1)
        assert states(fleet)["tax"] is AgentState.GONE


async def test_an_offline_heartbeat_is_a_goodbye_but_a_short_timer_is_not():
    async with Lab(agents=12) as lab:
        callers = knowing, unknowing = Caller(lab), Caller(lab, lab_presence_timeout=None)
        for caller in callers:
            await caller.take()
        await lab.switch("fleet-dies", broken=True)
        await asyncio.sleep(0.1)
        lab.part(Presence).saw(lab.part(LabFleet).nodes[0].public, "offline")
        await knowing.until(lambda it: str(it).endswith("not back: ledger, refunds; left: billing"))
        assert not (await unknowing.take()).having(AgentState.LEFT)


async def test_an_agent_that_was_offline_before_is_not_expected_back():
    async with Lab(agents=12, faults=["fleet-dies"]) as lab:
        caller = Caller(lab)
        await caller.mark()
        fleet = await caller.until(lambda it: str(it) == "9 of 9 agents are back")
    assert states(fleet)["billing"] is AgentState.OFFLINE


@pytest.mark.parametrize("settings", [{}, NO_TOKEN])
async def test_private_agents_are_seen_without_a_call_on_the_operators_key(settings):
    async with Lab("server", agents=12) as lab:
        caller = Caller(lab, **settings)
        assert str(await caller.take()) == "12 agents, 12 online"
        assert caller.coverage().state is State.SHOWN
        await caller.take(in_full=False)
        assert caller.call.calls == 1
        assert list(+lab.service_calls) == ["others"]


async def test_no_check_spends_the_limit_of_an_identity_that_is_a_real_agent(lab):
    key = lab.part(MonitorCredential).identity
    agent = manifest(key.public, key, "billing", visibility="private", owner=key.public)
    lab.part(Registry).manifests[key.public] = agent
    result = await run_check(target_of(lab), "c24")
    assert "MESH_IDENTITY_FILE is a registered agent" in result.detail
    assert lab.census()["expiring calls on the operator's key"] == 0


async def test_an_empty_mesh_is_told_from_one_that_cannot_be_seen():
    async with Lab("server", faults=["registry-lists-no-nodes"]) as lab:
        caller = Caller(lab, **NO_TOKEN)
        assert str(await caller.take()) == "0 agents, 0 online"
        assert caller.coverage().state is State.SHOWN
    async with Lab("server", agents=12, faults=["registry-lists-no-nodes"]) as lab:
        caller = Caller(lab, **NO_TOKEN)
        assert str(await caller.take()) == "no agent can be seen"
        await caller.take()
        owed = caller.judge.coverage(clock.now() + TIMEOUT_SECONDS)
        assert (owed.state, owed.pending) == (State.UNKNOWN, False)
        assert "12 live nodes" in owed.detail and "MESH_ADMIN_TOKEN_FILE" in owed.remedy
        assert str(await Caller(lab).take()) == "12 agents, 12 online"


async def test_a_node_with_over_twelve_private_agents_takes_the_admin_api(tmp_path):
    (wrong := tmp_path / "token").write_text("wrong")
    async with Lab("server", agents=700) as lab:
        fleet = await Caller(lab, patience=20).take()
        assert (len(fleet.agents), fleet.complete) == (700, True)
        fleet = await Caller(lab, patience=20, **NO_TOKEN).take()
        assert (len(fleet.agents), fleet.complete) == (48 * 12, False)
        assert "HTTP 401" in (await Caller(lab, patience=20, admin_token=wrong).take()).unseen[0]


async def test_a_public_fleet_too_large_for_one_message_is_listed_whole_within_the_rate_limit():
    async with Lab("server", agents=2000) as lab:
        for key in lab.part(LabFleet).agents:
            lab.part(Registry).manifests[key.public]["visibility"] = "public"
        caller = Caller(lab, patience=20, **NO_TOKEN)
        for _ in range(2):
            fleet = await caller.take()
            assert (len(fleet.agents), fleet.complete) == (2000, True)
            assert caller.call.calls < MOST_CALLS


async def test_a_direct_read_tells_a_listing_that_is_filling_from_a_loss():
    async with Lab(agents=3) as lab:
        caller, registry = Caller(lab, **NO_TOKEN), lab.part(Registry)
        await caller.take()
        registry.unindexed = set(registry.manifests)
        del registry.manifests[lab.part(LabFleet).agents[0].public]
        assert [it.name for it in (await caller.take()).missing] == ["billing"]
        assert len(caller.roll.agents) == 2


async def test_one_that_must_answer_is_silent_only_after_the_settle_time():
    async with Lab("server", agents=3) as lab:
        caller = Caller(lab, settle=0.5, must_answer=("Billing", "ledger"), patience=1)
        await caller.mark()
        await lab.switch("fleet-goes-deaf", broken=True)
        assert states(await caller.take())["billing"] is not AgentState.SILENT
        fleet = await caller.take()
    assert (states(fleet)["billing"], states(fleet)["ledger"]) == ("silent", "back")


@pytest.mark.parametrize(
    ("name", "trouble"), [("billing", "has not answered"), ("nobody", "is not listed")]
)
async def test_one_that_must_answer_and_never_did_is_unknown(name, trouble):
    async with Lab(agents=1, faults=["fleet-goes-deaf"]) as lab:
        caller = Caller(lab, settle=0, must_answer=(name,), patience=0.2)
        await caller.take()
        assert caller.coverage().pending
        await caller.take()
    owed = caller.coverage()
    assert (owed.state, owed.pending) == (State.UNKNOWN, False)
    assert owed.detail == f"{name} must answer, but {trouble}"


@pytest.mark.parametrize("settings", [{}, NO_TOKEN])
async def test_our_agents_from_any_machine_are_left_out_and_names_stay_text(lab, settings):
    caller = Caller(lab, **settings)
    async with Access(caller.session) as access:
        link = await access.connect("test")
        leased = caller.session.keyring.lease_node("c99-host", access.resources)
        for name, node, members in (
            ("ours", leased, {}),
            ("c03-target", KeyPair.generate(), {}),
            ("meshwatch-witness", KeyPair.generate(), {}),
            (f"r08c-agent-mw{'0' * 16}", KeyPair.generate(), {"visibility": "private"}),
            ("r01-router", KeyPair.generate(), {"description": "Routes."}),
            ("\x1b[2Jtheirs", KeyPair.generate(), {}),
        ):
            agent = Client(link, KeyPair.generate(), lab.dialect)
            await agent.register(manifest(agent.id, node, name, **members))
    assert set(states(await caller.take())) == {"r01-router", "\\u001b[2Jtheirs"}


async def test_only_the_registrys_word_is_a_goodbye():
    async with Lab(agents=12) as lab:
        caller, (first, *_) = Caller(lab), lab.part(LabFleet).agents
        heard = asyncio.Queue()
        announcements = Announcements(caller.session, clock.now, lambda: heard.put_nowait(None))
        listening = asyncio.create_task(announcements.listen())
        async with Access(caller.session) as access, asyncio.timeout(30):
            await asyncio.gather(announcements.tried.wait(), caller.take())
            forger = Client(await access.connect("forger"), KeyPair.generate(), lab.dialect)
            await forger.emit("registry", "agent_deregistered", {"agent_id": first.public})
            await lab.switch("fleet-says-goodbye", broken=True)
            await asyncio.gather(heard.get(), heard.get())
        await end_tasks([listening])
    members = caller.judge.roster.members
    departures = announcements.departures(caller.call.registry_keys, members)
    assert [members[it.key].agent.name for it in departures] == ["support"]


async def test_only_the_task_managers_events_are_counted():
    async with Lab(agents=1, faults=["fleet-fails-tasks"]) as lab:
        session = Session(target_of(lab))
        announcements = Announcements(session, clock.now, lambda: None)
        endings, listening = announcements.endings, asyncio.create_task(announcements.listen())
        async with Access(session) as access, asyncio.timeout(30):
            forger = Client(await access.connect("forger"), KeyPair.generate(), lab.dialect)
            while endings.tally(0).ended < 4:
                for _ in range(10):
                    await forger.emit("task", "completed", {"task_id": "forged"})
                await asyncio.sleep(0.2)
        await end_tasks([listening])
    assert endings.tally(0).failed >= endings.tally(0).ended / 2


def test_a_share_of_failed_tasks_is_worse_only_given_enough_and_beyond_chance():
    assert TaskTally(40, 30).is_worse_than(TaskTally(40, 2))
    assert not TaskTally(19, 19).is_worse_than(TaskTally(400, 0))
    assert not TaskTally(20, 5).is_worse_than(TaskTally(20, 1))
    assert not TaskTally(9000, 500).is_worse_than(TaskTally(9000, 100))
    assert not TaskTally(40, 0).is_worse_than(TaskTally(40, 0))
