"""`expectations.json`: the agreed result of each check, changed only on purpose."""

import getpass
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from meshwatch.model.errors import InputError
from meshwatch.model.result import Cause, Result, Status
from meshwatch.model.target import Target
from meshwatch.model.text import printable, redact, unknown
from meshwatch.protocol.instants import instant
from meshwatch.store import places
from meshwatch.store.files import (
    folder_lock,
    locate,
    read_json,
    read_text,
    read_toml,
    write_atomically,
)

RULINGS = ("code", "spec", "environment")
_STATUSES = {status.value: status for status in Status if status is not Status.NOT_VALIDATED}
_STATUSES |= {"pending-peer": Status.SKIP, "binding-skip": Status.SKIP}


@dataclass(frozen=True)
class Proposal:
    id: str
    before: Status | None
    after: Status
    unreached: bool = False
    """The red is for want of a connection, which may only mean a mistyped address."""

    @property
    def lowers(self) -> bool:
        """Whether it needs a ruling and a reason."""
        return self.before is Status.PASS or self.unreached


@dataclass(frozen=True)
class Baseline:
    path: Path
    exists: bool = False
    written: dict[str, str] = field(default_factory=dict)
    """The entries as the file spells them."""
    entries: dict[str, Status] = field(default_factory=dict)

    def proposals(self, results: Iterable[Result]) -> list[Proposal]:
        """What recording `results` would change."""
        return [
            Proposal(
                result.id,
                self.entries.get(result.id),
                result.status,
                result.cause is Cause.UNREACHABLE,
            )
            for result in results
            if result.counts
            and result.status not in (Status.NOT_VALIDATED, self.entries.get(result.id))
        ]


def baseline_path(target: Target) -> Path:
    if target.baseline is not None:
        return target.baseline
    if target.source in ("environment", "none"):
        return Path("expectations.json").absolute()
    shape = "" if target.lab_shape in (None, "full") else f".{target.lab_shape}"
    return places.target_dir(target) / f"expectations{shape}.json"


def load_baseline(target: Target) -> Baseline:
    path = baseline_path(target)
    if path.exists():
        return _read(path, path)
    if target.source == "lab" and target.baseline is None:
        # The lab's copy is written at its first update; until then it follows the release.
        return _read(places.shipped(path.name), path)
    return Baseline(path)


def update_baseline(
    target: Target,
    shown: Baseline,
    chosen: Sequence[Proposal],
    ruling: str | None = None,
    reason: str = "",
) -> Baseline:
    """Record `chosen`, unless the file is no longer the one that was `shown`."""
    with folder_lock(shown.path.parent):
        if load_baseline(target) != shown:
            raise InputError(f"{shown.path} changed since it was shown; nothing was written")
        return _apply(target, shown, chosen, ruling, reason)


def record_results(
    target: Target, results: Iterable[Result], ruling: str | None, reason: str
) -> list[Proposal]:
    """Record all that differs from the file as it is now."""
    with folder_lock(baseline_path(target).parent):
        baseline = load_baseline(target)
        chosen = baseline.proposals(results)
        _apply(target, baseline, chosen, ruling, reason)
    return chosen


def _read(source: Path, path: Path) -> Baseline:
    written = read_json(source)
    if not isinstance(written, dict):
        raise InputError(f"{source}, line 1: a baseline is one object of check ids and statuses")
    entries: dict[str, Status] = {}
    for spelled, word in written.items():
        status = _STATUSES.get(str(word).strip().lower())
        if status is None or entries.setdefault(_id(spelled), status) is not status:
            problem = unknown("status", word, _STATUSES) if status is None else "it is given twice"
            if word == Status.NOT_VALIDATED:
                problem = "not-validated is no result to agree on; remove the entry"
            raise InputError(f"{locate(source, read_text(source), spelled)}: {spelled}: {problem}")
    return Baseline(path, True, written, entries)


def _apply(
    target: Target, baseline: Baseline, chosen: Sequence[Proposal], ruling: str | None, reason: str
) -> Baseline:
    if not chosen:
        return baseline
    lowered = ", ".join(proposal.id for proposal in chosen if proposal.lowers)
    if lowered and (ruling not in RULINGS or not reason.strip()):
        unreached = not any(proposal.before is Status.PASS for proposal in chosen)
        deed = f"recording {lowered} as unreachable" if unreached else f"lowering {lowered}"
        raise InputError(
            f"{deed} needs a ruling ({', '.join(RULINGS)}) and a reason; nothing was written"
        )
    _record_decision(target, baseline.path, chosen, ruling, reason)
    changed = {proposal.id: proposal.after.value for proposal in chosen}
    kept = {key: word for key, word in baseline.written.items() if _id(key) not in changed}
    ordered = dict(sorted((kept | changed).items(), key=lambda entry: _natural(entry[0])))
    write_atomically(baseline.path, json.dumps(ordered, indent=2) + "\n")
    return load_baseline(target)


def _record_decision(
    target: Target, path: Path, chosen: Sequence[Proposal], ruling: str | None, reason: str
) -> None:
    log = path.with_suffix(".decisions.toml")
    earlier = ""
    if log.exists():
        read_toml(log)  # A broken log is named, not added to.
        earlier = read_text(log).rstrip() + "\n\n"
    decision = {
        "when": instant(),
        "who": who(),
        "target": printable(f"{target.name} {' '.join(target.urls)}".strip()),
        "changes": [f"{it.id}: {it.before or 'none'} -> {it.after}" for it in chosen],
        "ruling": ruling or "",
        "reason": printable(redact(reason.strip()), lines=True),
    }
    write_atomically(log, f"{earlier}[[decision]]\n{tomli_w.dumps(decision)}")


def who() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"


def _id(spelled: str) -> str:
    return spelled.strip().lower()


def _natural(key: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), _id(key))
