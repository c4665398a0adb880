import asyncio

import pytest

from meshwatch.agent.builtin import DIAG_ECHO, PROBE, Agent, NotRegistered
from meshwatch.agent.client import Client
from meshwatch.agent.streams import StreamWriter
from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.protocol import envelope, frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.instants import instant
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import BadAnswer
from tests.support import target_of


@pytest.fixture
async def pair(lab):
    """A listening agent that offers `echo`, and a client."""
    async with Access(Session(target_of(lab))) as access:
        ours, theirs = [
            Client(await access.connect(label), KeyPair.generate(), lab.dialect)
            for label in ("agent", "sender")
        ]
        async with Agent(ours) as agent:
            agent.offerings["echo"] = lambda call: asyncio.sleep(0, call.input)
            await agent.listen()
            yield agent, theirs


async def test_an_accept_precedes_the_answer_and_an_unknown_offerings_error(pair):
    agent, sender = pair
    talk = await sender.converse()
    for offering, code in [("echo", None), ("other", "OFFERING_NOT_FOUND")]:
        await talk.ask(request := sender.build_request(agent.id, offering, 1))
        accept, answer = (it.envelope for it in talk.heard(request))
        assert envelope.is_accept(accept)
        assert envelope.error_code(answer) == code


async def test_a_message_need_not_name_an_agents_only_offering(pair):
    agent, sender = pair
    talk = await sender.converse()

    async def error_for(offering):
        params = {"message": objects.message("hello", offering=offering)}
        answer = await talk.ask(frames.call(sender.key, agent.id, "SendMessage", params))
        return envelope.error_code(answer.envelope)

    assert [await error_for(""), await error_for("other")] == [None, "InvalidParamsError"]
    agent.offerings["second"] = agent.offerings["echo"]
    assert await error_for("") == "InvalidParamsError"


async def test_it_answers_the_plumbing_itself_and_only_the_probe_by_reply(pair):
    agent, sender = pair
    agent.public = {"description": "a shop"}
    talk = await sender.converse()
    answers = {}
    for offering in ("describe", DIAG_ECHO, PROBE):
        await talk.ask(request := sender.build_request(agent.id, offering, None))
        (answers[offering],) = talk.heard(request)
    assert answers["describe"].output == {"agent_id": agent.id, "public": agent.public}
    assert answers[DIAG_ECHO].output["echo"] is True
    assert [answer.at_inbox for answer in answers.values()] == [True, True, False]


async def test_the_protections_are_silent_but_for_the_size_cap(pair):
    agent, sender = pair
    talk = await sender.converse()
    dropped = [
        sender.build_request(agent.id, "echo", 1, meta={"hops": 4}),
        sender.build_request(agent.id, "echo", 1, ts=instant(0)),
        sender.build_request(sender.id, "echo", 1),
    ]
    for request in dropped:
        await talk.send(request, subjects.inbox(agent.id))
    await sender.link.publish(subjects.inbox(agent.id), b"\xff not JSON")
    large = await talk.ask(sender.build_request(agent.id, "echo", "x" * 65_537))
    assert envelope.error_code(large.envelope) == "CONTEXT_TOO_LARGE"
    assert (await talk.ask(sender.build_request(agent.id, "echo", 2, meta={"hops": 3}))).output == 2
    assert [talk.heard(request) for request in dropped] == [[], [], []]


async def test_it_does_not_answer_on_a_subject_that_a_sender_chose(pair):
    agent, sender = pair
    chosen = subjects.event("chosen", "subject")
    arrivals = await sender.link.subscribe(chosen)
    await sender.publish(subjects.inbox(agent.id), sender.build_request(agent.id, PROBE, 1), chosen)
    await (await sender.converse()).ask(sender.build_request(agent.id, "echo", 1))
    assert arrivals.drain() == []


async def test_a_refused_registration_raises(pair):
    agent, _ = pair
    with pytest.raises(NotRegistered, match="INVALID_MANIFEST"):
        await agent.register("")


async def test_registering_starts_no_heartbeats(pair):
    agent, sender = pair
    beats = await sender.link.subscribe(subjects.heartbeat(agent.id))
    await sender.link.barrier()
    await agent.register("quiet")
    await sender.link.barrier()
    assert beats.drain() == []


class Skipping(StreamWriter):
    async def write(self, data):
        self.written += 1


async def test_a_reader_takes_neither_a_failed_nor_a_truncated_stream_for_whole(pair):
    agent, sender = pair

    async def count(call):
        yield 1
        if call.input == "fail":
            raise ProtocolError("INTERNAL_ERROR", "it broke")

    async def read(given):
        return [it async for it in Agent.reader(sender, agent.id, "count", given).chunks()]

    with pytest.raises(BadAnswer, match="no stream was opened: OFFERING_NOT_FOUND"):
        await read("unoffered")
    agent.streams["count"] = count
    assert await read("whole") == [1]
    with pytest.raises(BadAnswer, match="the stream failed: INTERNAL_ERROR"):
        await read("fail")
    agent.writer = Skipping
    with pytest.raises(BadAnswer, match="declares 2 chunks; 1 came"):
        await read("truncated")
