"""Where a watcher answers, and how the other processes on its machine find that out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.model.text import Secret
from meshwatch.store import places
from meshwatch.store.files import folder_lock, read_json, try_lock, write_atomically


@dataclass(frozen=True)
class Attachment:
    url: str
    token: Secret
    ca_file: Path | None = None


class Advert:
    """The file with a running watcher's address and token. It is valid while its lock is held."""

    def __init__(self, target: Target) -> None:
        self._folder = places.target_dir(target)
        self._file, self._lock = self._folder / "watcher.json", self._folder / "watcher.lock"

    @contextmanager
    def posted(self, attachment: Attachment) -> Iterator[None]:
        """If another watcher of this target has posted its own, that one stays."""
        lock = None
        with suppress(InputError, OSError), folder_lock(self._folder):  # The history reports it.
            if lock := try_lock(self._lock):
                advert = {"url": attachment.url, "token": attachment.token.reveal()}
                write_atomically(self._file, json.dumps(advert), private=True, durable=False)
        try:
            yield
        finally:
            if lock:
                self._file.unlink(missing_ok=True)
                lock.close()

    def read(self) -> Attachment | None:
        if not self._file.exists():
            return None
        with suppress(InputError, OSError), folder_lock(self._folder):
            if lock := try_lock(self._lock):
                lock.close()
                return None
            match read_json(self._file):
                case {"url": str(url), "token": str(token)}:
                    return Attachment(url, Secret(token))
        return None
