"""An exploring check passes only if it has tried all that it must, however slow the mesh is."""

import math
import sys
from itertools import count
from types import SimpleNamespace

import pytest
import pytest_asyncio

from meshwatch.checks.explore import explorer, roles, x04_feeds
from meshwatch.checks.explore.trial import TrialRunner
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.explore.generators import feeds
from meshwatch.explore.models.feeds import Feeds
from meshwatch.explore.orders import MOST_ORDERS
from meshwatch.explore.steps import Answer, sequence
from meshwatch.lab.services import artifacts
from meshwatch.lab.stage import Lab
from meshwatch.model.check_info import EXPLORE
from meshwatch.model.result import FIXED_PART
from meshwatch.model.status import Cause, Failure, Status
from meshwatch.protocol.envelope import ProtocolError
from tests.support import leave_out_the_peers, run_check, target_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

FEED = {"owner": "<key:a>", "topic": "0"}
SHORT = sequence(feeds.PUBLISH(**FEED, data=0.123456789), feeds.GET(**FEED))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lab():
    with pytest.MonkeyPatch.context() as patch:
        leave_out_the_peers(patch)
        async with Lab() as running:
            yield running


@pytest.fixture
def target(lab, tmp_path, monkeypatch):
    """On it, x04 has three short fixed sequences and no generated ones."""
    monkeypatch.setattr(feeds, "fixed", lambda: [SHORT] * 3)
    monkeypatch.setattr(explorer, "_CANDIDATES", 0)
    return target_of(lab, lab_state=tmp_path)


def allow_calls(monkeypatch, calls):
    monkeypatch.setattr(explorer, "_FULL_RESERVE", calls - x04_feeds.SERVICE.calls)


async def test_a_run_that_is_out_of_calls_is_a_skip(target, monkeypatch):
    allow_calls(monkeypatch, 1)
    result = await run_check(target, "x04")
    assert (result.status, result.cause, result.passed) == (Status.SKIP, Cause.MISSING, ())
    assert result.detail.startswith("ran out of calls")


async def test_a_run_that_is_out_of_time_is_neither_a_pass_nor_a_silence(target, monkeypatch):
    try_one = explorer._Run._try

    async def slowly(run, *arguments):
        agreed = await try_one(run, *arguments)
        run._roles.until = 0
        return agreed

    monkeypatch.setattr(explorer._Run, "_try", slowly)
    result = await run_check(target, "x04")
    assert (result.status, result.cause) == (Status.SKIP, Cause.MISSING)
    assert result.detail.startswith("ran out of time after 1 sequence,")


async def test_a_finding_does_not_excuse_what_was_left_untried(lab, target, monkeypatch):
    monkeypatch.setattr(feeds, "fixed", lambda: [SHORT] * 20)
    allow_calls(monkeypatch, 20)
    await lab.switch("feeds-round-fractions", broken=True)
    result = await run_check(target, "x04")
    await lab.switch("feeds-round-fractions", broken=False)
    wrong = Failure("feed-value-is-the-envelope", Cause.VIOLATION)
    assert result.failures == (wrong, Failure(None, Cause.MISSING))


async def test_a_spent_quota_is_a_skip(target, monkeypatch):
    monkeypatch.setitem(artifacts._QUOTA, "max_objects", 0)
    result = await run_check(target, "x08")
    assert (result.status, result.cause) == (Status.SKIP, Cause.MISSING)
    assert "5 of 5 `put` calls drew QUOTA_EXCEEDED" in result.detail


@pytest.mark.parametrize(("refusals", "cause"), [(1, None), (2, Cause.THROTTLED)])
async def test_a_low_rate_limit_is_waited_out_once(lab, target, monkeypatch, refusals, cause):
    lookups = count()

    def charge(request, _subject):
        if request.get("payload", {}).get("topic") == "0" and 0 < next(lookups) <= refusals:
            raise ProtocolError("RATE_LIMITED", "too many calls", retryable=True)

    monkeypatch.setattr(lab.service_limit, "charge", charge)
    monkeypatch.setattr(roles, "_LAB_WINDOW", 0)
    result = await run_check(target, "x04")
    assert (result.cause, result.passed) == (cause, () if cause else (FIXED_PART,))


async def test_each_fixed_sequence_can_be_judged_even_if_no_answer_rules_out_an_order():
    for check in (it for it in all_checks().values() if it.suite == EXPLORE):
        service = sys.modules[check.body.__module__].SERVICE
        view = service.model().view
        for steps in explorer._load(service.generator).fixed():
            writes = (sum(view(call) is None for call in step) for step in steps)
            assert math.prod(map(math.factorial, writes)) <= MOST_ORDERS, check.id


async def test_an_old_answer_that_was_slow_to_come_is_not_yet_stale():
    clock = [0]
    answers = iter([(0, "value 1"), (0, None), (60, None), (0, "value 1")])

    async def perform(_call):
        seconds, value = next(answers)
        clock[0] += seconds
        return Answer(value)

    async def nothing(*_):
        pass

    ctx = SimpleNamespace(tap=SimpleNamespace(patience=5, messages=[]), pause_until=nothing)
    keys = SimpleNamespace(begin=id, fill=lambda it: it, unfill=lambda it: it)
    driver = SimpleNamespace(
        ctx=ctx, roles=keys, reset=nothing, perform=perform, declined=lambda *_: None
    )
    runner = TrialRunner(driver, Feeds())
    runner._now = lambda: clock[0]
    assert (await runner.play(SHORT)).rule is None
