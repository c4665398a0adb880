"""Defects in the envelope of an answer. Each spoils the answers on one subject only."""

from collections.abc import Callable

from meshwatch.lab.faults import Fault, fault
from meshwatch.protocol import envelope, subjects, tracing
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.signing import unsigned
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

Change = Callable[[Json], Json]
"""Gives the members to replace in an answer. One given as None is left out."""

_SLIPS: dict[Fault, tuple[str, Change]] = {}
_ERROR = {"code": "INVALID_ENVELOPE", "message": "no such feed", "retryable": False}


def _slip(name: str, description: str, rule: Rule, change: Change, late: bool = False) -> Fault:
    on_errors = "r05b" not in rule.checks
    subject, check = (subjects.FEED_GET, "r12") if on_errors else (subjects.PRESENCE_GET, "r05b")
    declared = fault(name, description, [check], rules=[rule], late=late)
    _SLIPS[declared] = subject, change
    return declared


def _setting(**members: object) -> Change:
    return lambda _: members


UNSIGNED = _slip(
    "answers-unsigned",
    "Presence does not sign its answers.",
    rules.MESH_SIGNS_ENVELOPES,
    _setting(),
)
ANY_KEY = _slip(
    "answers-under-new-keys",
    "Presence signs each answer with a new key.",
    rules.SERVICES_KEEP_THEIR_KEY,
    _setting(),
)
TWICE = _slip(
    "answers-twice",
    "Presence answers again half a second later.",
    rules.ONE_ANSWER_A_REQUEST,
    _setting(),
    late=True,
)
_slip(
    "answers-without-id",
    "Presence answers with no `id`.",
    rules.ENVELOPES_ARE_WHOLE,
    _setting(id=None),
)
_slip(
    "answers-with-one-id",
    "Presence gives all its answers one `id`.",
    rules.IDS_ARE_NEW,
    _setting(id="answer"),
)
_slip(
    "answers-in-old-version",
    "Presence puts 0.1.0 in `v`.",
    rules.ENVELOPES_NAME_THE_WIRE,
    _setting(v="0.1.0"),
)
_slip(
    "answers-in-local-time",
    "Presence dates its answers with no zone.",
    rules.ENVELOPES_ARE_DATED,
    lambda answer: {"ts": answer["ts"].removesuffix("Z")},
)
_slip(
    "answers-in-the-past",
    "Presence dates its answers years ago.",
    rules.ENVELOPES_ARE_CURRENT,
    _setting(ts="2020-01-01T00:00:00.000Z"),
)
_slip(
    "answers-as-events",
    "Presence answers with the type `emit`.",
    rules.ENVELOPES_HAVE_THEIR_TYPE,
    _setting(type="emit"),
)
_slip(
    "answers-unthreaded",
    "Presence leaves out `in_reply_to`.",
    rules.ANSWERS_NAME_THE_REQUEST,
    _setting(in_reply_to=None),
)
_slip(
    "answers-itself",
    "Presence addresses its answers to itself.",
    rules.ANSWERS_NAME_THE_ASKER,
    lambda answer: {"to": answer["from"]},
)
_slip(
    "answers-with-bad-span",
    "Presence puts a UUID in `span_id`.",
    rules.TRACES_ARE_WELL_FORMED,
    lambda answer: {"trace": answer["trace"] | {"span_id": envelope.new_id()}},
)
_slip(
    "answers-in-new-trace",
    "Presence starts a new trace for each answer.",
    rules.ANSWERS_KEEP_THE_TRACE,
    lambda _: {"trace": tracing.new_trace()},
)
_slip(
    "errors-lack-message",
    "A feed's refusal has no `message`.",
    rules.ERRORS_ARE_WELL_FORMED,
    _setting(error=_ERROR | {"message": None}),
)
_slip(
    "errors-invite-retries",
    "A feed's refusal of a bad request says to retry.",
    rules.ERRORS_SAY_WHETHER_TO_RETRY,
    _setting(error=_ERROR | {"retryable": True}),
)
_slip(
    "errors-claim-success",
    "A feed's refusal has the status `completed`.",
    rules.ANSWERS_SAY_ONE_THING,
    _setting(payload={"status": "completed"}),
)
_slip(
    "errors-are-swallowed",
    "A feed lookup that names no feed gets an empty success.",
    rules.SERVICES_ANSWER_WITH_AN_ERROR,
    _setting(error=None, payload={}),
)


def spoiled(answer: Json, subject: str, key: KeyPair, broken: Callable[[Fault], bool]) -> Json:
    for slip, (where, change) in _SLIPS.items():
        if where == subject and broken(slip) and (where != subjects.FEED_GET or "error" in answer):
            key = KeyPair.generate() if slip is ANY_KEY else key
            members = answer | change(answer) | {"from": key.public}
            answer = envelope.sign({n: it for n, it in members.items() if it is not None}, key)
            answer = unsigned(answer) if slip is UNSIGNED else answer
    return answer
