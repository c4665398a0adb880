"""What results are held against: the baseline and the wire snapshots, reread when they change."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from meshwatch.engine.events import BaselineLoaded, Event, Notice
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.snapshots.folder import load_snapshots, snapshot_files
from meshwatch.store.baseline import Baseline, load_baseline


class Standards:
    def __init__(self, target: Target) -> None:
        """Raises InputError if a file is broken, or a folder of snapshots is named and has none."""
        self._target = target
        self.baseline = load_baseline(target)
        self._stamp = _file_stamp(self.baseline.path)
        self._snapshots_stamp = target.snapshots and _folder_stamp(target.snapshots)
        self._snapshots = load_snapshots(target.snapshots) if target.snapshots else None

    def judge(self, result: Result) -> Result:
        drift = self._snapshots.drift(result) if self._snapshots else None
        return replace(result, expected=self.baseline.entries.get(result.id), drift=drift)

    def refresh(self) -> Iterator[Event]:
        """Tell of what changed on disk."""
        yield from self._refresh_baseline()
        if self._target.snapshots:
            yield from self._refresh_snapshots(self._target.snapshots)

    def _refresh_baseline(self) -> Iterator[Event]:
        """A broken baseline counts as none until it is mended."""
        if self._stamp == (stamp := _file_stamp(self.baseline.path)):
            return
        self._stamp, problem = stamp, None
        try:
            self.baseline = load_baseline(self._target)
        except InputError as error:
            self.baseline, problem = Baseline(self.baseline.path), str(error)
        yield Notice("baseline", problem)
        yield BaselineLoaded(self.baseline)

    def _refresh_snapshots(self, folder: Path) -> Iterator[Event]:
        """While the folder is broken, the last good histories stand and the notice holds."""
        if self._snapshots_stamp == (stamp := _folder_stamp(folder)):
            return
        self._snapshots_stamp, problem = stamp, None
        try:
            self._snapshots = load_snapshots(folder)
        except InputError as error:
            problem = str(error)
        yield Notice("snapshots", problem)


def _file_stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _folder_stamp(folder: Path) -> object:
    try:
        return [(path.name, _file_stamp(path)) for path in snapshot_files(folder)]
    except InputError:
        return None
