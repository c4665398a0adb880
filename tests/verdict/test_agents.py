"""Who is expected and who is missing, on a real mesh's timers."""

import json
import random
from dataclasses import replace

import pytest

from meshwatch.model.coverage import State
from meshwatch.model.facts import (
    BeforeDeploy,
    Phase,
    PhaseBegan,
    StillWatching,
    StoredFact,
    WatchBegan,
    WatchEnded,
)
from meshwatch.model.fleet import AgentState, Fleet, FleetAgent, TaskTally
from meshwatch.model.records import load, pack
from meshwatch.model.roll_call import (
    BlindSpot,
    Departure,
    NodeState,
    Registration,
    Reply,
    RollCallResult,
)
from meshwatch.model.timeline import Marker
from meshwatch.verdict.agents import FleetJudge
from meshwatch.verdict.decision import Reason

NAMES = "abcdefghijkl"
WAITING, NOT_BACK = [(Reason.WAITING, False)], [(Reason.NOT_BACK, True)]


class Scene:
    """Twelve agents, each on a node of its own, which beats unless it is among the `dead`."""

    def __init__(self, **terms):
        self.terms = WatchBegan(**terms)
        self.judge, self.entries = FleetJudge(self.terms), []
        self.now, self.watcher = 100_000.0, "first"
        self.heard = dict.fromkeys(NAMES, self.now)
        self.dead, self.intermittent, self.unlisted = set(), set(), set()
        self.add(self.terms)
        self.call(first=True)

    def add(self, fact, watcher=None):
        stored = load(type(fact), json.loads(pack(fact)))
        number = len(self.entries) + 1
        self.entries.append(StoredFact(stored, number, watcher or self.watcher, self.now, self.now))
        self.judge.apply(self.entries[-1])

    def call(self, after=1, goodbye="", watcher=None, **members):
        self.now += after
        self.heard |= {it: self.now - 0.5 for it in self.heard if it not in self.dead}
        nodes = (
            NodeState(
                it,
                self.now - at < 60 and it not in goodbye,
                self.now - at,
                it in goodbye,
                it in self.intermittent,
            )
            for it, at in self.heard.items()
        )
        listed = (Registration(it, it[0], it, "1") for it in self.heard if it not in self.unlisted)
        roll = RollCallResult(self.now, tuple(listed), tuple(nodes), tuple(self.unlisted))
        self.add(replace(roll, **members), watcher)
        return self.objections()

    def watch(self, seconds):
        for _ in range(seconds // 30):
            self.call(30)
        return self.objections()

    def sleep_and_wake(self, name):
        self.dead.add(name)
        self.watch(180)
        self.dead.remove(name)
        self.call(30)

    def deregister(self, names, **how):
        self.now += 1
        for name in names:
            self.unlisted.add(name)
            self.add(Departure(name, **how))

    def restart(self, after):
        self.add(WatchEnded())
        self.now, self.watcher = self.now + after, f"after {self.now}"
        self.add(self.terms)

    def deploy(self):
        before = self.judge.before()
        self.add(Marker(self.now, "1.2"))
        self.add(BeforeDeploy(fleet=before))
        self.add(PhaseBegan(Phase.DEPLOY))
        self.now += 1
        self.add(PhaseBegan(Phase.AFTER))

    def sign(self):
        self.add(Marker(self.now, "restarted", automatic=True))

    def objections(self):
        return [(it.kind, it.final) for it in self.judge.objections(self.now)]

    def coverage(self):
        owed = self.judge.coverage(self.now)
        return "pending" if owed.pending else owed.state

    def __str__(self):
        return str(self.judge.fleet())


def test_one_of_twelve_is_awaited_for_a_heartbeat_then_missing_and_then_lost():
    scene = Scene()
    scene.deploy()
    scene.dead = {"c"}
    assert (scene.call(), scene.judge.fleet().missing) == (WAITING, [])
    assert str(scene) == "11 of 12 agents are back; 1 not yet heard from"
    assert (scene.call(45), str(scene)) == (WAITING, "1 of 12 agents is not back: c")
    assert (scene.call(15), scene.coverage()) == (NOT_BACK, State.FAILED)
    scene.dead = set()
    assert (scene.call(), scene.coverage()) == ([], State.SHOWN)


@pytest.mark.parametrize(
    ("share", "dead", "expected"),
    [(10, "a", State.SHOWN), (10, "ab", State.FAILED), (100, NAMES, State.LEFT_OUT)],
)
def test_max_lost_sets_a_share(share, dead, expected):
    scene = Scene(max_lost=share)
    scene.deploy()
    scene.dead = set(dead)
    assert bool(scene.call(61)) == (expected is State.FAILED)
    assert scene.coverage() is expected


def test_after_each_sign_all_are_heard_anew_and_nobody_is_forgotten():
    scene = Scene()
    scene.deploy()
    scene.dead = {"a"}
    scene.call(61)
    scene.dead = {"a", "b"}
    scene.sign()
    assert scene.coverage() == "pending"
    assert (scene.call(), [it.name for it in scene.judge.fleet().missing]) == (WAITING, ["a"])
    assert (scene.call(43), str(scene)) == (NOT_BACK, "2 of 12 agents are not back: a, b")


def test_a_long_deploy_or_outage_does_not_use_up_the_agents_time():
    scene = Scene()
    scene.deploy()
    scene.add(PhaseBegan(Phase.DEPLOY))
    scene.dead = set(NAMES)
    scene.watch(600)
    scene.add(PhaseBegan(Phase.AFTER))
    scene.call(50, failed=True, blind=BlindSpot("no roll call", "", 60))
    assert (scene.call(20), scene.judge.fleet().missing) == (WAITING, [])


def test_goodbyes_excuse_a_few_but_not_most_of_the_fleet():
    scene = Scene()
    scene.deploy()
    scene.deregister("a")
    scene.dead = {"b"}
    assert (scene.call(goodbye="b"), str(scene)) == ([], "10 of 10 agents are back; left: a, b")
    scene.deregister("cdefg")
    scene.call()
    assert scene.watch(90) == NOT_BACK
    assert scene.judge.coverage(scene.now).detail.startswith("most of the fleet has left")
    scene.add(PhaseBegan(Phase.DECIDED))
    assert scene.watch(3600) == NOT_BACK


def test_a_fleet_that_is_replaced_properly_is_no_exodus():
    scene = Scene()
    scene.deploy()
    scene.deregister(NAMES)
    scene.heard |= {f"{it}2": 0 for it in NAMES}
    assert scene.call() == []


def test_reaping_excuses_only_an_agent_that_was_offline():
    scene = Scene()
    scene.dead = {"a"}
    scene.watch(120)
    scene.deploy()
    scene.deregister("ab", reaped=True)
    assert (scene.call(61), str(scene)) == (NOT_BACK, "1 of 11 agents is not back: b")


@pytest.mark.parametrize(("confirmed", "lost_after"), [((), 61), (("a",), 43)])
def test_a_vanished_registration_is_lost_once_confirmed_or_settled(confirmed, lost_after):
    scene = Scene()
    scene.dead = {"a"}
    scene.watch(120)
    scene.deploy()
    scene.unlisted = {"a"}
    assert scene.call(unregistered=confirmed) == WAITING
    assert scene.call(lost_after - 3, unregistered=confirmed) == WAITING
    assert scene.call(3, unregistered=confirmed) == NOT_BACK
    assert str(scene) == "1 offline agent is no longer registered: a"


def test_a_listing_that_is_still_filling_loses_nobody():
    scene = Scene()
    scene.deploy()
    scene.unlisted = set(NAMES)
    scene.call()
    assert (scene.call(50), scene.judge.fleet().missing) == (WAITING, [])
    scene.unlisted = set()
    assert scene.call() == []


def test_with_no_marker_a_death_holds_within_two_minutes_until_a_marker_accepts_it():
    scene = Scene()
    scene.dead = set("abc")
    assert scene.watch(90) == [(Reason.NOT_BACK, False)]
    assert str(scene) == "3 of 12 agents are not back: a, b, c"
    scene.restart(7 * 86400)
    assert (scene.coverage(), scene.call(first=True)) == ("pending", NOT_BACK)
    scene.add(Marker(scene.now, "retired"))
    assert (scene.call(), str(scene)) == ([], "9 of 9 agents are back")


@pytest.mark.parametrize("calls_the_roll", [False, True])
@pytest.mark.parametrize("end", ["killed", "ended", "rebooted"])
def test_once_roll_calls_stop_only_a_loop_that_never_judged_agents_stops_waiting(
    end, calls_the_roll
):
    scene = Scene(continuity=calls_the_roll)
    scene.sign()
    scene.dead = {"c"}
    scene.call()
    scene.now += 60
    scene.add(StillWatching())
    assert scene.objections() == WAITING
    if end == "ended":
        scene.add(WatchEnded())
    scene.now += {"killed": 40, "ended": 0, "rebooted": -90_000}[end]
    assert scene.objections() == WAITING * calls_the_roll


def test_while_nobody_watched_one_may_have_deregistered_but_none_may_have_died():
    scene = Scene()
    scene.restart(3600)
    scene.unlisted, scene.dead = {"a"}, {"b"}
    assert (scene.call(first=True), str(scene)) == (NOT_BACK, "1 of 11 agents is not back: b")


@pytest.mark.parametrize(("verdict", "expected"), [("clean", []), ("lost", NOT_BACK)])
def test_nobody_is_owed_after_a_rollout_that_proceeded(verdict, expected):
    scene = Scene()
    scene.deploy()
    scene.call()
    scene.add(PhaseBegan(Phase.DECIDED, verdict=verdict))
    scene.call()
    scene.dead = {"a"}
    scene.restart(7 * 86400)
    assert scene.call(first=True) == expected


def test_a_view_beside_a_rollout_that_proceeded_goes_on_noticing():
    scene = Scene()
    scene.deploy()
    scene.add(PhaseBegan(Phase.DECIDED, verdict="clean"), "rollout")
    scene.call()
    scene.dead = {"a"}
    scene.restart(300)
    assert scene.call(first=True) == NOT_BACK


def test_one_absence_is_an_incident_and_two_are_a_habit_that_has_its_limit():
    scene = Scene()
    scene.sleep_and_wake("a")
    scene.dead = {"a"}
    assert scene.watch(180) == NOT_BACK
    scene.sleep_and_wake("a")
    scene.dead = {"a"}
    assert scene.watch(300) == []
    assert scene.watch(900) == NOT_BACK


def test_absences_that_deploys_caused_make_no_habit():
    scene = Scene()
    for _ in range(3):
        scene.deploy()
        scene.dead = {"a"}
        assert scene.watch(90) == NOT_BACK
        scene.add(PhaseBegan(Phase.DECIDED))
        scene.watch(300)
        scene.dead = set()
        scene.call()


def test_intermittent_nodes_may_sleep_but_not_all_at_a_deploy():
    scene = Scene()
    scene.intermittent, scene.dead = set(NAMES), {"a"}
    assert scene.watch(3600) == []
    scene.deploy()
    scene.dead = {"a", "b"}
    assert scene.call(61) == []
    scene.dead = set(NAMES)
    assert scene.watch(180) == NOT_BACK


def test_agents_that_pass_through_or_take_a_new_key_do_not_hold():
    scene = Scene()
    scene.heard["z"] = 0
    scene.watch(60)
    scene.dead = {"z", "a"}
    scene.heard["a2"] = 0
    assert scene.watch(600) == []
    scene.dead.add("a2")
    assert scene.watch(180) == NOT_BACK


def test_an_agent_that_must_answer_rolls_back_after_a_deploy_until_the_operators_marker():
    scene, silence, answer = Scene(), (Reply("a", False),), (Reply("a", True),)
    scene.call(replies=answer)
    scene.deploy()
    assert scene.call(replies=silence) == scene.call(50, replies=silence) == WAITING * 2
    assert scene.call(10, replies=silence)[0] == (Reason.AGENT_SILENT, False)
    scene.add(PhaseBegan(Phase.DECIDED))
    scene.sign()
    assert scene.call(replies=answer) == [(Reason.AGENT_SILENT, False)]
    assert scene.coverage() is State.SHOWN
    scene.add(Marker(scene.now, "restarted it"))
    assert scene.call(replies=answer) == []


def test_with_no_deploy_to_undo_its_silence_only_holds():
    scene = Scene()
    scene.call(replies=(Reply("a", True),))
    for _ in range(3):
        scene.call(60, replies=(Reply("a", False),))
    assert scene.objections() == NOT_BACK


def test_only_our_own_set_ups_blind_spot_is_unknown():
    scene, blind = Scene(setup="with a token"), BlindSpot("12 are named", "Give a token.", 30)
    scene.add(WatchBegan(setup="without"), "view")
    scene.call(blind=blind, watcher="view")
    assert scene.coverage() is State.SHOWN
    scene.call(blind=blind)
    assert scene.coverage() == "pending"
    scene.call(30, blind=blind)
    assert (scene.coverage(), scene.judge.coverage(scene.now).remedy) == ("unknown", blind.remedy)


def test_what_a_view_sees_during_a_rollout_does_not_change_whom_it_expects():
    scene = Scene()
    scene.deploy()
    scene.heard["z"] = 0
    for _ in range(10):
        scene.call(30, watcher="view")
    scene.dead = {"z"}
    assert (scene.watch(180), str(scene)) == ([], "12 of 12 agents are back")


@pytest.mark.parametrize(
    ("before", "after", "waited", "expected"),
    [
        (TaskTally(100, 2, 50), TaskTally(40, 30), 60, [(Reason.TASKS_FAIL, True)]),
        (TaskTally(100, 2, 50), TaskTally(40, 1), 20, []),
        (TaskTally(100, 2, 50), TaskTally(5, 5), 10, WAITING),
        (TaskTally(100, 2, 50), TaskTally(5, 5), 21, []),
        (TaskTally(30, 0, 600), TaskTally(0, 0), 1, []),
    ],
)
def test_tasks_are_awaited_only_while_enough_are_due(before, after, waited, expected):
    scene = Scene()
    scene.call(tasks=before)
    scene.deploy()
    assert scene.call(waited, tasks=after) == expected


def test_a_new_boot_forgets_nobody_and_blames_nobody():
    scene = Scene()
    scene.deploy()
    scene.dead = {"a"}
    scene.call(61)
    scene.heard["a"] -= 100_000
    scene.restart(-100_000)
    scene.call(first=True)
    assert (scene.watch(90), str(scene)) == (NOT_BACK, "1 of 12 agents is not back: a")


def test_a_roll_call_of_format_2_still_holds():
    scene, states = Scene(), [AgentState.UNHEARD] * 3 + [AgentState.BACK] * 9
    agents = (
        FleetAgent(it, it, "1", it, True, state) for it, state in zip(NAMES, states, strict=True)
    )
    scene.now += 100
    scene.add(Fleet(0, tuple(agents), waited=60, heartbeat=42))
    assert (scene.objections(), str(scene)) == (NOT_BACK, "3 of 12 agents are not back: a, b, c")


@pytest.mark.parametrize("seed", range(5))
def test_the_facts_that_it_rests_on_are_few_and_give_the_same_roster(seed):
    scene, chance = Scene(), random.Random(seed)
    for _ in range(150):
        name = chance.choice(NAMES)
        match chance.randrange(12):
            case 0:
                scene.deregister(name)
            case 1:
                scene.unlisted ^= {name}
            case 2:
                scene.add(Marker(scene.now, "deploy", automatic=chance.random() < 0.7))
            case _:
                scene.dead ^= {name}
        scene.call(chance.choice([4, 30, 200]))
        if checkpoint := scene.judge.checkpoint():
            if chance.random() < 0.3:  # Another process's fact gets in first.
                scene.call()
            scene.add(checkpoint)
        replayed, kept = FleetJudge(scene.terms), list(scene.judge.needed_facts())
        for entry in kept:
            replayed.apply(entry)
        assert replayed.roster == scene.judge.roster
    assert len(kept) < 30
