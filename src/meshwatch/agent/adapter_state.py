"""The built-in adapter's state folder, which its listener and its commands share.

Each contact and each message is a file of its own, so no writer can undo another's work.
"""

import time
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.text import brief
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.keys import KeyPair, is_public_key


class State:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contacts = folder / "contacts"
        self._inbox = folder / "inbox"
        for part in (self._contacts, self._inbox):
            part.mkdir(mode=0o700, exist_ok=True)

    def identity(self) -> KeyPair:
        text = (self._folder / "identity.json").read_text("utf-8-sig", errors="replace")
        return KeyPair.from_seed(str(dig(parse_object(text), "seed")))

    def is_allowed(self, sender: str) -> bool:
        return is_public_key(sender) and (self._contacts / sender).exists()

    def set_allowed(self, sender: str, allowed: bool) -> None:
        if not is_public_key(sender):
            raise InputError(f"'{brief(sender, 80)}' is not an agent's key")
        if allowed:
            (self._contacts / sender).touch()
        else:
            (self._contacts / sender).unlink(missing_ok=True)

    def file(self, entry: Json) -> None:
        draft = self._inbox / f"{time.time_ns()}.draft"
        draft.write_bytes(encode(entry))
        draft.rename(draft.with_suffix(".json"))

    def pending(self) -> list[Json]:
        """Oldest first."""
        return list(self._entries().values())

    def take(self, inbox_id: str) -> Json:
        """Remove a pending message, and give it."""
        for path, entry in self._entries().items():
            if entry.get("id") == inbox_id:
                path.unlink(missing_ok=True)
                return entry
        raise InputError(f"no pending message has the id '{brief(inbox_id, 80)}'")

    def _entries(self) -> dict[Path, Json]:
        paths = sorted(self._inbox.glob("*.json"))
        return {path: parse_object(path.read_bytes()) or {} for path in paths}
