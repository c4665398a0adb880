"""Sequences for tasks on wire 0.4. To answer a list the stock server reads every task, so lists
are few."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from hypothesis import strategies as st

from meshwatch.explore.generators.verbs import Verb, now_and_then
from meshwatch.explore.models.a2a_tasks import FINISHED, SHELF
from meshwatch.explore.shapes import (
    FLAG,
    LARGEST,
    AnyObject,
    Either,
    Many,
    OneOf,
    Record,
    Text,
    Whole,
)
from meshwatch.explore.steps import Call, Sequence, Step, sequence
from meshwatch.protocol.a2a.objects import AUTH_REQUIRED, INPUT_REQUIRED, LIVE, SUBMITTED, WORKING
from meshwatch.protocol.jsontext import Json, without

# Ids that differ only in case, or only past a UUID's length.
_IDS = ("mw_<new:1>", "MW_<new:1>", "mw_<new:1>-2", "<new:2>", "<new:3>")
ONE, OTHER, LONGER, FOURTH = _IDS[:4]
# Not canceled, for which the stock server reads every record that it has.
COMPLETED, FAILED, REJECTED = _ENDS = FINISHED[:3]
# In one spelling, since the stock server sorts them as text.
_TIMES = [f"2026-01-02T03:04:{it}Z" for it in ("05.001", "05.003", "09.000", "10.000", "59.999")]
# Between those, since the text is not clear about a task at the very time.
_AFTER = ("2026-01-02T03:04:05.002Z", "2026-01-02T08:34:09.5+05:30", "2025-06-15T15:06:52.5Z")
_CONTEXTS = ("<name:context>", "<name:context>-É", "<name:context>-é")
_HUGE = Text(most=70_000)
_PART = Either(
    Record({"text": _HUGE}, {"mediaType": OneOf("text/plain; charset=UTF-8")}),
    Record({"data": AnyObject()}, {"metadata": OneOf({}, {"zero": 0, "none": None})}),
    Record({"raw": OneOf("AA==", "+/+/AAEC", "//79/A==")}, {"filename": Text(1, 40)}),
    OneOf({"url": "https://A.invalid:443/a/../%7Eb%20c/?z=1&a=%2F+#Part"}),
)
_PARTS = Many(_PART, 110, 1)
_MESSAGE = Record(
    {"messageId": Text(1, 40), "role": OneOf("ROLE_AGENT", "ROLE_USER"), "parts": _PARTS},
    {"metadata": AnyObject()},
)
_ARTIFACT = Record(
    {
        "artifactId": OneOf("a", "A", "a.b", "10", "9", *(f"mw{it}" for it in range(110))),
        "parts": _PARTS,
    },
    {"name": Text(), "description": Text(), "metadata": AnyObject()},
)
_STATUS = Record(
    {"state": OneOf(*LIVE, *_ENDS), "timestamp": OneOf(*_TIMES)}, {"message": _MESSAGE}
)
_CHANGE = {"task": OneOf(*_IDS), "seq": Whole(most=LARGEST - 1)}
_CALLERS, _WRITERS = ("requester", "neighbour"), ("responder", "outsider")
_VIA: Json = {"via": OneOf(*_WRITERS)}

PUT = Verb(
    "put",
    _WRITERS,
    Record(
        _CHANGE | {"status": _STATUS, "contextId": OneOf(*_CONTEXTS)},
        {
            "to": OneOf(*_CALLERS),
            "history": Many(_MESSAGE, 110),
            "artifacts": Many(_ARTIFACT, 110, unique="artifactId"),
            "metadata": AnyObject(),
        },
    ),
)
STATUS = Verb("status", _WRITERS, Record(_CHANGE | {"status": _STATUS}, {"metadata": AnyObject()}))
ARTIFACT = Verb(
    "artifact",
    _WRITERS,
    Record(_CHANGE | {"artifact": _ARTIFACT}, {"append": FLAG, "lastChunk": FLAG}),
)
GET = Verb("get", _CALLERS, Record({"task": OneOf(*_IDS)}, _VIA))
_PARAMS = {
    "pageSize": Whole(1, 100),
    "contextId": OneOf(*_CONTEXTS, "mw", "mw-rare"),
    "status": OneOf(*LIVE, *_ENDS, "TASK_STATE_UNSPECIFIED"),
    "statusTimestampAfter": OneOf(*_AFTER),
    "historyLength": Whole(most=2**31 - 1),
    "includeArtifacts": FLAG,
}
LIST = Verb("list", (*_CALLERS, SHELF), Record({}, _PARAMS | _VIA))
SHELVE = Verb("shelve", ("responder",), Record({}))


def is_lawful(call: Call) -> bool:
    if not any(it.holds(call) for it in (PUT, STATUS, ARTIFACT, GET, LIST, SHELVE)):
        return False
    # What a chunk's other members do to its artifact is not laid down.
    bare = not call.args.get("append") or len(call.args["artifact"]) == 2
    return bare and (call.by != SHELF or call.args.get("pageSize", 50) >= 25)


class _Changes:
    """One task's changes, numbered in turn unless one gives its own `seq`."""

    def __init__(self, task: str, context: int = 0) -> None:
        self._task, self._context, self._numbers = task, _CONTEXTS[context], count()
        self.get = GET(task=task)

    def _numbered(self, members: Json) -> Json:
        return {"task": self._task, "seq": next(self._numbers)} | members

    def put(self, state: str = WORKING, at: int = 0, by: str = "", **members: Any) -> Call:
        status = {"state": state, "timestamp": _TIMES[at]}
        return PUT(by, **self._numbered({"status": status, "contextId": self._context} | members))

    def status(self, state: str = WORKING, at: int = 0, by: str = "", **members: Any) -> Call:
        status = {"state": state, "timestamp": _TIMES[at]}
        status |= {"message": members.pop("message")} if "message" in members else {}
        return STATUS(by, **self._numbered({"status": status} | members))

    def artifact(self, id: str, *parts: Json, by: str = "", **members: Any) -> Call:
        made = {"artifactId": id, "parts": list(parts)} | members.pop("labels", {})
        return ARTIFACT(by, **self._numbered({"artifact": made} | members))

    def read_after(self, *writes: Call | Step) -> Iterator[Call | Step]:
        return (step for it in writes for step in (it, self.get))


