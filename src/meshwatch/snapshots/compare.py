"""Comparing an exchange with the recorded histories, and finding where it first differs."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from meshwatch.model.result import Drift
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.snapshots.order import lane_of
from meshwatch.snapshots.placeholders import NUMBERED, unnumbered

_NOTHING = "no such message"
_MAX_SHOWN = 200


@dataclass(frozen=True)
class Line:
    """A message, split into its shape and the numbered placeholders that fill it."""

    entry: Json
    shape: str
    names: list[str]

    @classmethod
    def of(cls, entry: Json) -> "Line":
        text = json.dumps(_ordered(entry))
        return cls(entry, unnumbered(text), _names_in(text))

    @property
    def channel(self) -> tuple[str, ...]:
        return self.entry["link"], self.entry["kind"], self.entry["direction"]


class _Mismatch(NamedTuple):
    matched: int
    where: str
    expected: str
    seen: str


def lines_of(entries: Iterable[Json]) -> list[Line]:
    return [Line.of(entry) for entry in entries]


def drift_from(histories: Sequence[Sequence[Line]], seen: Sequence[Line]) -> Drift | None:
    """None if `seen` equals one of `histories`. Otherwise its earliest mismatch against the
    nearest: the one with the fewest messages that differ."""
    if not histories:
        said = "none, so nothing was compared"
        return Drift("its first message", "a recording of this check", said, 0) if seen else None
    ranked = []
    for number, history in enumerate(histories, 1):
        if (mismatch := _Walk(history, seen).first_mismatch()) is None:
            return None
        lacking, extra = _unshared(history, seen)
        ranked.append((lacking.total() + extra.total(), -mismatch.matched, number, mismatch))
    *_, number, nearest = min(ranked)
    return Drift(nearest.where, nearest.expected, nearest.seen, number)


class _Pairing:
    """Which recorded placeholder each of this run's stands for: one to one."""

    def __init__(self) -> None:
        self._recorded: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def fits(self, recorded: Sequence[str], seen: Sequence[str]) -> bool:
        pairs = set(zip(recorded, seen, strict=True))
        return len(pairs) == len(set(recorded)) == len(set(seen)) and all(
            self._recorded.get(ours, theirs) == theirs and self._seen.get(theirs, ours) == ours
            for theirs, ours in pairs
        )

    def bind(self, recorded: Sequence[str], seen: Sequence[str]) -> None:
        self._recorded.update(zip(seen, recorded, strict=True))
        self._seen.update(zip(recorded, seen, strict=True))

    def as_recorded(self, text: str) -> str:
        return NUMBERED.sub(lambda it: self._recorded.get(it[0], f"<new {it[1]}>"), text)


