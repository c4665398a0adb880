"""Which arrivals end a call on wire 0.3."""

import pytest

from meshwatch.console.call import PendingCall
from meshwatch.console.compose import Outgoing
from meshwatch.console.lines import Ending
from meshwatch.protocol import envelope, payloads, subjects
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.keys import KeyPair

CALLER, AGENT = KeyPair.generate(), KeyPair.generate()
DONE, LAST = {"status": "completed"}, payloads.final_chunk(0)


@pytest.mark.parametrize(
    ("members", "ending"),
    [
        ({"payload": DONE}, Ending.ANSWERED),
        ({"payload": {"status": "canceled"}}, Ending.ANSWERED),
        ({"payload": {"status": "exhausted"}}, Ending.ERROR),
        ({"payload": {"status": "input_required"}}, Ending.UNFINISHED),
        ({"payload": DONE, "trace": "no object"}, Ending.BAD_ANSWER),
        ({"payload": DONE, "in_reply_to": None, "task_id": "ours"}, Ending.ANSWERED),
        ({"payload": DONE, "in_reply_to": None, "task_id": "earlier"}, Ending.BAD_ANSWER),
        ({"payload": LAST, "task_id": "ours"}, Ending.ANSWERED),
        ({"payload": LAST, "task_id": "earlier"}, Ending.BAD_ANSWER),
        ({"payload": LAST, "in_reply_to": None, "task_id": "ours"}, Ending.BAD_ANSWER),
    ],
)
def test_a_signed_message_is_a_success_only_if_it_is_a_sound_answer_to_this_call(members, ending):
    request = envelope.build("request", CALLER, to=AGENT.public, task_id="ours")
    call = PendingCall(Outgoing(subjects.inbox(AGENT.public), request), AGENT.public, V0_3, 1)
    answer = envelope.answer(request, AGENT, **members)
    assert call.owns(call.reply, answer)
    call.on_message(answer)
    assert call.outcome(5).ending is ending
