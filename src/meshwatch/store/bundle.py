"""One file that hands a rollout's evidence to someone else."""

import json
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from meshwatch import __version__
from meshwatch.model.errors import InputError
from meshwatch.model.records import BadRecord, dump, load
from meshwatch.model.result import Result, Status
from meshwatch.model.target import Target
from meshwatch.model.text import brief
from meshwatch.model.timeline import Marker, Run
from meshwatch.protocol.jsontext import Json
from meshwatch.store.baseline import Baseline
from meshwatch.store.files import read_text, write_atomically
from meshwatch.store.history import History

KIND = "meshwatch-bundle"
FORMAT = 1
# Beside these, a bundle holds every red run and both ends of every regression that is kept.
RECENT_RUNS = 200
MAX_BYTES = 512 * 1024 * 1024


@dataclass(frozen=True)
class Cover:
    """What a bundle says about itself."""

    made_by: str
    made_at: float
    target: str
    urls: tuple[str, ...]
    reproduce: str
    verdict: str | None = None
    builds: dict[str, str] = field(default_factory=dict)
    baseline: dict[str, Status] = field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    cover: Cover
    history: History
    """In memory, so that the screens read a bundle as they read a target's history."""


def default_name(target: Target) -> str:
    return f"meshwatch-{target.name}-{time.strftime('%Y%m%d-%H%M%S')}.json"


def write_bundle(
    path: Path, target: Target, history: History, baseline: Baseline, verdict: str | None = None
) -> Cover:
    """Everything in a history has passed the tap, so it holds no seed or token."""
    timeline: list[Json] = []
    latest: list[Result] = []
    for check in history.checks():
        runs = history.runs(check)
        for position, run in enumerate(runs, 1):
            evidence = history.evidence(run.id)
            if evidence or run.status.is_red or len(runs) - position < RECENT_RUNS:
                result = evidence and evidence.to_json(evidence=True)
                timeline.append({"run": dump(run), "result": result})
            if evidence and position == len(runs):
                latest.append(evidence)
    if not timeline:
        raise InputError(f"nothing is recorded for {target.name} yet")
    cover = Cover(
        f"meshwatch {__version__}",
        time.time(),
        target.name,
        target.urls,
        _reproduce(target, [result.id for result in latest if result.status.is_red]),
        verdict,
        {
            part: build
            for it in sorted(latest, key=lambda it: it.at)
            for part, build in it.builds.items()
        },
        baseline.entries,
    )
    document = {
        "kind": KIND,
        "format": FORMAT,
        **dump(cover),
        "markers": [
            dump(it) | {"latencies": history.latencies_before(it)} for it in history.markers()
        ],
        "timeline": sorted(timeline, key=lambda entry: entry["run"]["id"]),
    }
    write_atomically(path, json.dumps(document, separators=(",", ":")) + "\n")
    return cover


def read_bundle(path: Path) -> Bundle:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than any bundle ({MAX_BYTES} bytes)")
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        problem = "is cut short or damaged" if KIND in text[:100] else "is not a meshwatch bundle"
        raise InputError(f"{path} {problem}") from None
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise InputError(f"{path} is not a meshwatch bundle")
    if document.get("format") != FORMAT:
        found = brief(document.get("format"), 20)
        raise InputError(f"{path} has bundle format {found}; this meshwatch reads up to {FORMAT}")
    history = History(None)
    try:
        for marker in document["markers"]:
            latencies = {check: float(ms) for check, ms in marker["latencies"].items()}
            history.mark(load(Marker, marker), latencies)
        history.add(
            [
                (load(Run, entry["run"]), entry["result"] and Result.from_json(entry["result"]))
                for entry in document["timeline"]
            ]
        )
        return Bundle(load(Cover, document), history)
    except (AttributeError, KeyError, TypeError, ValueError, InputError) as error:
        history.close()
        detail = error if isinstance(error, BadRecord) else "a part is missing or malformed"
        raise InputError(f"{path} is damaged: {detail}") from None


def _reproduce(target: Target, red: list[str]) -> str:
    by_source = {
        "config": ["--target", target.name],
        "lab": ["--lab"],
        "reference": ["--reference"],
    }
    addresses = [word for url in target.urls for word in ("--url", url)]
    only = ["--only", ",".join(red)] if red else []
    return shlex.join(["meshwatch", "run", *by_source.get(target.source, addresses), *only])
