"""How an attached `gate`, `mark --before` or `rollout` is judged.

The client repeats one `Call`, which says all that it has done so far, and gets a `Reply`. The
watcher only passes these through a folder, to and from a judge in a process of its own. So either
can be restarted, and a call that is lost or repeated does no harm.
"""

import codecs
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.records import BadRecord, load, pack
from meshwatch.rollout.request import Request
from meshwatch.store.files import write_atomically

SILENCE_SECONDS = 30.0
"""A client that has not called for this long, while it could, has vanished."""
_MOST_LOG_BYTES = 256 * 1024


@dataclass(frozen=True)
class Call:
    request: Request
    heard: int = 0
    """How many bytes of the log the client has."""
    deploying: bool = False
    deploy: AfterDeploy | None = None
    interrupted: bool = False


@dataclass(frozen=True)
class Reply:
    log: str = ""
    heard: int = 0
    may_deploy: bool = False
    exit: int | None = None
    report: str = ""


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock, self.log, self.report = folder / "lock", folder / "log", folder / "report"
        self._call, self._go, self._exit = folder / "call.json", folder / "go", folder / "exit"
        self._inode = self._inode_of_lock()

    @classmethod
    def within(cls, parent: Path, id: str) -> "Exchange":
        if not re.fullmatch("[0-9a-f]{12,32}", id):
            raise InputError("a request's id is 12 to 32 hexadecimal digits")
        return cls(parent / id)

    def write_call(self, call: Call) -> None:
        write_atomically(self._call, pack(call), private=True, durable=False)

    def last_call(self) -> tuple[Call, int] | None:
        """With a number that changes at each call."""
        with suppress(OSError, ValueError, BadRecord):
            return load(Call, json.loads(self._call.read_bytes())), self._call.stat().st_mtime_ns
        return None

    def allow_deploy(self) -> None:
        write_atomically(self._go, "")

    def finish(self, code: int) -> None:
        write_atomically(self._exit, str(code))

    @property
    def is_finished(self) -> bool:
        return self._exit.exists()

    @property
    def is_lost(self) -> bool:
        """For its judge: the folder was removed, so a client that calls gets another judge."""
        return self._inode_of_lock() != self._inode

    def _inode_of_lock(self) -> int | None:
        with suppress(OSError):
            return self.lock.stat().st_ino
        return None

    def reply(self, heard: int) -> Reply:
        is_finished, news = self.is_finished, b""
        with suppress(FileNotFoundError), self.log.open("rb") as file:
            file.seek(max(heard, 0))
            news = file.read(_MOST_LOG_BYTES)
        # A character may have been written only in part.
        log, length = codecs.utf_8_decode(news, "replace", False)
        if is_finished and len(news) < _MOST_LOG_BYTES:
            report = self.report.read_text("utf-8")
            return Reply(log, heard + length, exit=int(self._exit.read_text()), report=report)
        return Reply(log, heard + length, may_deploy=self._go.exists() and not is_finished)
