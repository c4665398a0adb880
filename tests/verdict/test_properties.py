"""What holds for any sequence of facts from any mix of processes."""

import random
from dataclasses import replace

import pytest

from meshwatch.model.facts import BrokerStates, Concern, Expectations, LookedAway, StartedOver
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.model.timeline import Marker, Run
from meshwatch.verdict.decision import Decision
from meshwatch.verdict.fold import Fold
from meshwatch.verdict.judgement import verdict_of
from meshwatch.verdict.retention import needed
from tests.verdict.record import ALL_PASS, FORBIDDEN, LOOP, SILENT, UNREACHED, WRONG, Record, red

OURS = [
    UNREACHED,
    red((None, Cause.BUG), status=Status.ERROR),
    red((None, Cause.UNUSABLE), status=Status.NOT_VALIDATED),
    {"status": Status.SKIP, "cause": Cause.MISSING},
    SILENT | {"in_outage": True},
    SILENT | {"unsettled": True},
]
THEIRS = [
    WRONG,
    WRONG | {"disturbed": True},
    red(("b", Cause.VIOLATION)),
    SILENT,
    SILENT,
    SILENT | {"red_nodes": ("a",)},
    UNREACHED | {"red_nodes": ("b",), "disturbed": True},
    {"drifted": True},
    {"trips": {"tasks get": 500}},
]
BASELINES = [
    ALL_PASS,
    replace(ALL_PASS, waived=("gate",)),
    Expectations("b.json", {"c02": Status.FAIL, "c16": Status.PASS}),
    Expectations(
        "b.json",
        {"c02": Status.FAIL, "c16": Status.PASS},
        {"c02": (Failure("a", Cause.VIOLATION),)},
    ),
]
LOOPS = ("view", "gate")
SEEDS = range(80)


def story(seed, troubles=(*OURS, *THEIRS, FORBIDDEN), length=160):
    """Troubles come in spells, as they do on a mesh."""
    chance, record = random.Random(seed), Record()
    record.begin("gate", terms=replace(LOOP, settle=20))
    record.begin("run", terms=replace(LOOP, loops=False))
    troubles = chance.sample(troubles, 3)
    calm, state = chance.choice([0.3, 0.7, 0.95]), {"c02": {}, "c16": {}}
    for _ in range(length):
        by, roll = chance.choice([*LOOPS, "view", "run"]), chance.random()
        record.now += chance.choice([0, 1, 1, 3])
        if roll < 0.92:
            check = chance.choice(list(state))
            if chance.random() < 0.25:
                healthy = {"trips": {"tasks get": 10}}
                state[check] = healthy if chance.random() < calm else chance.choice(troubles)
            after = max(len(record.entries) - chance.choice([0, 0, 1, 4]), 0)
            record.run(check, by, after=after, **state[check])
        elif roll < 0.935:
            record.mark(automatic=chance.random() < 0.5)
        elif roll < 0.945:
            record.baseline(chance.choice(BASELINES), by)
        else:
            rare = [BrokerStates(("b",)), BrokerStates(("a", "b"), "no"), Concern("x", "y")]
            usual = [BrokerStates(), LookedAway(), StartedOver(), Concern("x", None)]
            record.add(chance.choice(rare if chance.random() < 0.25 else usual), by)
    return record


def verdicts(record, of):
    """After each fact."""
    fold = Fold(of, record.terms[of], Expectations())
    for entry in record.entries:
        fold.apply(entry)
        yield entry, verdict_of(fold, entry.uptime)


def is_operators(fact):
    return isinstance(fact, Marker) and not fact.automatic


@pytest.fixture(scope="module")
def stories():
    records = [story(seed) for seed in SEEDS]
    return [(record, list(verdicts(record, "view"))) for record in records]


def test_the_stories_reach_every_decision_often(stories):
    for decision in Decision:
        assert sum(any(it.decision is decision for _, it in told) for _, told in stories) > 40


def test_only_the_operators_marker_clears_a_roll_back(stories):
    for _, told in stories:
        rolled_back = False
        for entry, verdict in told:
            rolled_back = rolled_back and not is_operators(entry.fact)
            assert verdict.decision is Decision.ROLL_BACK or not rolled_back
            rolled_back = verdict.decision is Decision.ROLL_BACK


def test_every_reader_agrees_on_a_roll_back(stories):
    for record, _ in stories:
        told = [record.verdict("view"), record.verdict("gate"), record.status()]
        if any(it.decision is Decision.ROLL_BACK for it in told):
            assert len({(it.decision, it.reason, it.runs) for it in told}) == 1


def test_a_go_ahead_is_earned(stories):
    for _, told in stories:
        marked = restarted = 0
        clean, forbidden, down = {}, False, ()
        for entry, verdict in told:
            fact, own = entry.fact, entry.watcher == "view"
            if is_operators(fact):
                marked, forbidden = entry.number, False
            if isinstance(fact, Marker) or (own and isinstance(fact, StartedOver)):
                restarted, clean = entry.number, {}
            if own and isinstance(fact, BrokerStates):
                if set(down) - set(fact.down):
                    restarted, clean = entry.number, {}
                down = fact.down
            if isinstance(fact, Run) and fact.after >= marked:
                forbidden |= fact.cause is Cause.FORBIDDEN and not fact.waived
                if fact.after >= restarted and entry.watcher in LOOPS and not fact.in_outage:
                    clean[fact.check] = clean.get(fact.check, 0) + 1
            if verdict.decision is Decision.PROCEED:
                assert not forbidden
                assert not down
                assert clean.get("c02", 0) >= 1
                assert clean.get("c16", 0) >= LOOP.sweeps
            assert verdict.decision is Decision.ROLL_BACK or not forbidden


def test_nothing_on_our_own_side_ever_rolls_back():
    for seed in SEEDS[:40]:
        told = verdicts(story(seed, OURS), "gate")
        assert all(verdict.decision is not Decision.ROLL_BACK for _, verdict in told)


def test_the_wall_clock_decides_nothing(stories):
    chance = random.Random(1)
    for record, _ in stories:
        shuffled = [
            replace(it, fact=replace(it.fact, at=chance.uniform(1, 2e9)))
            if isinstance(it.fact, Run | Marker)
            else it
            for it in record.entries
        ]
        before, after = record.verdict(), record.verdict(entries=shuffled)
        assert (before.kind, before.checks) == (after.kind, after.checks)


def test_retention_changes_no_verdict_then_or_later():
    dropped = 0
    for seed in SEEDS[:60]:
        record, kept = story(seed, length=400), []
        for start in range(0, len(record.entries), 80):
            numbers = needed(kept)
            kept = [it for it in kept if it.number in numbers]
            for end in (start, start + 3, start + 20):
                record.now = record.entries[min(end, len(record.entries) - 1)].uptime
                whole = record.verdict(entries=record.entries[:end])
                thinned = record.verdict(entries=kept + record.entries[start:end])
                assert (whole.decision, whole.reason) == (thinned.decision, thinned.reason), seed
            kept += record.entries[start : start + 80]
        dropped += len(record.entries) - len(kept)
    assert dropped > 6000
