"""Sequences for a room's members, record, links and notes.

One key may have to make all the creator's calls, so those are few. On the stock server a replay
that reaches the record's end waits for 3 s, so those are few too, and never sent together.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from hypothesis import strategies as st

from meshwatch.explore.generators.verbs import Verb, now_and_then
from meshwatch.explore.models.rooms import CREATOR
from meshwatch.explore.shapes import LARGEST, AnyObject, OneOf, Record, Shape, Text, Whole
from meshwatch.explore.steps import Call, Sequence, Step, key, sequence
from meshwatch.protocol.jsontext import Json, without

MEMBERS = tuple(f"member{it}" for it in range(1, 31))
ONE, TWO, THREE = MEMBERS[:3]
_ANYONE = (*MEMBERS, CREATOR)
_MEMBER: Json = {"member": OneOf(*map(key, MEMBERS))}
FILE: Json = {"file": OneOf(*(f"f{it}" for it in range(60)))}
_NAME = Text(1, 200, controls=False)
_TRIMMED = OneOf("mw", 'Acmé  "e\u0301" <i> 中\U0001f600', "007")
LABELS: dict[str, Shape] = {
    "name": _NAME,
    "version": OneOf("1", "1.10", "007", "2.0.0-RC.1"),
    "media_type": OneOf("text/plain", "application/vnd.Acme.v2+json", "text/plain; charset=UTF-8"),
    "origin": OneOf(*_TRIMMED.edges(), "x" * 511 + "."),
}
_PLACE = OneOf(
    "https://a.invalid/",
    "https://A.invalid:443/a/../%7Eb%20c/?z=1&a=%2F+#Part",
    "s3://bucket/é/",
    "https://a.invalid/" + "p/" * 600,
)
_SOURCE = Record({"id": _TRIMMED}, {"policy": _TRIMMED, "version": _TRIMMED})
_MOST_SAID = 205
_LONGEST_ID = "-_Az" * 11 + "_9"
"""What makes our room's id 64 characters long."""

OPEN = Verb(
    "open",
    (CREATOR,),
    Record({"privacy": OneOf("acl", "capability")}, {"suffix": OneOf(_LONGEST_ID)}),
)
ADMIT, EXPEL = (Verb(it, (CREATOR, *MEMBERS), Record(_MEMBER)) for it in ("admit", "expel"))
LEAVE, ENTER, COUNT, PEEK, STATUS = (
    Verb(it, _ANYONE, Record({})) for it in ("leave", "enter", "count", "peek", "status")
)
_SAYING = {"channel": OneOf("main", "Side-2"), "extra": AnyObject(), "copies": Whole(1, _MOST_SAID)}
SAY = Verb("say", _ANYONE, Record({"body": Text(most=70_000)}, _SAYING))
REPLAY = Verb("replay", _ANYONE, Record({}, {"from_seq": Whole(1, 300), "limit": Whole(1, 1000)}))
LINK = Verb("link", _ANYONE, Record(FILE | LABELS | {"location": _PLACE, "size": Whole()}))
_NOTING = {"reason": Text(most=500, controls=False), "source": _SOURCE}
NOTE = Verb("note", _ANYONE, Record(FILE | {"verdict": OneOf("pass", "flag", "hold")}, _NOTING))
NOTES = Verb("notes", _ANYONE, Record({}, FILE))
_VERBS = (OPEN, ADMIT, EXPEL, LEAVE, ENTER, COUNT, PEEK, STATUS, SAY, REPLAY, LINK, NOTE, NOTES)


def is_lawful(call: Call) -> bool:
    in_bulk = "copies" in call.args and len(str(call.args)) > 100
    return not in_bulk and any(it.holds(call) for it in _VERBS)


@cache
def fixed() -> list[Sequence]:
    return [_membership(), _record(), _files()]


def _membership() -> Sequence:
    def doors(member: str) -> Iterator[Call]:
        yield from (ENTER(member), STATUS(member), PEEK(member), NOTES(member))

    return sequence(
        *(OPEN(privacy="acl", suffix=_LONGEST_ID), *doors(ONE)),
        (_admit(ONE), _admit(TWO)),
        SAY(TWO, body="mw"),
        *(_link(0, TWO), *doors(ONE), _admit(ONE), _admit(THREE, ONE), _expel(TWO, ONE)),
        *(_expel(ONE), *doors(ONE), _link(1, ONE), _note(0, ONE), LEAVE(ONE), ENTER(ONE)),
        *(_admit(ONE), *doors(ONE), LEAVE(TWO), *doors(TWO), LEAVE(TWO)),
        (_admit(THREE), _expel(ONE)),
        *(ENTER(ONE), ENTER(THREE), ENTER(TWO)),
        *((_admit(TWO), LEAVE(THREE)), STATUS(THREE), STATUS(TWO)),
    )


