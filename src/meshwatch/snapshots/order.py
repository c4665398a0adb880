"""Where order is promised, and one way of writing a history down whatever the interleaving."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from meshwatch.protocol.jsontext import Json, dig
from meshwatch.snapshots.placeholders import NUMBERED, Names

_LAST_LINK = "clean-up"


class Lane(NamedTuple):
    """Messages keep their order only within a lane: NATS orders what one sender sends to one
    receiver, and nobody has to answer two requests in turn."""

    link: str
    kind: str
    inbound: bool
    sender: str
    answers: str


def lane_of(entry: Json) -> Lane:
    inbound = entry["direction"] == "in"
    if entry["kind"] != "nats":
        return Lane(entry["link"], entry["kind"], inbound and entry["kind"] != "http", "", "")
    at_reply_subject = inbound and entry["subject"].startswith("_INBOX.")
    answers = dig(entry, "body", "in_reply_to") or (entry["subject"] if at_reply_subject else "")
    return Lane(entry["link"], "nats", inbound, str(dig(entry, "body", "from")), str(answers))


def written_form(entries: Iterable[Json]) -> list[Json]:
    """Link by link, each request followed by its answers, and numbered from the top."""
    names, written = Names(), list[Json]()
    waiting: dict[Lane, list[Json]] = {}
    for each in entries:
        waiting.setdefault(lane_of(each), []).append(each)

    def rank(lane: Lane) -> tuple[object, ...]:
        text = json.dumps(waiting[lane])
        known = NUMBERED.sub(lambda it: names.given(it[0]) or f"<{it[1]}>", text)
        return lane.link == _LAST_LINK, lane.link, bool(lane.answers), lane.inbound, known

    def write(lanes: list[Lane]) -> None:
        while lanes := [lane for lane in lanes if lane in waiting]:
            for entry in waiting.pop(min(lanes, key=rank)):
                text = NUMBERED.sub(lambda it: names.of(it[1], it[0]), json.dumps(entry))
                written.append(json.loads(text))
                asks = [it for it in (entry.get("reply"), dig(entry, "body", "id")) if it]
                write([it for it in waiting if it.link == entry["link"] and it.answers in asks])

    write(list(waiting))
    return written
