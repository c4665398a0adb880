"""The witnesses that are planted on a mesh, shared by every meshwatch on this machine.

Witnesses outlive the process that planted them, so they have a journal of their own, which the
sweep for leftovers never sees. They stand while a process keeps them or a gate is still to come.
"""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker
from meshwatch.protocol.jsontext import Json
from meshwatch.store import places
from meshwatch.store.files import read_json, try_lock, write_atomically
from meshwatch.store.journal import Entry, Journal

FORMAT = 1
# Well inside the day for which the server keeps an event, the shortest of its usual limits.
LIFE_SECONDS = 20 * 3600


@dataclass(frozen=True)
class Planted:
    details: Json
    """What it takes to read the witness back. Keys in it are sealed."""
    at: float
    until: float
    """From then on it may have vanished lawfully."""
    entries: tuple[str, ...] = ()
    """The names of its journal entries."""
    lost: bool = False


class WitnessStore:
    def __init__(self, target: Target) -> None:
        self._folder = places.mesh_dir(target) / "witnesses"
        self._gate = self._folder / "gate"
        self.journal = Journal(self._folder)

    def get(self, id: str) -> Planted | None:
        with suppress(InputError):
            match read_json(self._path(id)):
                case {
                    "format": 1,
                    "facts": dict(details),
                    "at": float(at),
                    "until": float(until),
                    "entries": list(entries),
                    "lost": bool(lost),
                }:
                    return Planted(details, at, until, tuple(entries), lost)
        return None

    def all(self) -> dict[str, Planted]:
        found = {path.stem: self.get(path.stem) for path in sorted(self._folder.glob("*.json"))}
        return {id: planted for id, planted in found.items() if planted}

    def put(self, id: str, planted: Planted) -> None:
        record = {
            "format": FORMAT,
            "facts": planted.details,
            "at": planted.at,
            "until": planted.until,
            "entries": planted.entries,
            "lost": planted.lost,
        }
        write_atomically(self._path(id), json.dumps(record))

    def adopt(self, id: str, planted: Planted, entries: list[Entry]) -> None:
        """Store a new witness, and take its entries out of the ordinary journal."""
        self.put(id, replace(planted, entries=tuple(entry.path.name for entry in entries)))
        (folder := self._folder / "journal").mkdir(exist_ok=True)
        for entry in entries:
            entry.path.rename(folder / entry.path.name)
            entry.abandon()

    def drop(self, id: str) -> None:
        """Its journal entries stay until it has been removed from the mesh."""
        self._path(id).unlink(missing_ok=True)

    def try_turn(self, id: str) -> IO[bytes] | None:
        """One process at a time plants or reads a witness."""
        return try_lock(self._lock(id))

    @contextmanager
    def kept(self) -> Iterator[None]:
        self.drop_abandoned()  # No process watched them, so a loss would prove nothing.
        with self._lock("keepers").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def drop_abandoned(self) -> None:
        if (standing := self.all()) and not (self.is_kept() or self.awaits_gate()):
            for id in standing:
                self.drop(id)

    def is_kept(self) -> bool:
        if not self._folder.is_dir():
            return False
        if lock := try_lock(self._lock("keepers")):
            lock.close()
        return lock is None

    def await_gate(self, marker: Marker) -> None:
        """Until the gate has run, nothing is planted, renewed or removed."""
        write_atomically(self._gate, repr(marker.at))

    def gate_passed(self) -> None:
        self._gate.unlink(missing_ok=True)

    def awaits_gate(self) -> bool:
        marked = self._gate_marker()
        return marked is not None and time.time() < marked + LIFE_SECONDS

    def start_afresh(self, marker: Marker) -> None:
        """At an operator's marker: what was lost may be planted again, and no gate comes for an
        earlier marker."""
        if marker.at == self._gate_marker():
            return
        self.gate_passed()
        for id, planted in self.all().items():
            if planted.lost:
                self.drop(id)

    def _gate_marker(self) -> float | None:
        with suppress(InputError):
            if isinstance(at := read_json(self._gate), float):
                return at
        return None

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def _lock(self, name: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / f"{name}.lock"
