"""The console on wire 0.4."""

import asyncio
import json

import pytest

from meshwatch.agent.client import Client
from meshwatch.console.a2a_call import call_for
from meshwatch.console.compose import Outgoing
from meshwatch.console.draft import BadDraft, Draft
from meshwatch.console.lines import Ending
from meshwatch.console.script import Script
from meshwatch.lab.stage import Lab
from meshwatch.model.mesh import A2A_TASKS, PLAIN_TASKS, Survey
from meshwatch.model.target import Target
from meshwatch.protocol import frames, subjects
from meshwatch.protocol.a2a import objects
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from tests.console.support import console_on, draft, kinds, messages, words
from tests.support import target_of

CALLER, AGENT = KeyPair.generate(), KeyPair.generate()
TASK = {"id": "t1", "contextId": "c1"}
OPENED = {"task": TASK | {"status": objects.status(objects.WORKING)}}


@pytest.mark.parametrize(
    ("preset", "method", "ending"),
    [
        ("request", "SendMessage", "Answered."),
        ("stream", "SendStreamingMessage", "Answered in 5 events."),
        ("cancel", "CancelTask", "Answered: canceled."),
        ("a2a", "ListTasks", "Answered."),
    ],
)
async def test_presets_become_operations_where_the_mesh_takes_no_other_wire(preset, method, ending):
    closed = Survey(parts={PLAIN_TASKS: False, A2A_TASKS: True})
    async with console_on(Target(), survey=closed) as console:
        outcome = await console.send(draft(preset, reference="t1"), Script())
    sent = messages(console, "sent")[0]
    assert (sent["v"], frames.member(sent, "method"), outcome.text) == ("0.4.0", method, ending)
    assert "malformed" not in words(console)


async def test_services_stay_on_their_wire_and_a_bad_operation_is_refused():
    closed = Survey(parts={PLAIN_TASKS: False, A2A_TASKS: True})
    async with console_on(Target(), survey=closed) as console:
        assert console.check(draft("discover"), Script())[0].envelope["v"] == "0.3.0"
        assert console.check(draft("request", wire="0.3"), Script())[0].envelope["v"] == "0.3.0"
        with pytest.raises(BadDraft, match=r"params\.id"):
            console.check(draft("a2a", body='{"method": "GetTask"}'), Script())
        outcome = await console.send(draft("a2a"), Script.read("error", "tasknotfounderror"))
    assert (kinds(console)[-1], "TaskNotFoundError" in outcome.text) == ("error", True)


def test_a_captured_call_goes_out_as_a_new_message():
    call = frames.call(CALLER, AGENT.public, "SendMessage", {"message": objects.message("hi")})
    again = json.loads(Draft.captured(subjects.inbox(AGENT.public), call).body)
    ids = {frames.member(it, "params", "message", "messageId") for it in (call, again)}
    assert (again["v"], len(ids)) == ("0.4.0", 2)


def ending_of(method, answers):
    request = frames.call(CALLER, AGENT.public, method, {"message": objects.message("hi")})
    call = call_for(Outgoing(subjects.inbox(AGENT.public), request), AGENT.public, V0_3, 1)
    for answer in answers(request):
        if call.owns(subjects.task_update("t1"), answer):
            call.on_message(answer)
    return call.outcome(5).ending


@pytest.mark.parametrize(
    ("state", "seq", "signer", "ending"),
    [
        (objects.COMPLETED, 1, AGENT, Ending.ANSWERED),
        (objects.FAILED, 1, AGENT, Ending.ERROR),
        (objects.INPUT_REQUIRED, 1, AGENT, Ending.UNFINISHED),
        (objects.WORKING, 1, AGENT, Ending.UNFINISHED),
        (objects.COMPLETED, 1, CALLER, Ending.BAD_ANSWER),
        ("completed", 1, AGENT, Ending.BAD_ANSWER),
        (objects.COMPLETED, 2, AGENT, None),
    ],
)
def test_only_a_genuine_and_well_formed_ending_ends_a_call(state, seq, signer, ending):
    last = objects.status_update(TASK, state)

    def streamed(request):
        yield frames.stream_event(request, AGENT, OPENED, 0)
        yield frames.stream_event(request, signer, last, seq)

    def as_a_task(request):
        yield frames.answer(request, AGENT, OPENED)
        yield frames.change(signer, CALLER.public, last, seq)

    # A stream may have no gap; a task's changes may.
    assert ending_of("SendStreamingMessage", streamed) is (ending or Ending.BAD_ANSWER)
    assert ending_of("SendMessage", as_a_task) is (ending or Ending.ANSWERED)


async def test_a_live_stream_is_followed_on_a_mesh_that_has_closed_its_window():
    """The events are out before the console knows their task, so only a follow can bring them."""
    async with Lab("0.4") as lab, console_on(target_of(lab)) as console:
        link = await Link(NoTap(60), "agent").open(target_of(lab).urls[0], lab.service_credential)
        agent, inbox = Client(link, AGENT, V0_3), await link.subscribe(subjects.inbox(AGENT.public))
        await link.barrier()
        sending = asyncio.create_task(console.send(draft("stream", agent.id, wait=60), None))
        request = json.loads((await inbox.next("the call")).data)
        chunk = objects.artifact_update(TASK, "out", objects.parts_of("one"))
        events = [OPENED, chunk, objects.status_update(TASK, objects.COMPLETED)]
        first, *rest = (frames.stream_event(request, AGENT, it, n) for n, it in enumerate(events))
        for frame in rest:
            await agent.publish(subjects.task_stream("t1"), frame)
        await agent.publish(subjects.inbox(request["from"]), first)
        assert (await sending).text == "Answered in 3 events."
        assert console.last_task == (agent.id, "t1")
        await link.close()
