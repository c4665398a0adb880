"""What meshwatch holds on a mesh, written down before it is created.

An entry is a file that its owner keeps locked. One that can be locked has no living owner, so it
is a leftover.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from meshwatch.model.errors import InputError
from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.store.files import read_bytes, try_lock

FORMAT = 1


@dataclass
class Entry:
    kind: str
    sealed_key: str
    details: Json
    at: float
    path: Path
    lock: IO[bytes]

    def settle(self) -> None:
        """It is gone from the mesh."""
        self.path.unlink(missing_ok=True)
        self.lock.close()

    def abandon(self) -> None:
        """Leave it for a later clean-up."""
        self.lock.close()


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "journal"

    def add(self, kind: str, sealed_key: str, details: Json) -> Entry:
        """Raises OSError if it cannot be written, and then nothing must be created."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{time.time_ns()}.{os.urandom(4).hex()}.{kind}.json"
        # Locked and filled under another name, so that no one sees it ownerless or half written.
        draft = path.with_suffix(".draft")
        lock = try_lock(draft)
        assert lock is not None, "nobody else knows this name"
        entry = Entry(kind, sealed_key, details, time.time(), path, lock)
        record = {
            "format": FORMAT,
            "kind": kind,
            "key": sealed_key,
            "facts": details,
            "at": entry.at,
        }
        try:
            os.write(lock.fileno(), encode(record))
            draft.rename(path)
        except OSError:
            lock.close()
            draft.unlink(missing_ok=True)
            raise
        return entry

    def leftovers(self) -> Iterator[Entry]:
        """Entries without an owner, newest first. Each is now ours to settle or abandon."""
        for path in sorted(self._folder.glob("*.json"), reverse=True):
            lock = try_lock(path)
            if lock is None:
                continue
            # Empty if its owner settled it just now, and our lock made a new file.
            try:
                content = read_bytes(path) if path.exists() else b""
            except InputError:
                lock.close()
                continue
            match parse_object(content):
                case {
                    "format": 1,
                    "kind": str(kind),
                    "key": str(key),
                    "facts": dict(details),
                    "at": float(at),
                }:
                    yield Entry(kind, key, details, at, path, lock)
                case _:
                    if not content:
                        path.unlink(missing_ok=True)
                    lock.close()

    def count_leftovers(self, at_most: int | None = None) -> int:
        count = 0
        for entry in islice(self.leftovers(), at_most):
            entry.abandon()
            count += 1
        return count

    def held(self) -> dict[str, int]:
        """How many of each kind are on the mesh now, whoever owns them."""
        return dict(Counter(path.name.split(".")[-2] for path in self._folder.glob("*.*.json")))