class _Walk:
    """Takes the run's messages as they came. Each must be the next of some recorded lane."""

    def __init__(self, history: Sequence[Line], seen: Sequence[Line]) -> None:
        lanes: dict[object, deque[Line]] = {}
        for line in history:
            lanes.setdefault(lane_of(line.entry), deque()).append(line)
        self._lanes = list(lanes.values())
        self._history = history
        self._seen = seen
        self._pairing = _Pairing()
        self._roles = _roles(history), _roles(seen)

    def first_mismatch(self) -> _Mismatch | None:
        for matched, line in enumerate(self._seen):
            fitting = [it for it in self._lanes if it and self._same(it[0], line)]
            if not fitting:
                return _Mismatch(matched, *self._explain(line, self._seen[matched:]))
            lane = (
                min(fitting, key=lambda it: self._distance(it[0], line))
                if fitting[1:]
                else fitting[0]
            )
            self._pairing.bind(lane.popleft().names, line.names)
        left = next((lane[0] for lane in self._lanes if lane), None)
        return _Mismatch(len(self._seen), *self._missing(left)) if left else None

    def _same(self, recorded: Line, seen: Line) -> bool:
        return recorded.shape == seen.shape and self._pairing.fits(recorded.names, seen.names)

    def _distance(self, recorded: Line, seen: Line) -> int:
        """Breaks a tie between lanes that begin alike, by where else their placeholders appear."""
        theirs, ours = self._roles
        pairs = set(zip(recorded.names, seen.names, strict=True))
        return sum(((theirs[a] - ours[b]) + (ours[b] - theirs[a])).total() for a, b in pairs)

    def _explain(self, line: Line, rest: Sequence[Line]) -> tuple[str, str, str]:
        lacking, extra = _unshared([it for lane in self._lanes for it in lane], rest)
        where, said = _place(line, self._seen), self._pairing.as_recorded(_excerpt(line))
        for lane in self._lanes:
            if any(self._same(it, line) for it in lane):
                if lacking[lane[0].shape]:
                    return self._missing(lane[0])
                return f"{where}, out of order", _excerpt(lane[0]), said
        heads = [lane[0] for lane in self._lanes if lane and lane[0].channel == line.channel]
        if extra[line.shape]:
            heads = [it for it in heads if lacking[it.shape]]
        if not heads:
            return f"{where}, added", _NOTHING, said
        nearest = max(heads, key=lambda it: self._similarity(it, line))
        path, expected, seen = self._difference(nearest.entry, line.entry, "") or ("", "", said)
        return f"{where}, {brief(path.removeprefix('.') or 'the message')}", expected, seen

    def _missing(self, line: Line) -> tuple[str, str, str]:
        return f"{_place(line, self._history)}, missing", _excerpt(line), _NOTHING

    def _similarity(self, recorded: Line, seen: Line) -> tuple[int, int]:
        related = set(recorded.names) & {self._pairing.as_recorded(it) for it in seen.names}
        return len(related), -len(set(recorded.shape.split()) ^ set(seen.shape.split()))

    def _difference(self, recorded: Any, seen: Any, path: str) -> tuple[str, str, str] | None:
        if isinstance(recorded, dict) and isinstance(seen, dict):
            theirs, ours = (
                {
                    name: it
                    for name, it in one.items()
                    if unnumbered(name) not in map(unnumbered, other)
                }
                for one, other in ((recorded, seen), (seen, recorded))
            )
            if theirs or ours or len(recorded) != len(seen):
                said = [_shown(it) if it else "no such member" for it in (theirs, ours)]
                return path, said[0], self._pairing.as_recorded(said[1])
            parts = [
                part
                for one, other in zip(_by_name(recorded), _by_name(seen), strict=True)
                for part in ((one, other, path), (recorded[one], seen[other], f"{path}.{one}"))
            ]
        elif isinstance(recorded, list) and isinstance(seen, list):
            if len(recorded) != len(seen):
                return path, f"a list of {len(recorded)}", f"a list of {len(seen)}"
            parts = [(it, seen[index], f"{path}[{index}]") for index, it in enumerate(recorded)]
        else:
            texts = json.dumps(recorded), json.dumps(seen)
            names = _names_in(texts[0]), _names_in(texts[1])
            if unnumbered(texts[0]) != unnumbered(texts[1]) or not self._pairing.fits(*names):
                return path, _shown(recorded), self._pairing.as_recorded(_shown(seen))
            self._pairing.bind(*names)
            return None
        return next(filter(None, (self._difference(*part) for part in parts)), None)


def _roles(lines: Iterable[Line]) -> dict[str, Counter[tuple[str, int]]]:
    """For each placeholder, the shapes that it fills, and where."""
    roles: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for line in lines:
        for place, name in enumerate(line.names):
            roles[name][line.shape, place] += 1
    return roles


def _unshared(history: Iterable[Line], seen: Iterable[Line]) -> tuple[Counter[str], Counter[str]]:
    """The shapes that only the history has, and those that only the run has."""
    theirs, ours = (Counter(line.shape for line in lines) for lines in (history, seen))
    return theirs - ours, ours - theirs


def _place(line: Line, among: Sequence[Line]) -> str:
    """Who sent or heard it, and on which subject. A reply subject goes by its request's."""
    link, subject = line.entry["link"], line.entry["subject"]
    asked = next((it.entry["subject"] for it in among if it.entry.get("reply") == subject), subject)
    arrow = "←" if line.entry["direction"] == "in" else "→"
    return brief(f"{link} {arrow} {unnumbered(asked)}", _MAX_SHOWN)


def _excerpt(line: Line) -> str:
    entry = line.entry
    parts = dig(entry, "body", "error"), dig(entry, "body", "payload"), entry.get("body")
    return _shown(next((it for it in parts if it is not None), entry.get("text", "")))


def _shown(value: object) -> str:
    return brief(json.dumps(value, ensure_ascii=False), _MAX_SHOWN)


def _names_in(text: str) -> list[str]:
    return [found[0] for found in NUMBERED.finditer(text)]


def _by_name(members: Json) -> list[str]:
    return sorted(members, key=unnumbered)


def _ordered(value: Any) -> Any:
    """JSON promises no order of members, and an editor may have changed it."""
    if isinstance(value, dict):
        return {name: _ordered(value[name]) for name in _by_name(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value
