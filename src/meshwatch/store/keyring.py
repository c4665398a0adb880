"""Keys that outlast a run, and leases on them that hold across processes."""

import base64
import hashlib
import itertools
import json
import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places
from meshwatch.store.enrolment_secret import EnrolmentSecret
from meshwatch.store.files import folder_lock, read_bytes, try_lock, write_atomically

_LONGEST_WINDOW = 3600
_key_of = lru_cache(4096)(KeyPair)


class Spending(NamedTuple):
    quota: str
    amount: int
    until: float


class Keyring:
    def __init__(self, target: Target) -> None:
        self._folder = places.mesh_dir(target)
        self._lease_folder = places.lease_dir(target)
        self._enrolment = target.enrolment

    def derive(self, name: str) -> KeyPair:
        """The same key for `name` every time, and another on each machine."""
        return _key_of(hashlib.blake2b(name.encode(), key=self._master, digest_size=32).digest())

    def lease_node(self, name: str, leases: ExitStack) -> KeyPair:
        """The first free of the node keys for `name`. Each new one would take a slot in the
        mesh's presence store, so they are derived, and the same every time."""
        keys = (self.derive(f"{name}-{slot}") for slot in itertools.count())
        return next(key for key in keys if self.lease(key.public, leases))

    def lease_from(
        self, pool: Sequence[KeyPair], count: int, leases: ExitStack, *, rest: float = 0
    ) -> list[KeyPair] | None:
        """`count` keys at once or none, each unused for `rest` seconds. The longest rested come
        first, and those never used come last, since the mesh remembers every key."""
        now, used = time.time(), {key.public: self._last_used(key) for key in pool}
        rested = [key for key in pool if not 0 <= now - used[key.public] < rest]
        rested.sort(key=lambda key: used[key.public] or math.inf)
        with ExitStack() as trial:
            free = (key for key in rested if self.lease(key.public, trial))
            keys = list(itertools.islice(free, count))
            if len(keys) < count:
                return None
            leases.push(trial.pop_all())
        for key in keys:
            leases.callback((self._leases / key.public).touch)
        return keys

    def spending(self, key: KeyPair) -> list[Spending]:
        """What still counts against a key. A clock that was set back stretches nothing."""
        now = time.time()
        try:
            spent = [Spending(*it) for it in json.loads((self._leases / key.public).read_bytes())]
            return [it for it in spent if now < it.until <= now + _LONGEST_WINDOW]
        except (OSError, ValueError, TypeError):
            return []

    def spend(self, key: KeyPair, spent: Sequence[Spending]) -> None:
        """For the holder of its lease. Written in place, since the file is the lock."""
        with suppress(OSError):
            (self._leases / key.public).write_text(json.dumps([*self.spending(key), *spent]))

    def lease(self, name: str, leases: ExitStack) -> bool:
        if lock := try_lock(self._leases / name):
            if self.is_reserved(name):
                lock.close()
                return False
            leases.enter_context(lock)
        return lock is not None

    def reserve(self, name: str, until: float) -> None:
        """For the holder of a lease: make it outlast this process."""
        write_atomically(self._leases / f"{name}.reserved", repr(until))

    def unreserve(self, name: str) -> None:
        with suppress(FileNotFoundError):
            (self._leases / f"{name}.reserved").unlink()
            (self._leases / name).touch()

    def is_reserved(self, name: str) -> bool:
        try:
            return time.time() < float((self._leases / f"{name}.reserved").read_bytes())
        except (FileNotFoundError, ValueError):
            return False

    def has_leased(self, name: str) -> bool:
        """Whether a check on this machine has ever used that key."""
        return (self._leases / name).exists()

    def seal(self, key: KeyPair) -> str:
        """A key in a form that the journal can hold."""
        return base64.b64encode(
            SecretBox(self._master).encrypt(key.reveal_seed().encode())
        ).decode()

    def unseal(self, sealed: str) -> KeyPair | None:
        try:
            return KeyPair.from_seed(
                SecretBox(self._master).decrypt(base64.b64decode(sealed)).decode()
            )
        except (CryptoError, ValueError):
            return None

    def _last_used(self, key: KeyPair) -> float:
        path = self._leases / key.public
        return path.stat().st_mtime if path.exists() else 0

    def _first_master(self) -> bytes:
        """From the enrolment if there is one: a pipeline's machine is new each time, and the mesh
        would keep the names of every new set of keys."""
        if self._enrolment:
            return EnrolmentSecret.parse(self._enrolment, "the target").master_key
        return os.urandom(SecretBox.KEY_SIZE)

    @cached_property
    def _leases(self) -> Path:
        self._lease_folder.mkdir(parents=True, exist_ok=True)
        return self._lease_folder

    @cached_property
    def _master(self) -> bytes:
        path = self._folder / "master.key"
        with folder_lock(self._folder):
            if not path.exists():
                write_atomically(path, self._first_master(), private=True)
        master = read_bytes(path)
        if len(master) != SecretBox.KEY_SIZE:
            raise InputError(f"{path} is damaged; move it away to start with new node keys")
        return master