def _record() -> Sequence:
    said = [SAY(body=it) for it in Text(most=1100).edges()[:6]]
    said += [SAY(body="mw", channel="Side-2", extra={"all": AnyObject().edges()})]
    said += [SAY(body=Text(most=70_000).edges()[3])]
    return sequence(
        *(
            OPEN(privacy="acl"),
            _admit(ONE),
            _admit(TWO),
            COUNT(TWO),
            *said[:3],
            COUNT(TWO),
            REPLAY(TWO, limit=3),
        ),
        *said[3:],
        (SAY(body="mw"), SAY(body="mw")),
        *(COUNT(TWO), REPLAY(TWO, from_seq=3, limit=8)),
        *(REPLAY(TWO, limit=3), SAY(body="mw", copies=_MOST_SAID), COUNT(TWO)),
        *(REPLAY(TWO, from_seq=9, limit=1000), REPLAY(TWO, from_seq=209, limit=6)),
        REPLAY(TWO),
        *(REPLAY(TWO, from_seq=it, limit=2) for it in (10, 20, 32, 50, 64, 99, 100, 128, 200)),
        *(REPLAY(TWO, from_seq=215, limit=1), REPLAY(TWO, from_seq=216)),
        *(_link(0), _note(0), OPEN(privacy="capability"), STATUS(), NOTES(), COUNT(TWO)),
    )


def _files() -> Sequence:
    odd = [LINK(TWO, **it | {"file": f"f{n}"}) for n, it in enumerate(LINK.args.edges()[:8])]
    reasons, source = _NOTING["reason"].edges(), _SOURCE.edges()
    notes = [
        _note(0, by, reason=reasons[n % len(reasons)], source=source[n % len(source)])
        for n, by in enumerate(MEMBERS)
    ]
    return sequence(
        *(OPEN(privacy="capability"), STATUS(), *odd, STATUS(), NOTES(file="f0")),
        (_link(8, ONE), _link(9, TWO)),
        tuple(notes[:2]),
        *(NOTES(file="f0"), *notes[2:]),
        *(_note(1), _note(0, TWO, verdict="hold"), (_note(1, TWO), _link(10))),
        *(NOTES(), NOTES(file="f1"), NOTES(file="f0"), NOTES(file="f2")),
        *(_link(it, MEMBERS[3 + it % 9], size=LARGEST - it) for it in range(11, 54)),
        *(STATUS(THREE), NOTES(THREE)),
    )


def _admit(member: str, by: str = "") -> Call:
    return ADMIT(by, member=key(member))


def _expel(member: str, by: str = "") -> Call:
    return EXPEL(by, member=key(member))


def _link(number: int, by: str = "", **members: Any) -> Call:
    """All have one name and version, which must not make them one file."""
    return LINK(by, **LINK.args.plain(0) | {"file": f"f{number}"} | members)


def _note(number: int, by: str = "", **members: Any) -> Call:
    return NOTE(by, **{"file": f"f{number}", "verdict": "pass"} | members)


@st.composite
def _sequences(draw: st.DrawFn) -> Sequence:
    steps: list[Call | Step] = [OPEN(privacy="acl"), _admit(ONE), _link(0)]
    files, said, changes = 1, 0, 0
    for _ in range(draw(st.integers(3, 8))):
        by = draw(st.sampled_from([ONE, ONE, ONE, TWO]))
        file = f"f{draw(st.integers(0, files - 1))}"
        verb = draw(st.sampled_from([SAY, SAY, LINK, LINK, NOTE, NOTE, ADMIT, EXPEL, LEAVE]))
        if verb is SAY:
            args = without(SAY.drawn(draw).args, "copies")
            steps += [SAY(by, **args | {"body": args["body"][:2000]}), COUNT(by)]
            said += by == ONE and not changes
        elif verb is LINK:
            steps += [LINK.drawn(draw, by, file=f"f{files}"), STATUS(by)]
            files += 1
        elif verb is NOTE:
            notes = tuple(NOTE.drawn(draw, it, file=file) for it in (by, TWO))
            steps += [notes if now_and_then(draw, 4) else notes[0], NOTES(by)]
        elif changes < 2:
            steps += [LEAVE(by) if verb is LEAVE else verb(member=key(by)), ENTER(by), STATUS(by)]
            changes += 1
    first = draw(st.integers(1, max(said, 1)))
    return sequence(*steps, *[REPLAY(from_seq=first, limit=said + 1 - first)] * bool(said))


SEQUENCES = _sequences()
