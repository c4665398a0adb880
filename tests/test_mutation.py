"""A seeded sample of `make mutate`."""

import random

import pytest

from mutation.changes import changed, possible
from mutation.relay import Mutant
from mutation.trial import find_mutants, lawful, try_mutants


@pytest.mark.heavy
async def test_a_sample_of_the_unlawful_mutants_is_killed():
    meets = {it: ids for it, ids in (await find_mutants()).items() if not lawful(it)}
    sample = {it: meets[it] for it in random.Random(12).sample(sorted(meets), 40)}
    fates = await try_mutants(sample)
    assert [f"{it.word}: {it.mutant}" for it in fates if it.word != "killed"] == []


async def test_a_change_that_no_check_looks_at_survives():
    harmless = Mutant("mesh.presence.get", "ok", "alter", ("trace", "span_id"))
    assert [fate.red for fate in await try_mutants({harmless: ["c23"]})] == [None]


def test_each_possible_change_makes_a_difference_and_leaves_the_original():
    answer = {"agents": [{"id": "a", "tags": ["x"]}], "total": 1, "more": False}
    mutants = [changed(answer, *it) for it in possible(answer)]
    assert answer == {"agents": [{"id": "a", "tags": ["x"]}], "total": 1, "more": False}
    assert answer not in mutants
    assert answer | {"agents": []} in mutants
    assert answer | {"agents": [{"id": "a"}]} in mutants
    assert answer | {"total": "1"} in mutants
