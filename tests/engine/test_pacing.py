"""Pacing, on a virtual clock: the real schedule and ledger, with each run spending its most."""

import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from meshwatch.checks import survey
from meshwatch.checks.catalogue import all_checks
from meshwatch.checks.check import Footprint, Quota
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.pacing import OverQuota, Pacer
from meshwatch.engine.schedule import Schedule
from meshwatch.lab.authority import Authority, Permissions
from meshwatch.model.result import Cause, Status, Traffic
from meshwatch.model.target import Target
from tests.support import make_result

HOUR = 3600
MESH_LIMITS = {Quota.SERVICE: (60, 60), Quota.HTTP: (30, 60), Quota.ADMISSION: (12, HOUR)}


def production(**settings):
    return Target("prod", "config", urls=("wss://mesh.invalid",), agents=Path("pool"), **settings)


class Simulation:
    def __init__(self, target, watchers=1, checks=None):
        self.now = 1_800_000_000.0
        self.random = random.Random(7)
        self.pacers = [Pacer(target, lambda: self.now) for _ in range(watchers)]
        self.schedules = [
            Schedule(checks or all_checks().values(), target, it) for it in self.pacers
        ]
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
                schedule.end(make_result(id, sent=self.sent, **self.outcome), self.now)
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
                times = (self.random.uniform(0, length) for _ in range(check.costs.get(quota, 0)))
                self.calls[quota] += [self.now + offset for offset in times]

    def busiest_window(self, quota):
        times, seconds = sorted(self.calls[quota]), MESH_LIMITS[quota][1]
        return max(sum(start <= at < start + seconds for at in times) for start in times)


@pytest.mark.parametrize(("watchers", "marker_every"), [(1, None), (2, 120)])
def test_an_hour_stays_inside_every_limit_and_every_check_gets_its_turn(watchers, marker_every):
    simulation = Simulation(production(), watchers)
    simulation.watch(HOUR, marker_every)
    for quota, (limit, _) in MESH_LIMITS.items():
        assert 0 < simulation.busiest_window(quota) <= limit
    looping = {id for id, check in all_checks().items() if check.footprint is not Footprint.LASTING}
    assert set(simulation.runs) == looping


def test_at_the_default_pace_no_quota_delays_a_check_for_good():
    simulation = Simulation(production())
    simulation.watch(HOUR)
    for id, check in all_checks().items():
        if check.footprint is Footprint.METERED:
            assert simulation.runs[id] >= HOUR // (check.every + 120), id


def test_cheap_checks_use_no_quota_and_no_run_needs_more_than_a_limit():
    for check in all_checks().values():
        limited = {quota: amount for quota, amount in check.costs.items() if quota in MESH_LIMITS}
        assert not (limited and check.footprint is Footprint.CHEAP), check.id
        for quota, amount in limited.items():
            assert amount + survey.COSTS.get(quota, 0) <= MESH_LIMITS[quota][0], check.id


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
    pacers[0].admit({Quota.HTTP: 24}, 5)
    with pytest.raises(OverQuota):
        pacers[1].admit({Quota.HTTP: 1}, 5)


def test_a_clock_set_back_does_not_lock_a_quota_for_days():
    now = [1_800_000_000.0]
    pacer = Pacer(production(), lambda: now[0])
    pacer.settle(pacer.admit({Quota.HTTP: 24}, 5), Traffic())
    now[0] -= 7 * 24 * HOUR
    with pytest.raises(OverQuota):
        pacer.admit({Quota.HTTP: 1}, 5)
    now[0] += 61
    assert pacer.admit({Quota.HTTP: 1}, 5)
