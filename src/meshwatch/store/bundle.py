"""One file that hands a rollout's evidence to someone else."""

import io
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from meshwatch import __version__
from meshwatch.model.addresses import conceal_echoes
from meshwatch.model.errors import InputError
from meshwatch.model.facts import KINDS, KINDS_BY_NAME, Fact, StoredFact
from meshwatch.model.notary import evidence_without_signatures
from meshwatch.model.records import BadRecord, dump, load, pack
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.target import Target, TargetInfo
from meshwatch.model.text import brief, redact_signatures
from meshwatch.model.timeline import Marker, Run
from meshwatch.protocol.jsontext import Json
from meshwatch.store.baseline import Baseline
from meshwatch.store.files import opened, write_atomically
from meshwatch.store.history import History
from meshwatch.store.history_format import DAMAGE
from meshwatch.store.json_stream import JsonStream, TooLarge
from meshwatch.verdict.decision import Verdict
from meshwatch.verdict.retention import needed

KIND = "meshwatch-bundle"
FORMAT = 3
# Beside these, a bundle holds every red run and every run whose evidence is kept.
RECENT_RUNS = 200
MAX_BYTES = 512 * 1024 * 1024
MAX_ENTRY_BYTES = 16 * 1024 * 1024
_FLOOD_BYTES = MAX_ENTRY_BYTES // 4  # Of a run with more evidence, the start will do.
_LISTS = ("markers", "timeline", "facts")


@dataclass(frozen=True)
class Cover:
    """A bundle's header."""

    made_by: str
    made_at: float
    target: str
    urls: tuple[str, ...]
    reproduce: str
    verdict: str | None = None
    builds: dict[str, str] = field(default_factory=dict)
    baseline: dict[str, Status] = field(default_factory=dict)
    runs: tuple[int, ...] = ()
    """The ids of the runs behind the verdict, the likely cause first."""
    advice: str = ""


@dataclass(frozen=True)
class Bundle:
    cover: Cover
    history: History
    """In memory, so that the screens read a bundle as they read a target's history."""


def default_name(target: Target | TargetInfo) -> str:
    return f"meshwatch-{target.name}-{time.strftime('%Y%m%d-%H%M%S')}.json"


def write_bundle(
    path: Path,
    target: Target,
    history: History,
    baseline: Baseline,
    verdict: Verdict | str | None = None,
) -> None:
    write_atomically(path, bundle_text(target, history, baseline, verdict))


def bundle_text(
    target: Target, history: History, baseline: Baseline, verdict: Verdict | str | None
) -> str:
    """It is redacted once more, since an older release stored signatures."""
    behind = verdict.runs if isinstance(verdict, Verdict) else ()
    timeline = {run.id: run for run in behind if run.id}
    with_evidence = set(timeline)
    latest: list[Run] = []
    for check in history.checks():
        recent, whole = history.runs(check, limit=RECENT_RUNS), history.runs_with_evidence(check)
        timeline |= {it.id: it for it in (*history.runs(check, reds_only=True), *recent, *whole)}
        with_evidence |= {run.id for run in whole}
        latest += recent[-1:]
    if not timeline:
        raise InputError(f"nothing is recorded for {target.name} yet")
    latest.sort(key=lambda run: run.id)
    results = filter(None, (history.evidence(run.id) for run in latest))
    after = marker.after_run if (marker := history.last_operator_marker()) else 0
    judged = (baseline.expectations.judge(run) for run in latest if run.id > after)
    red = [run.check for run in behind] or sorted(run.check for run in judged if run.is_new_red)
    cover = Cover(
        f"meshwatch {__version__}",
        time.time(),
        target.name,
        target.urls,
        _reproduce(target, red),
        None if verdict is None else str(verdict),
        {part: build for it in results for part, build in it.builds.items()},
        baseline.entries,
        tuple(run.id for run in behind),
        verdict.advice if isinstance(verdict, Verdict) else "",
    )
    facts = history.facts()
    kept = needed(facts)
    lists = {
        "markers": (
            _packed(dump(it) | {"latencies": history.latencies_before(it)})
            for it in history.markers()
        ),
        "timeline": _timeline_entries(timeline, with_evidence, [*behind, *latest], history),
        "facts": (_fact_entry(it) for it in facts if it.number in kept),
    }
    head = pack({"kind": KIND, "format": FORMAT, **dump(cover)})[:-1]
    body = "".join(f',\n"{name}":[' + ",\n".join(items) + "]" for name, items in lists.items())
    # The first release stored addresses whole.
    return conceal_echoes(f"{redact_signatures(head)}{body}}}\n")


