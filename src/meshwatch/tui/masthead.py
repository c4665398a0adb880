"""The lines at the top of every screen: which mesh this is, the verdict, and what is wrong."""

from collections.abc import Iterator
from itertools import islice

from rich.text import Text

from meshwatch.engine.board import Board
from meshwatch.engine.events import Decision
from meshwatch.model.result import BUILT_IN
from meshwatch.model.text import brief, clock_time, counted, span
from meshwatch.tui import ink
from meshwatch.tui.ink import Part, apart, fitted, joined, line, wrapped
from meshwatch.tui.keys import Keymap
from meshwatch.tui.source import Source

_TONES = {Decision.PROCEED: "pass", Decision.HOLD: "warn", Decision.ROLL_BACK: "fail"}
_MOST_ALERTS = 3


def masthead(source: Source, keys: Keymap, now: float, width: int, *, full: bool) -> list[Text]:
    """Less than `full`, it leaves room for a check's evidence."""
    board = source.board
    lines = [*_banner(source, keys, width)]
    if full:
        lines.append(apart(_title(board), _pace(source, now), width))
        lines.append(apart(_mesh(board), line((spending(board), "muted")), width))
    word, reason = verdict_words(source, now)
    lines += _at_most(2 if full else 1, reason, width, line(word, " "))
    told = list(alerts(source))
    most = _MOST_ALERTS if full else 1
    for number, (label, text) in enumerate(told[:most], 1):
        more = f"+{len(told) - most} ({keys['info']})" if number == most < len(told) else ""
        lines.append(apart(line(label, " ", text), line((more, "warn")), width))
    if full and (marker := source.last_marker):
        lines.append(line((f"⚑ {clock_time(marker.at)} ", "accent"), (marker.text, "muted")))
    return lines


def verdict_words(source: Source, now: float) -> tuple[Part, str]:
    if source.cover:
        return (" RECORDED ", "muted.badge"), source.cover.verdict or "no verdict was recorded"
    verdict = source.verdict(now)
    reason = verdict.reason.removesuffix(f": {source.board.outage}")  # The banner has that.
    return (f" {verdict.decision} ", f"{_TONES[verdict.decision]}.badge"), reason


def alerts(source: Source) -> Iterator[tuple[Part, str]]:
    board = source.board
    if error := source.failure:
        yield (" MONITOR STOPPED ", "fail.badge"), brief(f"{type(error).__name__}: {error}")
    if board.outage:
        yield (" OUTAGE ", "fail.badge"), board.outage
    for incident in board.incidents:
        if not (board.outage and incident.part == "broker"):
            yield ("● incident", "fail.strong"), str(incident)
    for warning in board.warnings.values():
        yield ("▲ warning", "warn.strong"), warning


def spending(board: Board) -> str:
    today, held = board.spent.today, sum(board.spent.held.values())
    if not (today.messages or held):
        return ""
    return f"{today.messages:,} msgs · {ink.size(today.bytes)} · holds {held}"


def _banner(source: Source, keys: Keymap, width: int) -> Iterator[Text]:
    target = source.board.target
    if cover := source.cover:
        text = f" BUNDLE  recorded {clock_time(cover.made_at)}; nothing here is live"
    elif target.is_lab or target.source == "lab":
        text = f" LAB  a rehearsal mesh on loopback, not yours · {keys['palette']} breaks it"
    else:
        return
    banner = fitted(line(text), width)
    banner.stylize("accent.badge")
    yield banner


def _title(board: Board) -> Text:
    target = board.target
    others = f" +{len(target.urls) - 1}" if len(target.urls) > 1 else ""
    about: list[Part | None] = [
        (target.name, "bold"),
        target.urls[0] + others if target.urls else None,
        f"wire {board.facts.dialect.name}" if board.facts else None,
    ]
    return line(("meshwatch  ", "accent.strong"), joined(about))


def _mesh(board: Board) -> Text:
    """What matters most comes first, since a narrow screen cuts the end off."""
    parts = board.facts.parts if board.facts else {}
    builds = {
        subject: build if subject == "broker" else f"{subject}: {build}"
        for subject, build in sorted(board.builds.items())
        if subject == "agent" or build != BUILT_IN
    }
    service = builds.pop("service", "")
    about = [
        builds.pop("agent", ""),
        *builds.values(),
        ", ".join(f"no {name}" for name, present in parts.items() if not present),
        service,
        ", ".join(name for name, present in parts.items() if present),
    ]
    return joined((text, "muted") for text in about if text)


def _pace(source: Source, now: float) -> Text:
    board = source.board
    if source.cover:
        return line((counted(len(board.rows), "check"), "muted"))
    sweep = f"sweep {board.sweep.number}" if board.sweep else "starting"
    if board.paused:
        return line((f"{sweep} ", "muted"), (" PAUSED ", "warn.badge"))
    if board.sweep is None:
        return line((sweep, "muted"))
    ago = now - board.sweep.at
    return line((f"{sweep} · {'just now' if ago < 1 else f'{span(ago)} ago'}", "muted"))


def _at_most(count: int, text: str, width: int, lead: Text) -> list[Text]:
    lines = list(islice(wrapped(line(text), width, lead), count + 1))
    if len(lines) > count:
        lines[count - 1 :] = [line(lines[count - 1], " ", lines[count].plain.strip(), "…")]
    return lines
