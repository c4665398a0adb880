"""Pacing, on a virtual clock: the real schedule and ledger, with each run spending its most."""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import pytest

from meshwatch.checks.harness.catalogue import all_checks, checks_of
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.watch.pacing import BURST, EXPLORING, OverQuota, Pacer
from meshwatch.engine.watch.schedule import Schedule, costs_of
from meshwatch.lab.authority import Authority, Permissions
from meshwatch.mesh.survey import SURVEY_COSTS
from meshwatch.model.check_info import Footprint, Quota
from meshwatch.model.mesh import Survey
from meshwatch.model.pace import ALERT_SECONDS, loops
from meshwatch.model.result import Message, Traffic
from meshwatch.model.status import Cause, Status
from meshwatch.model.target import Target
from tests.support import make_result

HOUR = 3600
MESH_LIMITS = {Quota.SERVICE: (BURST, 60), Quota.EXPLORING: (EXPLORING, 60), Quota.HTTP: (30, 60)}


def production(**settings):
    return Target("prod", "config", urls=("wss://mesh.invalid",), agents=Path("pool"), **settings)


@cache
def calls(service, http):
    call = Message(0, 0, "out", "nats", "link", "mesh.registry.discover", reply="_INBOX.1")
    return (call,) * service + (Message(0, 0, "out", "http", "door", "GET /"),) * http


def spending_its_most(check):
    return calls(check.costs.get(Quota.SERVICE, 0), check.costs.get(Quota.HTTP, 0))


@pytest.fixture(autouse=True)
def every_call_counts(monkeypatch):
    """The simulated calls have no envelopes to open."""
    monkeypatch.setattr(
        "meshwatch.engine.watch.schedule.service_callers",
        lambda messages: [it for it in messages if it.reply],
    )


class Simulation:
    def __init__(self, target, watchers=1, checks=None, slows_down=False):
        self.now = 1_800_000_000.0
        self.random = random.Random(7)
        self.pacers = [Pacer(target, lambda: self.now) for _ in range(watchers)]
        checks = checks or all_checks().values()
        self.schedules = [Schedule(checks, target, it, slows_down=slows_down) for it in self.pacers]
        self.running = {}
        self.calls = defaultdict(list)
        self.runs = Counter()
        self.sent = Traffic(10, 4000)
        self.outcome = {}

    def watch(self, seconds, marker_every=None):
        for tick in range(0, seconds, int(LoopOptions().interval)):
            self.now += LoopOptions().interval
            for schedule in self.schedules:
                if marker_every and tick % marker_every == 0:
                    schedule.bring_forward(self.now)
                self._sweep(schedule)

    def _sweep(self, schedule):
        for (owner, id), ends in list(self.running.items()):
            if owner is schedule and ends <= self.now:
                del self.running[owner, id]
                calls = spending_its_most(all_checks()[id])
                result = make_result(id, sent=self.sent, messages=calls, **self.outcome)
                schedule.end(result, self.now)
        reserved = set()
        for check in schedule.due(self.now):
            if (schedule, check.id) in self.running:
                continue
            try:
                schedule.begin(check, self.now, 1, reserved)
            except OverQuota:
                continue
            length = 90 if check.id == "c06" else self.random.uniform(0, 4)
            self.running[schedule, check.id] = self.now + length
            self.runs[check.id] += 1
            for quota in MESH_LIMITS:
                times = (
                    self.random.uniform(0, length) for _ in range(costs_of(check, 1).get(quota, 0))
                )
                self.calls[quota] += [self.now + offset for offset in times]

    def busiest_window(self, quota):
        times, seconds = sorted(self.calls[quota]), MESH_LIMITS[quota][1]
        return max(bisect_left(times, start + seconds) - n for n, start in enumerate(times))


@pytest.mark.parametrize(("watchers", "marker_every"), [(1, None), (2, 120)])
def test_the_alert_pace_stays_inside_every_limit_and_every_check_gets_its_turn(
    watchers, marker_every
):
    simulation = Simulation(production(), watchers)
    simulation.watch(600, marker_every)
    for quota, (limit, _) in MESH_LIMITS.items():
        assert 0 < simulation.busiest_window(quota) <= limit
    looping = {id for id, check in all_checks().items() if loops(check, production())}
    assert set(simulation.runs) == looping


def test_at_the_alert_pace_no_quota_delays_a_check_for_good():
    simulation = Simulation(production())
    simulation.watch(HOUR)
    for id, check in all_checks().items():
        if check.footprint is Footprint.METERED and loops(check, production()):
            assert simulation.runs[id] >= HOUR // (check.every + 120), id


def quiet(*ids):
    simulation = Simulation(production(), checks=[all_checks()[id] for id in ids], slows_down=True)
    simulation.watch(int(ALERT_SECONDS))
    assert simulation.runs["c16"] == ALERT_SECONDS / LoopOptions().interval
    simulation.runs.clear()
    return simulation


