"""A folder of snapshots: one file a check, each a list of histories, changed only on purpose."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from meshwatch.checks.harness.index import check_index
from meshwatch.model.check_info import EXPLORE
from meshwatch.model.errors import InputError
from meshwatch.model.result import Drift, Result
from meshwatch.model.status import Status
from meshwatch.model.text import brief, printable, redact
from meshwatch.protocol import jsontext
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.snapshots.compare import Line, drift_from, lines_of
from meshwatch.snapshots.normalise import normalise
from meshwatch.snapshots.order import written_form
from meshwatch.snapshots.traffic import by_node
from meshwatch.store.decisions import who
from meshwatch.store.files import folder_lock, read_json, write_atomically

SCHEMA = 1
_FIRST = {"reason": "first recording"}
_ADDRESS = ("link", "direction", "kind", "subject")


@dataclass(frozen=True)
class RecordedHistory:
    written: Json
    """As the file has it: `reason`, `messages` and whatever else."""

    @cached_property
    def lines(self) -> list[Line]:
        return lines_of(self.written["messages"])


@dataclass(frozen=True)
class Snapshots:
    folder: Path
    histories: dict[str, list[RecordedHistory]] = field(default_factory=dict)

    def drift(self, result: Result) -> Drift | None:
        """Only a pass is compared, since a red or a skip is reported anyway."""
        recorded = [history.lines for history in self.histories.get(result.id, [])]
        for node, entries in _exchanges(result).items():
            if drift := drift_from(recorded, lines_of(entries)):
                return replace(drift, where=f"{node}: {drift.where}") if node else drift
        return None


def snapshot_files(folder: Path) -> list[Path]:
    """The files that are named after a check. Any other is not ours."""
    try:
        return sorted(
            path for path in folder.iterdir() if path.suffix == ".json" and _is_check(path.stem)
        )
    except OSError as error:
        raise InputError(f"cannot read the snapshots in {folder}: {error.strerror}") from None


def _is_check(id: str) -> bool:
    if id in check_index():
        return True
    from meshwatch.checks.harness.own import is_own_check  # Slow: it imports NATS.

    return is_own_check(id)


def load_snapshots(folder: Path) -> Snapshots:
    """Raises InputError if there are none, since comparing with nothing must not look green."""
    if not (folder.exists() and (paths := snapshot_files(folder))):
        raise InputError(f"{folder} holds no snapshots; make them with `meshwatch snapshot record`")
    return Snapshots(folder, {path.stem: _read(path) for path in paths})


def record(folder: Path, results: Sequence[Result], *, afresh: bool = False) -> list[str]:
    """Store the passes that have no history, or with `afresh` all in place of what they had.
    Gives the ids that were written."""
    with folder_lock(folder):
        before = Snapshots(folder) if afresh else _read_for(folder, results)
        known = (result for result in results if result.id in before.histories)
        if differing := [(it.id, drift) for it in known if (drift := before.drift(it))]:
            told = (
                f"{id} at {it.where}: expected {it.expected}, saw {it.seen}" for id, it in differing
            )
            raise InputError(
                "\n  ".join(["these differ from what is recorded, so nothing was written:", *told])
                + "\nadd them with `snapshot accept --reason`, or start afresh with --replace"
            )
        return _add(before, results, _FIRST)


def accept(
    folder: Path,
    results: Sequence[Result],
    reason: str,
    shown: Snapshots | None = None,
    *,
    by: str = "",
) -> list[str]:
    """Add each pass that drifts as one more history. Gives the ids that were written. Refused if
    their files are no longer as they were `shown`."""
    if not reason.strip():
        raise InputError("an alternative needs a reason; nothing was written")
    said = printable(redact(reason.strip()), lines=True)
    with folder_lock(folder):
        before = _read_for(folder, results)
        for id in (result.id for result in results):
            if shown and shown.histories.get(id) != before.histories.get(id):
                changed = _path(folder, id)
                raise InputError(f"{changed} changed since it was shown; nothing was written")
        return _add(before, results, {"reason": said, "when": instant(), "who": who(by)})


def _exchanges(result: Result) -> dict[str, list[Json]]:
    if result.status is not Status.PASS or result.suite == EXPLORE:  # No two runs are alike.
        return {}
    return {node: normalise(messages, result.at) for node, messages in by_node(result).items()}


def _read_for(folder: Path, results: Iterable[Result]) -> Snapshots:
    paths = (_path(folder, result.id) for result in results)
    return Snapshots(folder, {path.stem: _read(path) for path in paths if path.exists()})


def _add(before: Snapshots, results: Iterable[Result], notes: Json) -> list[str]:
    texts = {}
    for result in results:
        histories = list(earlier := before.histories.get(result.id, []))
        for entries in _exchanges(result).values():
            if drift_from([it.lines for it in histories], lines_of(entries)):
                histories.append(RecordedHistory(notes | {"messages": written_form(entries)}))
        if len(histories) > len(earlier):
            texts[result.id] = _text(result.id, histories)
    for id, text in texts.items():
        write_atomically(_path(before.folder, id), text)
    return list(texts)


def _text(id: str, histories: Sequence[RecordedHistory]) -> str:
    document = {"schema": SCHEMA, "check": id, "histories": [it.written for it in histories]}
    text = json.dumps(document, indent=2) + "\n"
    try:
        jsontext.parse(text)
    except jsontext.BadJson as error:
        raise InputError(f"the snapshot of {id} would be {error}; nothing was written") from None
    return text


def _path(folder: Path, id: str) -> Path:
    return folder / f"{id}.json"


def _read(path: Path) -> list[RecordedHistory]:
    document = read_json(path)
    if (schema := dig(document, "schema")) != SCHEMA:
        raise InputError(
            f"{path}: its `schema` is {brief(json.dumps(schema))}; this meshwatch reads {SCHEMA}"
        )
    if (check := document.get("check")) != path.stem:
        raise InputError(f"{path}: its `check` is {brief(check)}, not {path.stem}")
    histories = document.get("histories")
    if not isinstance(histories, list) or not histories:
        raise InputError(f"{path}: `histories` must list at least one history")
    for number, history in enumerate(histories, 1):
        reason, messages = dig(history, "reason"), dig(history, "messages")
        if not (isinstance(reason, str) and reason.strip() and isinstance(messages, list)):
            raise InputError(f"{path}: history {number} needs a `reason` and a list of `messages`")
        for position, message in enumerate(messages, 1):
            for name in _ADDRESS:
                if not isinstance(dig(message, name), str):
                    raise InputError(
                        f"{path}: history {number}, message {position} has no `{name}`"
                    )
    return [RecordedHistory(history) for history in histories]
