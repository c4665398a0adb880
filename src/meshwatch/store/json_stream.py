"""Reading a large JSON object piece by piece, so that a malformed one costs little memory."""

import json
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

_CHUNK = 1024 * 1024
# In one piece. An empty list or object takes thirty times its size once it is parsed.
_MOST_NESTED = 500_000
_SPACE = re.compile(r"[ \t\r\n]*")


class TooLarge(ValueError):
    pass


class JsonStream:
    """Raises ValueError or RecursionError at the first piece that is not JSON."""

    def __init__(self, file: IO[str], most: int, most_a_piece: int) -> None:
        self._file, self._left, self._most_a_piece = file, most, most_a_piece
        self._text, self._position = "", 0

    def members(self, lists: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Each member with its value. One that is named in `lists` comes once for each of its
        items, and first with None."""
        for _ in self._items("{", "}"):
            name = self._value()
            self._expect(":")
            if not isinstance(name, str):
                raise ValueError("a member has no name")
            if name in lists:
                yield name, None
                yield from ((name, self._value() or {}) for _ in self._items("[", "]"))
            else:
                yield name, self._value()
        if self._next():
            raise ValueError("text follows the object")

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._next() != closing:
            yield
            while self._next() == ",":
                self._position += 1
                yield
        self._expect(closing)

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
                continue
            # A number may go on in what has not been read yet.
            if end + 2 < len(self._text) or not self._read_more():
                self._position = end
                return value

    def _expect(self, sign: str) -> None:
        if self._next() != sign:
            raise ValueError(f"{sign} is missing")
        self._position += 1

    def _next(self) -> str:
        """The next character that is not a space, left unread. Empty at the end."""
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _read_more(self) -> bool:
        held = len(self._text) - self._position
        nested = sum(self._text.count(it, self._position) for it in "{[")
        if held >= self._most_a_piece or nested > _MOST_NESTED:
            raise ValueError("a part is too large")
        more = self._file.read(min(max(held, _CHUNK), self._most_a_piece - held))
        self._left -= len(more)
        if self._left < 0:
            raise TooLarge
        if more:
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)
