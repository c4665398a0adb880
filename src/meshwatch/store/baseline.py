"""`expectations.json`: the agreed result of each check, changed only on purpose.

What that flat file cannot say is in the decisions beside it: the failures that a red entry stands
for, and the forbidden rules that are waived.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from meshwatch.model.errors import InputError
from meshwatch.model.status import NO_VERDICT, Cause, Failure, Judged, Status
from meshwatch.model.target import Target
from meshwatch.model.text import unknown
from meshwatch.package_data import shipped
from meshwatch.store import places
from meshwatch.store.decisions import RULINGS, Ruling, add_decision, read_decisions
from meshwatch.store.files import folder_lock, locate, read_json, read_text, write_atomically

if TYPE_CHECKING:
    from meshwatch.model.facts import Expectations
    from meshwatch.model.result import Result

_STATUSES = {status.value: status for status in Status if status is not Status.NOT_VALIDATED}
_STATUSES |= {"pending-peer": Status.SKIP, "binding-skip": Status.SKIP}


@dataclass(frozen=True)
class Proposal:
    id: str
    before: Status | None
    after: Status
    unreached: bool = False
    """The red is for want of a connection, which may only mean a mistyped address."""
    failures: tuple[Failure, ...] = ()
    """What a red entry is to stand for."""
    widens: bool = False
    """The entry is red already, and would come to excuse more."""

    @property
    def lowers(self) -> bool:
        """Whether it needs a ruling and a reason."""
        return self.before is Status.PASS or self.unreached or self.widens


@dataclass(frozen=True)
class Baseline:
    path: Path
    exists: bool = False
    written: dict[str, str] = field(default_factory=dict)
    """The entries as the file spells them."""
    entries: dict[str, Status] = field(default_factory=dict)
    known: dict[str, tuple[Failure, ...]] = field(default_factory=dict)
    """The failures that a red entry stands for. One from an older baseline has none."""
    waivers: dict[str, Ruling] = field(default_factory=dict)
    """By rule."""

    @property
    def expectations(self) -> Expectations:
        from meshwatch.model.facts import Expectations  # After the view's first paint.

        return Expectations(str(self.path), self.entries, self.known, tuple(self.waivers))

    def proposals(self, results: Iterable[Result]) -> list[Proposal]:
        """What recording `results` would change."""
        judged = map(self.expectations.judge, results)
        return [proposal for result in judged if (proposal := self._proposal(result))]

    def waivable(self, results: Iterable[Judged]) -> list[str]:
        """The forbidden rules that `results` broke, and that are not waived yet."""
        failures = (failure for result in results for failure in result.failures)
        rules = (it.rule for it in failures if it.cause is Cause.FORBIDDEN and it.rule)
        return [rule for rule in dict.fromkeys(rules) if rule not in self.waivers]

    def _proposal(self, result: Result) -> Proposal | None:
        cut_short = any(failure.cause in NO_VERDICT for failure in result.failures)
        if not result.counts or cut_short or result.status is Status.NOT_VALIDATED:
            return None
        if result.is_waived and result.is_required:
            return None
        unchanged = result.status is result.expected
        if unchanged and set(result.failures) == set(result.known):
            return None
        recorded = all(it.is_among(result.known) for it in result.failures)
        widens = bool(result.known) and (result.status is Status.SKIP or not recorded)
        unreached = result.cause is Cause.UNREACHABLE
        if unchanged and unreached and not result.known:
            return None
        return Proposal(
            result.id, result.expected, result.status, unreached, result.failures, widens
        )


def baseline_path(target: Target) -> Path:
    if target.baseline is not None:
        return target.baseline
    if target.source in ("environment", "none"):
        return Path("expectations.json").absolute()
    shape = "" if target.lab_shape in (None, "full") else f".{target.lab_shape}"
    return places.target_dir(target) / f"expectations{shape}.json"


def load_baseline(target: Target) -> Baseline:
    path = baseline_path(target)
    baseline = Baseline(path)
    of_the_lab = target.source == "lab" and target.baseline is None
    if path.exists():
        baseline = _read(path, path)
    elif of_the_lab:
        # The lab's copy is written at its first update; until then it follows the release.
        baseline = _read(shipped(path.name), path)
    known, waivers = read_decisions(path)
    if of_the_lab:
        known = read_decisions(shipped(path.name))[0] | known
    red = [id for id, status in baseline.entries.items() if status.is_red and id in known]
    return replace(baseline, known={id: known[id] for id in red}, waivers=waivers)


def update_baseline(
    target: Target,
    shown: Baseline,
    chosen: Sequence[Proposal],
    ruling: str | None = None,
    reason: str = "",
    *,
    by: str = "",
) -> Baseline:
    """Record `chosen`, unless the file is no longer the one that was `shown`."""
    with folder_lock(shown.path.parent):
        _require_unchanged(target, shown)
        return _apply(target, shown, chosen, ruling, reason, by)


def waive(
    target: Target,
    shown: Baseline,
    rules: Sequence[str],
    ruling: str | None,
    reason: str,
    *,
    withdraw: bool = False,
    by: str = "",
) -> Baseline:
    """Let these forbidden rules be broken without a ROLL BACK, or with `withdraw` no longer."""
    if not withdraw:
        _require_ruling(f"waiving {', '.join(rules)}", ruling, reason)
    with folder_lock(shown.path.parent):
        _require_unchanged(target, shown)
        lists = {"unwaived" if withdraw else "waived": list(rules)}
        add_decision(target, shown.path, Ruling(ruling or "", reason), [], {}, lists, by)
        return load_baseline(target)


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
    target: Target,
    baseline: Baseline,
    chosen: Sequence[Proposal],
    ruling: str | None,
    reason: str,
    by: str = "",
) -> Baseline:
    if not chosen:
        return baseline
    if lowered := ", ".join(proposal.id for proposal in chosen if proposal.lowers):
        unreached = not any(it.before is Status.PASS or it.widens for it in chosen)
        deed = f"recording {lowered} as unreachable" if unreached else f"lowering {lowered}"
        _require_ruling(deed, ruling, reason)
    changes = [f"{it.id}: {it.before or 'none'} -> {it.after}" for it in chosen]
    known = {it.id: it.failures for it in chosen}
    add_decision(target, baseline.path, Ruling(ruling or "", reason), changes, known, {}, by)
    changed = {proposal.id: proposal.after.value for proposal in chosen}
    kept = {key: word for key, word in baseline.written.items() if _id(key) not in changed}
    ordered = dict(sorted((kept | changed).items(), key=lambda entry: _natural(entry[0])))
    write_atomically(baseline.path, json.dumps(ordered, indent=2) + "\n")
    return load_baseline(target)


def _require_ruling(deed: str, ruling: str | None, reason: str) -> None:
    if ruling not in RULINGS or not reason.strip():
        raise InputError(
            f"{deed} needs a reason, and where the defect is (--ruling {'|'.join(RULINGS)}); "
            "nothing was written"
        )


def _require_unchanged(target: Target, shown: Baseline) -> None:
    if load_baseline(target) != shown:
        raise InputError(f"{shown.path} changed since it was shown; nothing was written")


def _id(spelled: str) -> str:
    return spelled.strip().lower()


def _natural(key: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), _id(key))
