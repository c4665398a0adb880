"""The rules that hold for every envelope, whatever it is about."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from meshwatch.protocol import envelope, tracing
from meshwatch.protocol.dialect import Dialect
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule

_OPTIONAL = {"to": str, "task_id": str, "in_reply_to": str, "context_id": str, "meta": dict}
# The text had reached this minor version when the wire was at 0.3.
_FIRST_TEXT_MINOR = 8
# AGENT_UNAVAILABLE and INTERNAL_ERROR go either way on the real server, and codes may be added.
_NEVER_RETRYABLE = (
    "INVALID_ENVELOPE INVALID_VERSION IDENTITY_MISMATCH INVALID_MANIFEST INVALID_QUERY "
    "TASK_NOT_FOUND TASK_INVALID_TRANSITION TASK_NOT_CANCELABLE TASK_EXPIRED OFFERING_NOT_FOUND "
    "INPUT_INVALID UNAUTHORIZED CONTEXT_TOO_LARGE NOT_FOUND QUOTA_EXCEEDED PAYLOAD_TOO_LARGE "
    "ARTIFACT_GONE"
)
_RETRYABLE = dict.fromkeys(_NEVER_RETRYABLE.split(), False) | {"RATE_LIMITED": True}
_NAMING_TROUBLE = ("name_unchecked", "agent_unnamed")


class Finding(NamedTuple):
    rule: Rule
    holds: bool
    expected: object
    seen: object
    what: str = ""


def of_envelope(
    message: Json, kind: str, dialect: Dialect, *, verified: bool = False
) -> Iterator[Finding]:
    """`kind` is the type that it must have. `verified` says that its signature is known to hold."""
    verified = verified or envelope.verifies(message, dialect)
    seen = "verified" if verified else "a bad signature" if message.get("sig") else "no signature"
    yield Finding(rules.MESH_SIGNS_ENVELOPES, verified, "a signature by `from`", seen)

    lacking = [name for name in ("id", "from") if not _is_text(message.get(name))]
    lacking += [n for n, it in _OPTIONAL.items() if not isinstance(message.get(n), it | None)]
    seen = f"a missing or mistyped {', '.join(lacking)}" if lacking else "all in order"
    yield Finding(rules.ENVELOPES_ARE_WHOLE, not lacking, "each member of its type", seen)

    version, sent = message.get("v"), message.get("ts")
    yield Finding(
        rules.ENVELOPES_NAME_THE_WIRE, _is_wire(version, dialect), dialect.version, version, "`v`"
    )
    in_utc = parse_instant(sent) is not None and str(sent).upper().endswith(("Z", "+00:00"))
    yield Finding(rules.ENVELOPES_ARE_DATED, in_utc, "an instant in UTC", sent, "`ts`")
    yield Finding(
        rules.ENVELOPES_HAVE_THEIR_TYPE,
        message.get("type") == kind,
        kind,
        message.get("type"),
        "`type`",
    )
    trace = message.get("trace")
    yield Finding(
        rules.TRACES_ARE_WELL_FORMED, tracing.is_valid(trace), "W3C ids", trace, "`trace`"
    )


def of_answer(answer: Json, request: Json, *, readable: bool = True) -> Iterator[Finding]:
    """A request that is not `readable` need not be named, since its receiver could not open it."""
    named, asked = answer.get("in_reply_to"), request.get("id")
    holds = named == asked or (named is None and not readable)
    yield Finding(
        rules.ANSWERS_NAME_THE_REQUEST, holds, f"the request's id, {asked}", named, "`in_reply_to`"
    )
    to, asker = answer.get("to"), request.get("from")
    yield Finding(rules.ANSWERS_NAME_THE_ASKER, to in (None, asker), asker, to, "`to`")
    own = answer.get("id")
    yield Finding(rules.IDS_ARE_NEW, own is None or own != asked, "an id of its own", own, "`id`")

    error, status = answer.get("error"), dig(answer, "payload", "status")
    if error is None:
        said = answer.get("payload")
        yield Finding(rules.ANSWERS_SAY_ONE_THING, said is not None, "a payload or an error", said)
    else:
        yield Finding(
            rules.ANSWERS_SAY_ONE_THING,
            status in (None, "failed"),
            "failed",
            status,
            "`status` beside an error",
        )
        yield from _of_error(error)


def of_trace(answer: Json, request: Json) -> Iterator[Finding]:
    """For an answer by the one who was asked."""
    parent, child = request.get("trace"), answer.get("trace")
    if "in_reply_to" in answer and tracing.is_valid(parent) and tracing.is_valid(child):
        wanted = tracing.child_of(parent) | {"span_id": "a new one"}
        seen = {name: dig(child, name) for name in wanted}
        if seen["span_id"] != dig(parent, "span_id"):
            seen["span_id"] = wanted["span_id"]
        yield Finding(rules.ANSWERS_KEEP_THE_TRACE, seen == wanted, wanted, seen, "`trace`")


def _of_error(error: object) -> Iterator[Finding]:
    code, retryable, wait = (dig(error, it) for it in ("code", "retryable", "retry_after_ms"))
    whole = (
        _is_text(code)
        and _is_text(dig(error, "message"))
        and isinstance(retryable, bool)
        and isinstance(dig(error, "details"), dict | None)
        and (wait is None or (type(wait) in (int, float) and wait >= 0))
    )
    yield Finding(rules.ERRORS_ARE_WELL_FORMED, whole, "code, message and retryable", error)
    if whole and code in _RETRYABLE and dig(error, "details", "reason") not in _NAMING_TROUBLE:
        wanted, what = _RETRYABLE[code], f"`retryable` of {code}"
        yield Finding(
            rules.ERRORS_SAY_WHETHER_TO_RETRY, wanted == retryable, wanted, retryable, what
        )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _is_wire(version: object, dialect: Dialect) -> bool:
    """A later minor version may be a rollout's, unless it is that of the specification's text."""
    found = isinstance(version, str) and re.fullmatch(r"0\.(\d{1,4})\.\d+(-[\w.]+)?", version)
    if not found:
        return False
    if not dialect.known:
        return True
    return int(dialect.name.split(".")[1]) <= int(found[1]) < _FIRST_TEXT_MINOR