def read_bundle(path: Path) -> Bundle:
    history, head = History(None), dict[str, Any]()
    try:
        for name, value in _members(path):
            if name in _LISTS and value is not None:
                _restore(history, name, value)
            elif name in (*_LISTS, "kind", "format", *Cover.__dataclass_fields__):
                head[name] = value
                _require_ours(path, {"kind": KIND, "format": FORMAT} | head)
        _require_ours(path, head)
        if not {"markers", "timeline"} <= head.keys():
            raise BadRecord("a part is missing")
        if head["format"] == 1:
            history.order_by_clock()
        return Bundle(load(Cover, head), history)
    except (ValueError, RecursionError) as error:
        history.close()
        raise InputError(f"{path} {_problem(error, head)}") from None
    except InputError:
        history.close()
        raise


def _timeline_entries(
    runs: dict[int, Run], with_evidence: set[int], first: list[Run], history: History
) -> list[str]:
    """Evidence gets half of a bundle, so that one can always be opened. The room goes to `first`,
    and then to the newest runs."""
    entries, room = dict[int, str](), MAX_BYTES // 2
    for id in dict.fromkeys([*(it.id for it in first if it.id), *sorted(runs, reverse=True)]):
        has_evidence = id in with_evidence and room > 0
        entries[id] = _timeline_entry(runs[id], history if has_evidence else None)
        room -= len(entries[id]) * has_evidence
    return [entries[id] for id in sorted(entries)]


def _timeline_entry(run: Run, history: History | None) -> str:
    text = history.evidence_as_json(run.id) if history else None
    result = history.evidence(run.id) if history and text and len(text) > _FLOOD_BYTES else None
    while result and text and len(text) > _FLOOD_BYTES and result.messages:
        result = replace(result, messages=result.messages[: len(result.messages) // 2])
        text = pack(result.to_json(evidence=True))
    evidence = "null"
    with suppress(*DAMAGE):
        evidence = evidence_without_signatures(text or evidence)
    return f'{{"run":{_packed(dump(run))},"result":{evidence}}}'


def _fact_entry(entry: StoredFact[Fact]) -> str:
    stamp = {
        "number": entry.number,
        "watcher": entry.watcher,
        "uptime": entry.uptime,
        "at": entry.at,
    }
    return _packed({"kind": KINDS[type(entry.fact)].name, **stamp, "fact": entry.fact})


def _packed(entry: Json) -> str:
    return redact_signatures(pack(entry))


def _members(path: Path) -> Iterator[tuple[str, Any]]:
    with opened(path, once=True) as file:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise TooLarge
        stream = JsonStream(io.TextIOWrapper(file, "utf-8-sig"), MAX_BYTES, MAX_ENTRY_BYTES)
        yield from stream.members(_LISTS)


def _restore(history: History, name: str, item: Json) -> None:
    try:
        if name == "markers":
            latencies = {check: float(ms) for check, ms in item["latencies"].items()}
            history.restore(load(Marker, item), latencies)
        elif name == "timeline":
            result = Result.from_json(item["result"]) if item["result"] else None
            history.restore(load(Run, item["run"]), result)
        # A later release may know kinds of fact that this one does not.
        elif kind := KINDS_BY_NAME.get(item["kind"]):
            stamp = (
                int(item["number"]),
                str(item["watcher"]),
                float(item["uptime"]),
                float(item["at"]),
            )
            history.restore(StoredFact(load(kind, item["fact"]), *stamp))
    except BadRecord:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, InputError):
        raise BadRecord("a part is missing or malformed") from None


def _require_ours(path: Path, head: Json) -> None:
    if head.get("kind") != KIND:
        raise InputError(f"{path} is not a meshwatch bundle")
    if head.get("format") not in range(1, FORMAT + 1):
        found = brief(head.get("format"), 20)
        raise InputError(f"{path} has bundle format {found}; this meshwatch reads up to {FORMAT}")


def _problem(error: Exception, head: Json) -> str:
    if isinstance(error, TooLarge):
        return f"is larger than any bundle ({MAX_BYTES // 1024**2} MB)"
    if isinstance(error, UnicodeDecodeError):
        return "is not UTF-8 text; save it as UTF-8"
    if isinstance(error, BadRecord):
        return f"is damaged: {error}"
    return "is cut short or damaged" if head else "is not a meshwatch bundle"


def _reproduce(target: Target, red: list[str]) -> str:
    by_source = {
        "config": ["--target", target.name],
        "lab": ["--lab"],
        "reference": ["--reference"],
    }
    addresses = [word for url in target.urls for word in ("--url", url)]
    only = ["--only", ",".join(red)] if red else []
    return shlex.join(["meshwatch", "run", *by_source.get(target.source, addresses), *only])
