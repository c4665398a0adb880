"""The watcher's interface, and its way through JSON and a socket."""

import asyncio
import json
import math
import socket
from typing import get_args

import pytest

from meshwatch.cli.target_options import TargetChoice, read_flags
from meshwatch.cli.view_child import child_watcher
from meshwatch.engine import events, questions
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.engine.watcher import Mark, Order, Rerun, Stop
from meshwatch.engine.watchers.backlog import MOST_UNREAD
from meshwatch.engine.watchers.codec import answer_reader, encode, reader
from meshwatch.engine.watchers.local import LocalWatcher
from meshwatch.engine.watchers.roll_call import SharedRollCall
from meshwatch.engine.watchers.serving import serve
from meshwatch.model.errors import InputError
from meshwatch.model.mesh import Server, Survey
from meshwatch.model.target import Target, spell_settings
from meshwatch.model.text import Secret
from meshwatch.protocol.dialect import V0_2, dialect_of
from meshwatch.store.history import history_path
from meshwatch.verdict.decision import Decision, Reason, Verdict
from meshwatch.verdict.freshness import as_it_stands
from tests.support import target_of
from tests.tui.support import Played


def through_json(event):
    return reader(events.Event)(json.loads(encode(event)))


class Reader:
    def __init__(self, watcher):
        self.heard = []
        self.ended = asyncio.create_task(self._listen(watcher))

    async def _listen(self, watcher):
        async for batch in watcher.events():
            self.heard += batch

    async def first(self, kind):
        async with asyncio.timeout(60):
            while not (found := [it for it in self.heard if isinstance(it, kind)]):
                assert not self.ended.done(), self.ended.result()
                await asyncio.sleep(0.02)
        return found[0]


def test_every_event_order_and_answer_is_plain_data():
    assert reader(events.Event) and reader(Order | questions.AnyQuestion)
    assert all(answer_reader(object.__new__(it)) for it in get_args(questions.AnyQuestion))
    with pytest.raises(TypeError):
        reader(Target)
    with pytest.raises(TypeError):
        encode(Secret("token"))


@pytest.mark.parametrize(
    "event",
    [
        events.MeshSurveyed(Survey(V0_2, release="\ud800\n\x1b[2J")),
        events.MeshSurveyed(Survey(dialect_of("9.9.1"))),
        events.BrokersSeen((Server("u", "i", "n", "v", 10**30),), (), None, math.inf),
    ],
)
def test_odd_values_from_a_mesh_come_through(event):
    assert through_json(event) == event


def test_settings_are_spelt_as_they_are_read_and_without_secrets():
    texts = {"urls": "ws://127.0.0.1:1/x?t=abc,ws://127.0.0.1:2", "agent_cmd": "run 'a b'"}
    texts |= {
        "dialect": "0.2",
        "sandbox": "no",
        "patience": "2.5",
        "creds": "/a b",
        "lacks": "rooms",
    }
    flags = read_flags(texts)
    spelt = spell_settings(flags | read_flags({"delegate_secret": "hush"}))
    assert (read_flags(spelt), spelt["urls"]) == (flags, texts["urls"])


async def test_all_that_a_real_watch_tells_survives_json(lab):
    checks = Selection(only=("c01", "c16", "w02")).checks()
    options = LoopOptions(0.2).for_checks(checks)
    watcher = LocalWatcher(target_of(lab), [it.id for it in checks], options)
    at = Reader(watcher)
    await at.first(events.FleetJudged)
    await at.first(events.SweepFinished)
    await watcher.order(Stop())
    await at.ended
    assert list(map(through_json, at.heard)) == at.heard
    assert any(isinstance(it, events.Stopping) for it in at.heard)


async def test_a_child_tells_no_secret_and_answers_from_memory_when_the_file_is_broken(monkeypatch):
    monkeypatch.setenv("MESHWATCH_DELEGATE_SECRET", "hush-hush")
    choice = TargetChoice(flags=read_flags({"urls": "ws://127.0.0.1:1/?token=sesame"}))
    history_path(target := choice.resolve()).parent.mkdir(parents=True)
    history_path(target).write_text("not a database" * 100)
    child = child_watcher(choice, target, ["c16"], LoopOptions())
    at = Reader(child)
    try:
        result = (await at.first(events.CheckFinished)).result
        assert (await at.first(events.HistoryOpened)).path is None
        await child.order(Mark("deploy 7"))
        await at.first(events.Marked)
        whole = await child.ask(questions.Evidence("c16", result.at))
        assert whole.messages and (result.messages, result.steps) == ((), whole.steps)
        assert await child.ask(questions.Evidence("c16", round(result.at, 3)))
        past = await child.ask(questions.PastRuns("c16", 10, None))
        assert (past.runs[0].at, past.markers[-1].text) == (result.at, "deploy 7")
        told = encode([at.heard, whole, await child.ask(questions.BundleText())])
        assert b"?<redacted>" in told and b"sesame" not in told and b"hush" not in told
        for order, why in (Mark(" "), "needs a text"), (Rerun("c99"), "not being watched"):
            with pytest.raises(InputError, match=why):
                await child.order(order)
        await child.order(Stop())
        await at.ended
        with pytest.raises(InputError, match="has stopped"):
            await child.ask(questions.LatestMarkers(1))
    finally:
        assert await asyncio.to_thread(child.close)


async def test_a_parent_that_does_not_read_costs_bounded_memory_and_gets_the_latest():
    monitor, (ours, theirs) = Played(), socket.socketpair()
    with theirs:
        serving = asyncio.create_task(serve(monitor._watcher, theirs))
        for round in range(6):
            monitor.tell(*(events.Notice("n", f"{round} {n:0200}") for n in range(MOST_UNREAD - 9)))
            await asyncio.sleep(0.12)
        monitor.tell(last := events.Notice("n", "the last"))
        incoming, outgoing = await asyncio.open_connection(sock=ours, limit=2**24)
        heard = []
        while last not in heard[-1:]:
            heard += map(reader(events.Event), json.loads(await incoming.readline())["events"])
        assert len(heard) < 3 * MOST_UNREAD
        outgoing.close()
        await asyncio.wait_for(serving, 30)


@pytest.mark.parametrize("trouble", ["stopped", "quiet", "stuck"])
def test_a_watcher_in_trouble_loses_its_proceed_and_keeps_its_roll_back(trouble):
    well = dict.fromkeys(("stopped", "quiet", "stuck"), False)
    good, bad = (Verdict(it, "why", kind=Reason.CLEAN) for it in Decision if it != Decision.HOLD)
    assert as_it_stands(good, **well) is good
    assert as_it_stands(good, **well | {trouble: True}).decision is Decision.HOLD
    assert as_it_stands(bad, **well | {trouble: True}) is bad


async def test_readers_that_ask_together_share_one_roll_call(monkeypatch):
    calls = []

    async def call_roll(target):
        calls.append(target)
        await asyncio.sleep(0)

    monkeypatch.setattr("meshwatch.engine.watchers.roll_call._call_roll", call_roll)
    shared = SharedRollCall("target")
    await asyncio.gather(*(shared.answer() for _ in range(5)))
    assert calls == ["target"]