@cache
def fixed() -> list[Sequence]:
    return [*_histories(), *_overlaps(), *_lists(), *_boundaries()]


def _boundaries() -> Iterator[Sequence]:
    task, objects, text = _Changes(ONE, 1), AnyObject().edges(), Text().edges()
    parts = [*({"text": it} for it in Text(most=1100).edges()), *({"data": it} for it in objects)]
    parts += [it for it in _PART.edges() if "raw" in it or "url" in it]
    said = _MESSAGE.plain(0) | {"parts": parts, "metadata": objects[1]}
    labels = {"name": text[1] + text[2], "description": text[3], "metadata": objects[3]}
    yield sequence(
        *task.read_after(
            task.put(metadata=objects[2] | objects[3]),
            task.status(INPUT_REQUIRED, message=said, metadata=objects[1] | objects[4]),
            task.artifact("a", *parts, labels=labels, seq=2**31),
            task.status(seq=2**32 + 1),
            task.artifact("A", {"text": _HUGE.edges()[3]}, seq=LARGEST - 1),
        )
    )
    task, plain = _Changes(ONE), [_PART.plain(it) for it in range(110)]
    many = [{"artifactId": f"mw{it}", "parts": plain[:1]} for it in range(109, 0, -1)]
    yield sequence(
        task.put(history=[_MESSAGE.plain(it) for it in range(110)], artifacts=many),
        *(task.artifact("a", *plain), task.artifact("a", plain[0], append=True)),
        *task.read_after(task.status(COMPLETED, message=_MESSAGE.plain(110))),
        LIST(historyLength=105, includeArtifacts=True),
    )


def _histories() -> Iterator[Sequence]:
    task, other = _Changes(ONE), _Changes(LONGER)
    x, y, z = map(_PART.plain, range(3))
    said = [_MESSAGE.plain(it) for it in range(3)]
    yield sequence(
        task.get,
        *task.read_after(
            task.put(SUBMITTED, 2, metadata={"kept": 1, "inner": {"a": 1}}, history=said[:1]),
            task.artifact("a", x, labels={"name": "first", "metadata": {"n": 1}}),
            task.artifact("9", y),
            task.artifact("a", x, append=True),
            task.status(message=said[1], metadata={"inner": {"b": 2}, "no": False}),
            task.artifact("a", z, append=True, lastChunk=True),
            task.artifact("a", y, append=False),
            task.status(at=1, metadata={"kept": 0, "no": None}),
            task.artifact("10", z),
            task.artifact("a", z, append=True),
            task.status(AUTH_REQUIRED, 1, message=said[2]),
        ),
        # Dropped, and neither their content nor their numbers may count later.
        *(task.status(FAILED, seq=9), task.artifact("A", x, seq=10), task.put(seq=0)),
        *(task.status(FAILED, by="outsider", seq=500), task.put(by="outsider", seq=501)),
        *task.read_after(task.status(seq=100), task.put(INPUT_REQUIRED, to="neighbour", seq=101)),
        *task.read_after(task.status(COMPLETED, seq=102)),
        *(task.put(seq=103), task.artifact("A", x, seq=104), task.status(COMPLETED, 3, seq=105)),
        # Changes are taken in order, so once this one shows, those before it have been handled.
        *other.read_after(other.put(REJECTED, seq=7)),
        (task.get, GET("neighbour", task=ONE), GET(task=ONE, via="outsider"), GET(task=OTHER)),
    )


