"""What has been spent of a mesh's quotas, shared by every meshwatch on this machine."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.records import BadRecord, dump, load
from meshwatch.model.target import Target
from meshwatch.store import places
from meshwatch.store.files import folder_lock, read_json, write_atomically
from meshwatch.store.secrets import credential_of


@dataclass
class Charge:
    quota: str
    amount: float
    until: float
    """When it stops counting, in seconds since the epoch."""
    ticket: str = ""
    """Names a run that has not ended."""


class Ledger:
    """If the file cannot be used, this process goes on counting by itself."""

    def __init__(self, target: Target) -> None:
        self._path = _folder(target) / "spending.json"
        self._charges: list[Charge] = []
        self._shared = True

    @contextmanager
    def charges(self) -> Iterator[list[Charge]]:
        """The list, to read and change while no other process can."""
        with ExitStack() as turn:
            with suppress(InputError, BadRecord, TypeError):
                turn.enter_context(folder_lock(self._path.parent))
                if self._shared:
                    self._charges = [load(Charge, entry) for entry in read_json(self._path)]
            before = [dump(charge) for charge in self._charges]
            try:
                yield self._charges
            finally:
                if (after := [dump(charge) for charge in self._charges]) != before:
                    self._save(after)

    def _save(self, charges: object) -> None:
        try:
            write_atomically(self._path, json.dumps(charges), durable=False)
            self._shared = True
        except InputError:
            self._shared = False


def _folder(target: Target) -> Path:
    """By the credential's account, which is the same whichever of a mesh's brokers are named."""
    credential = credential_of(target) if target.lab_state is None else None
    if credential and credential.account:
        return places.data_dir() / "accounts" / credential.account
    return places.mesh_dir(target)
