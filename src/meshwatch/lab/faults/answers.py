"""Faults in how services answer. Each spoils the answers on one subject only."""

import asyncio
from collections.abc import Callable

from meshwatch.lab.faults import fault, fault_for
from meshwatch.lab.part import Service
from meshwatch.lab.switchboard import LATE_SECONDS
from meshwatch.protocol import envelope, subjects, tracing
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import unsigned
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

_ERROR = {"code": "INVALID_ENVELOPE", "message": "no such feed", "retryable": False}


def _bad_answers(name: str, description: str, rule: Rule, change: Callable[[Json], Json]) -> None:
    """Declare a fault in presence's answers, or for a rule about errors in the feeds' refusals.
    `change` gives the members to replace. One given as None is left out."""
    on_errors = "r05b" not in rule.checks
    subject, check = (subjects.FEED_GET, "r12") if on_errors else (subjects.PRESENCE_GET, "r05b")

    def edit(answer: Json, _: str) -> list[Json]:
        if on_errors and "error" not in answer:
            return [answer]
        return [{key: it for key, it in (answer | change(answer)).items() if it is not None}]

    fault_for(rule, name, description, check).sends(subject, edit)


def _setting(**members: object) -> Callable[[Json], Json]:
    return lambda _: members


_bad_answers(
    "answers-without-id",
    "Presence answers with no `id`.",
    rules.ENVELOPES_ARE_WHOLE,
    _setting(id=None),
)
_bad_answers(
    "answers-with-one-id",
    "Presence gives all its answers one `id`.",
    rules.IDS_ARE_NEW,
    _setting(id="answer"),
)
_bad_answers(
    "answers-in-old-version",
    "Presence puts 0.1.0 in `v`.",
    rules.ENVELOPES_NAME_THE_WIRE,
    _setting(v="0.1.0"),
)
_bad_answers(
    "answers-in-local-time",
    "Presence dates its answers with no zone.",
    rules.ENVELOPES_ARE_DATED,
    lambda answer: {"ts": answer["ts"].removesuffix("Z")},
)
_bad_answers(
    "answers-in-the-past",
    "Presence dates its answers years ago.",
    rules.ENVELOPES_ARE_CURRENT,
    _setting(ts="2020-01-01T00:00:00.000Z"),
)
_bad_answers(
    "answers-as-events",
    "Presence answers with the type `emit`.",
    rules.ENVELOPES_HAVE_THEIR_TYPE,
    _setting(type="emit"),
)
_bad_answers(
    "answers-unthreaded",
    "Presence leaves out `in_reply_to`.",
    rules.ANSWERS_NAME_THE_REQUEST,
    _setting(in_reply_to=None),
)
_bad_answers(
    "answers-itself",
    "Presence addresses its answers to itself.",
    rules.ANSWERS_NAME_THE_ASKER,
    lambda answer: {"to": answer["from"]},
)
_bad_answers(
    "answers-with-bad-span",
    "Presence puts a UUID in `span_id`.",
    rules.TRACES_ARE_WELL_FORMED,
    lambda answer: {"trace": answer["trace"] | {"span_id": envelope.new_id()}},
)
_bad_answers(
    "answers-in-new-trace",
    "Presence starts a new trace for each answer.",
    rules.ANSWERS_KEEP_THE_TRACE,
    lambda _: {"trace": tracing.new_trace()},
)
_bad_answers(
    "errors-lack-message",
    "A feed's refusal has no `message`.",
    rules.ERRORS_ARE_WELL_FORMED,
    _setting(error=_ERROR | {"message": None}),
)
_bad_answers(
    "errors-invite-retries",
    "A feed's refusal of a bad request says to retry.",
    rules.ERRORS_SAY_WHETHER_TO_RETRY,
    _setting(error=_ERROR | {"retryable": True}),
)
_bad_answers(
    "errors-claim-success",
    "A feed's refusal has the status `completed`.",
    rules.ANSWERS_SAY_ONE_THING,
    _setting(payload={"status": "completed"}),
)
_bad_answers(
    "errors-are-swallowed",
    "A feed lookup that names no feed gets an empty success.",
    rules.SERVICES_ANSWER_WITH_AN_ERROR,
    _setting(error=None, payload={}),
)


def _under_a_new_key(answer: Json, _: str) -> list[Json]:
    key = KeyPair.generate()
    return [envelope.sign(answer | {"from": key.public}, key)]


fault_for(
    rules.SERVICES_KEEP_THEIR_KEY,
    "answers-under-new-keys",
    "Presence signs each answer with a new key.",
    "r05b",
).sends(subjects.PRESENCE_GET, _under_a_new_key, sign=False)
fault_for(
    rules.MESH_SIGNS_ENVELOPES, "answers-unsigned", "Presence does not sign its answers.", "r05b"
).sends(subjects.PRESENCE_GET, lambda answer, _: [unsigned(answer)], sign=False)


@fault("answers-twice", breaks=["r05b"], rules=[rules.ONE_ANSWER_A_REQUEST], late=True)
class AnswersTwice(Service):
    """Presence answers again half a second later."""

    async def send(self, message: Json, subject: str, *, to: str) -> None:
        await super().send(message, subject, to=to)
        if subject == subjects.PRESENCE_GET:
            await asyncio.sleep(LATE_SECONDS)
            await super().send(message, subject, to=to)