def _overlaps() -> Iterator[Sequence]:
    task = _Changes(ONE)
    x, y, z = map(_PART.plain, range(3))
    yield sequence(
        *task.read_after(
            (task.put(), task.artifact("a", x)),
            (task.artifact("A", x), task.status(message=_MESSAGE.plain(0)), task.get),
        ),
        # One behind the other with no pause, as a stream's chunks come. All must be taken.
        *(task.artifact("9", x), *(task.artifact("9", it, append=True) for it in (y, z, y, x))),
        *(task.status(metadata={"a": 1}), task.artifact("10", z), task.status(metadata={"b": 2})),
        *task.read_after(task.status(INPUT_REQUIRED)),
        *task.read_after((task.status(seq=21), task.artifact("a.b", y, seq=20), task.get)),
        *task.read_after((task.status(FAILED, seq=22), task.status(COMPLETED, seq=23))),
    )
    # For an answer that is wrong only now and then.
    task = _Changes(ONE)
    yield sequence(task.put(), *task.read_after(task.artifact("a", x)), *[(task.get,) * 5] * 4)


def _lists() -> Iterator[Sequence]:
    one, two, three = _Changes(ONE, 1), _Changes(OTHER, 2), _Changes(LONGER, 1)
    fourth, said = _Changes(FOURTH, 1), [_MESSAGE.plain(it) for it in range(3)]
    made = [_ARTIFACT.plain(0)]
    yield sequence(
        LIST(),
        *(one.put(at=1, history=said, artifacts=made), two.put(), three.put(SUBMITTED, 2)),
        *(fourth.put(at=4, to="neighbour"), GET("neighbour", task=FOURTH)),
        (LIST(pageSize=3), LIST("neighbour"), LIST(via="outsider"), LIST(status=WORKING)),
        one.get,  # A list that trims must leave the record whole.
        *two.read_after(two.status(COMPLETED, 3, message=said[0])),
        (LIST(pageSize=1, historyLength=2), LIST(status=WORKING, includeArtifacts=True)),
        (LIST(contextId=_CONTEXTS[1], pageSize=1), LIST(statusTimestampAfter=_AFTER[1])),
        *one.read_after(one.artifact("9", _PART.plain(1))),
        LIST(
            statusTimestampAfter=_AFTER[0],
            contextId=_CONTEXTS[1],
            includeArtifacts=True,
            historyLength=4,
        ),
    )
    yield sequence(
        SHELVE(),
        LIST(SHELF, pageSize=100),
        (LIST(SHELF), LIST(SHELF, status=REJECTED, pageSize=35), LIST(SHELF, contextId="mw-rare")),
    )


@st.composite
def _sequences(draw: st.DrawFn) -> Sequence:
    ids = _IDS[: draw(st.integers(1, 2))]
    seqs, contexts = dict.fromkeys(ids, 0), {it: draw(st.sampled_from(_CONTEXTS)) for it in ids}

    def change(verb: Verb, task: str, by: str = "responder") -> Call:
        while len(str(args := verb.drawn(draw).args)) > 6000:
            pass  # A record is read again and again.
        seqs[task] = max(seqs[task] + draw(st.sampled_from([1, 1, 1, 1, 0, -1, 9])), 0)
        args |= {"task": task, "seq": seqs[task]}
        if "status" in args and not now_and_then(draw, 3):
            args["status"] = args["status"] | {"state": draw(st.sampled_from(LIVE))}
        if verb is ARTIFACT:
            made = args["artifact"] | {"artifactId": draw(st.sampled_from("aA9"))}
            bare = without(made, "name", "description", "metadata")
            args["artifact"] = bare if args.get("append") else made
        return verb(
            by, **without(args, "to") | ({"contextId": contexts[task]} if verb is PUT else {})
        )

    steps: list[Call | Step] = [change(PUT, it) for it in ids]
    for _ in range(draw(st.integers(2, 7))):
        get = GET(task=(task := draw(st.sampled_from(ids))))
        verbs = st.sampled_from([STATUS, ARTIFACT] * 4 + [PUT])
        write = change(draw(verbs), task, "outsider" if now_and_then(draw, 10) else "responder")
        steps += [(write, change(draw(verbs), task))] if now_and_then(draw, 6) else [write]
        steps += [] if now_and_then(draw, 3) else [get]
    listing = LIST(**without(draw(LIST.args.strategy), "via"))
    return sequence(*steps, tuple(GET(task=it) for it in ids), listing)


SEQUENCES = _sequences()
