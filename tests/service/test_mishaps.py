"""A watcher that is suspended, pestered, or robbed of its data folder."""

import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from meshwatch.cli import judge_child
from meshwatch.engine import clock, events, questions
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.record.recall import recorded_verdict
from meshwatch.engine.selection import Selection
from meshwatch.engine.watcher import STOPPED
from meshwatch.engine.watchers.local import LocalWatcher
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.request import Request
from meshwatch.service import api, judges, supervisor
from meshwatch.service.api import Served
from meshwatch.service.exchange import Call, Exchange
from meshwatch.service.feed import Feed
from meshwatch.service.guard import Refusal, Role
from meshwatch.service.promotion import Promotions
from meshwatch.store import places
from meshwatch.store.history import existing_history
from meshwatch.verdict.decision import Decision, Reason, Verdict, hold
from tests.service.team import until
from tests.support import Watch, target_of, write_baseline

GO = events.VerdictChanged(Verdict(Decision.PROCEED, "1 passed", kind=Reason.CLEAN))
WAIT = events.VerdictChanged(hold(Reason.WAITING, "waiting for c16"))


class Scripted:
    """A watcher whose events and clock the test gives. Its recheck takes `takes` seconds."""

    def __init__(self, takes=0):
        self.now, self.takes, self.done_at, self.refuses = 0.0, takes, None, False
        self.feed = Feed(Target("prod"))
        self.feed._watcher = self

    def says(self, *batch):
        self.feed._publish(batch)

    def tick(self):
        self.now += 1
        self.says(*[GO] * (self.now == self.done_at))

    async def order(self, order):
        if self.refuses:
            raise InputError(STOPPED)
        self.done_at = self.now + self.takes
        self.says(WAIT)


@pytest.fixture
def scripted(monkeypatch):
    it = Scripted()
    monkeypatch.setattr(clock, "now", lambda: it.now)
    it.says(events.SweepFinished(1, 1, it.now), GO)
    return it


def test_a_watcher_that_wakes_holds_until_it_has_swept_again(scripted):
    feed = scripted.feed
    assert feed.verdict().decision is Decision.PROCEED
    scripted.now += 20
    scripted.says(events.SweepFinished(2, 1, 1.0))  # It has waited in a buffer.
    assert feed.verdict().decision is Decision.HOLD
    scripted.tick()
    scripted.says(events.SweepFinished(3, 1, scripted.now))
    assert feed.verdict().decision is Decision.PROCEED


@pytest.mark.parametrize("takes", [5, 100])
async def test_a_reader_with_ever_new_keys_keeps_the_go_ahead_from_nobody(scripted, takes):
    promotions, plain, argo = Promotions(scripted.feed), [], []
    scripted.takes = takes
    for key in range(6 * takes):
        scripted.tick()
        assert (await promotions.verdict(key)).decision is Decision.HOLD
        plain.append(scripted.feed.verdict().decision)
        argo.append((await promotions.verdict("argo")).decision)
    assert plain.count(Decision.PROCEED) >= len(plain) / 4
    assert argo.index(Decision.PROCEED) >= takes


async def test_a_recheck_that_is_refused_is_a_hold_and_no_error(scripted):
    scripted.refuses = True
    assert (await Promotions(scripted.feed).verdict("argo")).decision is Decision.HOLD


async def test_costly_questions_get_a_share_of_the_time_and_cheap_ones_pass_them(
    scripted, monkeypatch
):
    async def ask(question):
        scripted.now += 10 * isinstance(question, questions.BundleText)

    async def sleep(seconds):
        scripted.now += seconds

    scripted.ask, served = ask, Served(scripted.feed, None)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    for _ in range(10):
        await served.answer(questions.BundleText())
    assert (before := scripted.now) > 400
    await served.answer(questions.LatestMarkers(1))
    assert scripted.now == before


async def test_questions_that_come_at_once_are_held_to_the_limit(scripted):
    scripted.ask = lambda question: asyncio.sleep(0)
    routes = api.Api({"prod": Served(scripted.feed, None)})
    asked = api.Asked(SimpleNamespace(query={}), Role.READER, {"@": "BundleText"})
    for _ in range(2):  # The second burst finds every place free again.
        burst = (routes._question(asked) for _ in range(api.MOST_QUESTIONS + 3))
        answers = await asyncio.gather(*burst, return_exceptions=True)
        assert [it.status for it in answers] == [200] * api.MOST_QUESTIONS + [429] * 3


