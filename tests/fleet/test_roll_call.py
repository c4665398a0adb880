import asyncio

from meshwatch.agent.client import Client
from meshwatch.checks.base.access import Access
from meshwatch.checks.base.session import Session
from meshwatch.engine import clock
from meshwatch.fleet.listing import MOST_CALLS
from meshwatch.fleet.roll_call import RollCall
from meshwatch.fleet.task_endings import TaskEndings
from meshwatch.lab.parts.fleet import LabFleet
from meshwatch.lab.parts.presence import TIMEOUT_SECONDS
from meshwatch.lab.parts.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.model.fleet import AgentState, TaskTally
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from meshwatch.wire.tap import NoTap
from meshwatch.wire.waiting import end_tasks
from tests.support import target_of


class Caller:
    def __init__(self, lab, settle=60, **settings):
        self.session = Session(target_of(lab, **settings))
        self.call = RollCall(self.session, clock.now, settle)

    async def take(self):
        async with Access(self.session, NoTap(self.session.target.patience)) as access:
            return await self.call.take(access)

    async def mark(self):
        self.call.expect(await self.take())
        self.call.start_over(clock.now())

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition(fleet := await self.take()):
                await asyncio.sleep(0.1)
        return fleet


def states(fleet):
    return {agent.name: agent.state for agent in fleet.agents}


async def test_dead_agents_are_not_back_though_presence_still_says_online():
    async with Lab(agents=12) as lab:
        caller = Caller(lab)
        before = await caller.until(lambda it: str(it) == "12 agents, 12 online")
        await lab.switch("fleet-dies", broken=True)
        await asyncio.sleep(0.05)
        caller.call.expect(before)
        caller.call.start_over(died := clock.now())
        fleet = await caller.until(lambda it: len(it.missing) <= 3)
        assert str(fleet) == "3 of 12 agents are not back: billing, ledger, refunds"
        assert all(it.online for it in fleet.missing) or clock.now() - died > TIMEOUT_SECONDS / 2

        await lab.switch("fleet-dies", broken=False)
        del lab.part(Registry).manifests[lab.part(LabFleet).agents[-1].public]
        fleet = await caller.until(lambda it: len(it.missing) == 1)
        assert states(fleet)["tax"] is AgentState.GONE


async def test_an_agent_that_was_offline_before_is_not_expected_back():
    async with Lab(agents=12, faults=["fleet-dies"]) as lab:
        caller = Caller(lab)
        await caller.mark()
        fleet = await caller.until(lambda it: not it.missing)
    assert str(fleet) == "9 of 9 agents are back"
    assert states(fleet)["billing"] is AgentState.OFFLINE


async def test_one_that_must_answer_is_silent_only_after_the_settle_time():
    async with Lab("server", agents=3) as lab:
        caller = Caller(lab, settle=0.5, must_answer=("Billing", "ledger", "nobody"), patience=1)
        await caller.mark()
        await lab.switch("fleet-goes-deaf", broken=True)
        assert states(await caller.take())["billing"] is AgentState.UNHEARD
        fleet = await caller.take()
    assert (states(fleet)["billing"], states(fleet)["ledger"]) == ("silent", "back")
    assert "nobody must answer, but is not listed" in fleet.unseen[-1]


async def test_one_that_did_not_answer_before_is_said_not_to_be_covered():
    async with Lab(agents=1, faults=["fleet-goes-deaf"]) as lab:
        caller = Caller(lab, settle=0, must_answer=("billing",), patience=0.5)
        await caller.mark()
        fleet = await caller.until(lambda it: not it.missing)
    assert "billing must answer, but did not before" in fleet.unseen[-1]


async def test_our_own_agents_are_left_out_and_hostile_names_stay_text(lab):
    caller = Caller(lab)
    async with Access(caller.session) as access:
        link = await access.connect("test")
        ours = caller.session.keyring.lease_node("c99-host", access.resources)
        for name, node in (("ours", ours), ("\x1b[2Jtheirs", KeyPair.generate())):
            agent = Client(link, KeyPair.generate(), lab.dialect)
            await agent.register(manifest(agent.id, node, name, visibility="public"))
    assert list(states(await caller.take())) == ["\\u001b[2Jtheirs"]


async def test_a_fleet_too_large_for_one_message_is_listed_whole_within_the_rate_limit():
    async with Lab("server", agents=2000) as lab:
        caller = Caller(lab, patience=20)
        await asyncio.sleep(TIMEOUT_SECONDS / 2)
        for _ in range(2):
            fleet = await caller.take()
            assert len(fleet.agents) == 2000
            assert caller.call.calls < MOST_CALLS


async def test_only_the_task_managers_events_are_counted():
    async with Lab(agents=1, faults=["fleet-fails-tasks"]) as lab:
        session = Session(target_of(lab))
        endings = TaskEndings(session, clock.now)
        listening = asyncio.create_task(endings.listen())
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
