"""What results are held against: the baseline, reread whenever its file changes."""

from collections.abc import Iterator
from dataclasses import replace

from meshwatch.engine.events import BaselineLoaded, Event, Notice
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.store.baseline import Baseline, load_baseline


class Standards:
    def __init__(self, target: Target) -> None:
        """Raises InputError if a file is broken."""
        self._target = target
        self.baseline = load_baseline(target)
        self._stamp = self._file_stamp()

    def judge(self, result: Result) -> Result:
        return replace(result, expected=self.baseline.entries.get(result.id))

    def refresh(self) -> Iterator[Event]:
        """Tell of what changed on disk. A broken baseline counts as none until it is mended."""
        if self._stamp == (stamp := self._file_stamp()):
            return
        self._stamp, problem = stamp, None
        try:
            self.baseline = load_baseline(self._target)
        except InputError as error:
            self.baseline, problem = Baseline(self.baseline.path), str(error)
        yield Notice("baseline", problem)
        yield BaselineLoaded(self.baseline)

    def _file_stamp(self) -> object:
        try:
            status = self.baseline.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