async def test_a_watcher_that_loses_its_data_folder_holds_and_hands_on_its_red(lab, tmp_path):
    target = target_of(lab, baseline=write_baseline(tmp_path / "b.json", c16="pass"))

    def on_record():
        with closing(existing_history(target)) as history:
            return recorded_verdict(history).decision

    await lab.switch("broker-admits-anonymous", broken=True)
    async with Watch(target, "c16", for_team=True) as watch:
        await watch.until_verdict(Decision.ROLL_BACK)
        await lab.switch("broker-admits-anonymous", broken=False)
        shutil.move(places.target_dir(target), tmp_path / "lost")
        await until(lambda: on_record() is Decision.ROLL_BACK)
        watch.monitor.mark("mended")
        await watch.until(lambda: "cannot see the team's rollouts" in watch.board.verdict.reason)
        assert watch.board.verdict.decision is Decision.HOLD


async def test_a_roll_call_without_a_credential_is_refused_as_bad_input(lab):
    watcher = LocalWatcher(Target(urls=target_of(lab).urls), ["c16"], LoopOptions())
    with pytest.raises(InputError, match="needs a credential"):
        await watcher.ask(questions.CallRoll())


def call(number, **state):
    wishes = Wishes("x", Selection(), 5, id=f"{number:012x}")
    return Call(Request("rollout", wishes, LoopOptions()), **state)


@pytest.fixture
def idle_judges(tmp_path, monkeypatch):
    """With the folders for which a judge was started, which then never ends."""
    started = []

    class Idle:
        def __init__(self, words, **_):
            self.stdin = (tmp_path / "input").open("wb")
            started.append(words[-1].rpartition("/")[2])

        def poll(self):
            return None

    monkeypatch.setattr(judges.subprocess, "Popen", Idle)
    monkeypatch.setattr(judges, "_WAIT_SECONDS", judges._POLL_SECONDS)
    return judges.Judges(tmp_path / "requests", judge_child.__name__, lambda *_: b""), started


def test_a_restart_takes_up_each_open_deploy_though_no_client_calls(idle_judges, tmp_path):
    it, started = idle_judges
    for number, deploying in enumerate((False, True, True)):
        exchange = Exchange.within(tmp_path / "requests", f"{number:012x}")
        exchange.write_call(call(number, deploying=deploying))
    exchange.finish(0)
    it.resume()
    assert started == [f"{1:012x}"]


async def test_a_judge_whose_folder_was_removed_ends_at_once(tmp_path):
    exchange, interrupts = Exchange(tmp_path / "exchange"), []
    exchange.write_call(call(1))
    with exchange.lock.open("ab"):
        caller = judge_child.AttachedCaller(Exchange(exchange.folder), Target("prod"))
        shutil.rmtree(exchange.folder)
        exchange.write_call(call(1))
        exchange.lock.touch()
        with caller.listening(lambda: interrupts.append(1)):
            assert "was removed" in (await caller.deploy()).failure
    assert interrupts


async def test_gates_that_come_at_once_are_held_to_the_limit(idle_judges):
    it, started = idle_judges
    asked = (it.answer(call(number), "me") for number in range(12))
    answers = await asyncio.gather(*asked, return_exceptions=True)
    assert len(started) == judges.MOST_JUDGES
    assert sum(isinstance(it, Refusal) for it in answers) == 12 - judges.MOST_JUDGES


async def test_a_watcher_that_hangs_is_started_again(monkeypatch):
    class Hung:
        closed = False

        async def events(self):
            await until(lambda: self.closed)
            return
            yield

        def close(self):
            self.closed = True

    def failed(why):
        said.append(why)
        stopping.set()

    monkeypatch.setattr(supervisor, "CHECK_SECONDS", 0.01)
    said, stopping = [], asyncio.Event()
    await supervisor.keep_watching(Feed(Target("prod")), Hung, stopping, failed)
    assert said == ["prod is not being watched: it had stopped answering; trying again in 1 s"]
