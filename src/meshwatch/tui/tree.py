"""The tree of suites, checks and brokers: what is folded, filtered and under the cursor."""

from collections.abc import Iterator
from typing import NamedTuple

from meshwatch.engine.board import Row
from meshwatch.protocol.sections import within
from meshwatch.tui.faces import NodeFace, SuiteFace, check_face, suite_words
from meshwatch.tui.ink import line
from meshwatch.tui.lines import Entry, Rows
from meshwatch.tui.source import Source


class Place(NamedTuple):
    suite: str
    check: str | None = None
    node: int | None = None

    @property
    def parent(self) -> "Place":
        return Place(self.suite, self.check if self.node is not None else None)


class CheckTree(Rows):
    def __init__(self, source: Source) -> None:
        super().__init__("tree")
        self.words = ""
        self.reds_only = False
        self._source = source
        self._folded: set[Place] = set()
        self._suites: dict[str, list[Row]] = {}
        for row in source.board.rows.values():
            self._suites.setdefault(row.check.suite, []).append(row)

    @property
    def place(self) -> Place | None:
        return self.current if isinstance(self.current, Place) else None

    @property
    def row(self) -> Row | None:
        place = self.place
        return self._source.board.rows[place.check] if place and place.check is not None else None

    def rows_of(self, suite: str) -> list[Row]:
        """Those that the filters let through."""
        return [row for row in self._suites[suite] if self._wanted(row)]

    def repaint(self, now: float) -> None:
        nothing = "No check is red." if self.reds_only and not self.words else "No check matches."
        self.enter(list(self._entries(now)) or [Entry(None, line((f"  {nothing}", "muted")))])

    def to_first_check(self, now: float) -> None:
        """Show all that the filters let through, and go to the best match."""
        if self.words or self.reds_only:
            self._folded.clear()
        self.repaint(now)
        places = [key for key in self.keys if isinstance(key, Place) and key.check is not None]
        named = [place for place in places if place.check in _terms(self.words)]
        self.scroll_to(y=0, animate=False)
        self.go_to(next(iter(named or places), None))

    def fold(self, now: float, folded: bool | None = None) -> None:
        if (place := self.place) is None:
            return
        is_branch = place.check is None or (place.node is None and len(_nodes(self.row)) > 1)
        if folded is False and not is_branch:
            return
        if not is_branch or (folded and place in self._folded):
            place = place.parent
        if folded is None:
            folded = place not in self._folded
        (self._folded.add if folded else self._folded.discard)(place)
        self.go_to(place)
        self.repaint(now)

    def to_red(self, direction: int, now: float) -> bool:
        """Go round to the next red, unfolding its suite. False if there is none."""
        order = [
            place
            for suite in self._suites
            for place in (Place(suite), *(Place(suite, it.check.id) for it in self.rows_of(suite)))
        ][::direction]
        here = self.place and self.place._replace(node=None)
        start = order.index(here) + 1 if here in order else 0
        for place in order[start:] + order[:start]:
            if place.check is not None and _is_red(self._source.board.rows[place.check]):
                self._folded.discard(place.parent)
                self.repaint(now)
                self.go_to(place)
                return True
        return False

    def _entries(self, now: float) -> Iterator[Entry]:
        for suite, all_rows in self._suites.items():
            if not (rows := self.rows_of(suite)):
                continue
            folded = Place(suite) in self._folded
            words = suite_words(self._source, all_rows, now)
            yield Entry(Place(suite), SuiteFace(suite, folded, words))
            for row in () if folded else rows:
                place, nodes = Place(suite, row.check.id), _nodes(row)
                yield Entry(place, check_face(self._source, row, now))
                if row.result and len(nodes) > 1 and place not in self._folded:
                    stale = self._source.is_stale(row, now)
                    for index in nodes:
                        face = NodeFace(row.result.nodes[index], index == nodes[-1], stale)
                        yield Entry(place._replace(node=index), face)

    def _wanted(self, row: Row) -> bool:
        if self.reds_only and not _is_red(row):
            return False
        terms = _terms(self.words)
        ids = [term for term in terms if term in self._source.board.rows]
        if ids and not row.check.id.startswith(tuple(ids)):
            return False
        return all(_matches(row, term) for term in terms if term not in ids)


def _terms(words: str) -> list[str]:
    return words.lower().replace(",", " ").replace("§", " ").split()


def _matches(row: Row, term: str) -> bool:
    check = row.check
    if term[0].isdigit():
        cited = any(within(it.split(" ")[-1], term) for it in check.sections)
        return cited or (len(term) > 1 and check.id[1:].startswith(term))
    named = [it for it in check.sections if not it[:1].isdigit()]
    about = [check.id, check.title, check.suite, check.under_test, *named]
    return term in " ".join(about).lower() or bool(row.result and row.result.status == term)


def _is_red(row: Row) -> bool:
    return row.result is not None and (row.result.status.is_red or row.result.drift is not None)


def _nodes(row: Row | None) -> range:
    return range(len(row.result.nodes) if row and row.result else 0)
