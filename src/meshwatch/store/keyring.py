"""Keys that outlast a run, and leases on them that hold across processes."""

import base64
import hashlib
import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places
from meshwatch.store.files import folder_lock, try_lock, write_atomically


class Keyring:
    def __init__(self, target: Target) -> None:
        self._folder = places.mesh_dir(target)
        self._lease_folder = places.lease_dir(target)

    def lease_node(self, name: str, leases: ExitStack) -> KeyPair:
        """The first free of the node keys for `name`. Each new one would take a slot in the
        mesh's presence store, so they are derived, and the same every time."""
        keys = (
            KeyPair(
                hashlib.blake2b(
                    f"{name}-{slot}".encode(), key=self._master, digest_size=32
                ).digest()
            )
            for slot in itertools.count()
        )
        return next(key for key in keys if self.lease(key.public, leases))

    def lease_from(
        self, pool: Sequence[KeyPair], count: int, leases: ExitStack
    ) -> list[KeyPair] | None:
        """`count` keys at once or none, longest rested first, since rate limits are per key."""
        with ExitStack() as trial:
            rested = sorted(pool, key=self._last_leased)
            free = (key for key in rested if self.lease(key.public, trial))
            keys = list(itertools.islice(free, count))
            if len(keys) < count:
                return None
            leases.push(trial.pop_all())
        for key in keys:
            (self._leases / key.public).touch()
        return keys

    def lease(self, name: str, leases: ExitStack) -> bool:
        if lock := try_lock(self._leases / name):
            leases.enter_context(lock)
        return lock is not None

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

    def _last_leased(self, key: KeyPair) -> int:
        path = self._leases / key.public
        return path.stat().st_mtime_ns if path.exists() else 0

    @cached_property
    def _leases(self) -> Path:
        self._lease_folder.mkdir(parents=True, exist_ok=True)
        return self._lease_folder

    @cached_property
    def _master(self) -> bytes:
        path = self._folder / "master.key"
        with folder_lock(self._folder):
            if not path.exists():
                write_atomically(path, os.urandom(SecretBox.KEY_SIZE), private=True)
        master = path.read_bytes()
        if len(master) != SecretBox.KEY_SIZE:
            raise InputError(f"{path} is damaged; move it away to start with new node keys")
        return master