def test_the_pace_turns_quiet_three_minutes_after_the_start():
    simulation = quiet("c16", "c23")
    simulation.watch(HOUR)
    assert simulation.runs == {"c16": 60, "c23": 3}


def test_a_marker_brings_every_check_forward_and_the_alert_pace_back():
    simulation = quiet("c16", "c23")
    simulation.watch(60, marker_every=HOUR)
    assert simulation.runs == {"c16": 12, "c23": 1}


def test_a_new_red_alerts_and_one_that_lasts_does_not():
    simulation = quiet("c16")
    simulation.outcome = {"status": Status.FAIL, "cause": Cause.VIOLATION}
    simulation.watch(240)
    assert simulation.runs["c16"] > 30
    simulation.watch(HOUR)
    assert simulation.runs["c16"] < 40 + 62


def test_a_check_of_our_own_agent_loops_only_once_an_outside_one_is_named():
    assert not loops(all_checks()["c04"], production())
    assert loops(all_checks()["c04"], production(agent_cmd=("agent",)))
    assert loops(all_checks()["t02"], production())


def test_witnesses_go_first_then_what_could_find_something_forbidden_and_exploring_last():
    checks = [checks_of(production())[id] for id in ("x02", "c14", "c23", "w01")]
    schedule = Schedule(checks, production(), Pacer(production()))
    assert [check.id for check in schedule.due(0)] == ["w01", "c23", "c14", "x02"]


def test_exploring_leaves_the_pools_keys_to_checks_that_wait_for_quota():
    with_keys, without = checks = [all_checks()[id] for id in ("x01", "x02")]
    schedule = Schedule(checks, production(), Pacer(production()))
    schedule.begin(without, 0, 1, {Quota.SERVICE})
    with pytest.raises(OverQuota):
        schedule.begin(with_keys, 0, 1, {Quota.SERVICE})
    schedule.begin(with_keys, 0, 1, set())


def test_cheap_checks_use_no_quota_and_no_run_needs_more_than_a_limit():
    for check in all_checks().values():
        limited = {quota: amount for quota, amount in check.costs.items() if quota in MESH_LIMITS}
        assert not (limited and check.footprint is Footprint.CHEAP), check.id
        for quota, amount in limited.items():
            assert amount + SURVEY_COSTS.get(quota, 0) <= MESH_LIMITS[quota][0], check.id


def test_the_daily_budget_is_shared_and_comes_back_the_next_day():
    simulation = Simulation(production(daily_messages=500), 2, [all_checks()["c16"]])
    simulation.watch(HOUR)
    assert 400 < simulation.runs["c16"] * simulation.sent.messages <= 500
    assert simulation.pacers[0].spent_today().messages == simulation.runs["c16"] * 10
    spent = simulation.runs["c16"]
    simulation.now += 25 * HOUR
    simulation.watch(10)
    assert simulation.runs["c16"] > spent


def test_a_throttled_check_backs_off_even_when_a_marker_calls_it_forward():
    simulation = Simulation(production(), checks=[all_checks()["c16"]])
    simulation.outcome = {"status": Status.SKIP, "cause": Cause.THROTTLED, "retry_after": 100}
    simulation.watch(600, marker_every=5)
    assert 3 <= simulation.runs["c16"] <= 6


def test_targets_that_name_different_brokers_of_one_mesh_share_a_quota(tmp_path):
    authority, pacers = Authority(), []
    for name in "ab":
        (tmp_path / name).write_text(authority.credential(Permissions()).reveal_file())
        pacers.append(
            Pacer(Target(name, "config", urls=(f"wss://{name}.invalid",), creds=tmp_path / name))
        )
    pacers[0].admit({Quota.HTTP: 28}, 5)
    with pytest.raises(OverQuota):
        pacers[1].admit({Quota.HTTP: 1}, 5)


@pytest.mark.parametrize(
    ("parts", "most"),
    [
        ({"sandbox": False, "naming": False}, 120),
        ({"sandbox": False, "naming": True}, 28),
        ({}, 28),
    ],
)
def test_http_calls_keep_to_the_platforms_limit_unless_the_mesh_is_the_server_alone(parts, most):
    pacer = Pacer(production())
    pacer.fit_to(Survey(parts=parts))
    assert pacer.limits[Quota.HTTP] == most


def test_a_clock_set_back_does_not_lock_a_quota_for_days():
    now = [1_800_000_000.0]
    pacer = Pacer(production(), lambda: now[0])
    pacer.settle(pacer.admit({Quota.HTTP: 28}, 5), Traffic())
    now[0] -= 7 * 24 * HOUR
    with pytest.raises(OverQuota):
        pacer.admit({Quota.HTTP: 1}, 5)
    now[0] += 61
    assert pacer.admit({Quota.HTTP: 1}, 5)
