"""The lines at the top of every screen: which mesh this is, the verdict, and what to do now."""

import re
from collections.abc import Iterator
from itertools import islice

from rich.text import Text

from meshwatch.engine import clock
from meshwatch.engine.watcher import WatcherFailed
from meshwatch.model.check_info import totals
from meshwatch.model.errors import InputError
from meshwatch.model.text import brief, clock_time
from meshwatch.tui.keys import Keymap
from meshwatch.tui.source import DECISION_TONES, Source
from meshwatch.tui.styled import Part, apart, joined, line, shortened, wrapped
from meshwatch.verdict.decision import Decision, Reason, Verdict

_CASE = re.compile(r" \([^()]{20,}\)(?=: )")
# Where a key does what the verdict's own advice has a command for. Each is one line at 80 columns.
_NEXT_STEPS = {
    Reason.FORBIDDEN: "{next_red} shows why. Undo the deploy, then {mark} clears this. "
    "{baseline} can waive the rule.",
    Reason.LOST: "{next_red} shows what. Undo the deploy and restore it, then {mark} clears this.",
    Reason.AGENT_SILENT: "{fleet} shows which. Bring it back or undo the deploy, "
    "then {mark} clears this.",
    Reason.NOT_BACK: "{fleet} lists them. Bring them back, or {mark} accepts their loss.",
    Reason.REGRESSED: "{next_red} shows why. Undo the deploy, then {mark} clears this.",
    Reason.UNANSWERED: "{next_red} shows which. Bring it back or undo the deploy, "
    "then {mark} clears this.",
    Reason.RED: "{next_red} shows it. Its next run confirms or lifts this.",
    Reason.UNRECORDED: "{next_red} shows it. Mend it, or {baseline} records it in the baseline.",
    Reason.LOST_COVERAGE: "{next_red} shows it. Supply what it lacks, or {baseline} accepts it.",
    Reason.DRIFT: "{next_red} shows where. If the change is meant, {accept} accepts it.",
    Reason.NO_BASELINE: "If this mesh is healthy, {baseline} records one.",
    Reason.FLAPPING: "{next_red} shows the failed run. If you accept it, {mark} clears this.",
    Reason.SLOW: "Let it warm up, or undo the deploy. {mark} accepts the new pace.",
    Reason.TIGHTENED: "Put the limit back, and see what it has removed. {mark} accepts it.",
    Reason.UNREAD: "{info} lists them. See that the data is still there, then {mark} clears this.",
    Reason.ROLL: "Nothing to do yet. Every check runs again once the brokers are back.",
    Reason.STALE: "{rerun_all} runs them again.",
}


def header(
    source: Source, keys: Keymap, now: float, width: int, *, full: bool, advises: bool = True
) -> list[Text]:
    """Less than `full`, it leaves room for a check's evidence."""
    verdict = source.verdict(now)
    word, reason = verdict_words(source, verdict)
    progress = _progress(source, width)
    lines = [apart(_title(source, keys, width - progress.cell_len), progress, width)]
    lead, most = line(word, " "), 2 if full else 1
    if len(reason := shortened(reason)) > most * (width - lead.cell_len - 8):
        reason = _CASE.sub("", reason, count=1)  # So that which check and node still show.
    lines += _at_most(most, line(reason), width, lead)
    if full and advises and (advice := next_step(source, keys, verdict)):
        lines += _at_most(2, advice, width, line(("→ ", "accent")))
    told = [
        it for it in alerts(source, now, brief_cause=True) if full or it[0][1].endswith("badge")
    ]
    for number, (label, text) in enumerate(told[:most], 1):
        more = f"+{len(told) - most} ({keys['info']})" if number == most < len(told) else ""
        lines.append(apart(line(label, " ", shortened(text)), line((more, "warn")), width))
    return lines


def verdict_words(source: Source, verdict: Verdict) -> tuple[Part, str]:
    if source.cover:
        return (" RECORDED ", "muted.badge"), source.cover.verdict or "no verdict was recorded"
    reason = verdict.reason.removesuffix(f": {source.board.outage}")  # Its own line has that.
    return (f" {verdict.decision} ", f"{DECISION_TONES[verdict.decision]}.badge"), reason


def next_step(source: Source, keys: Keymap, verdict: Verdict) -> Text:
    if source.cover:
        return _with_keys("{next_red} shows the run behind it." * bool(source.causes), keys)
    if source.attached_to and source.is_away(clock.now()):
        return line(f"See to the watcher {source.attached_to}. This view resumes by itself.")
    if (
        source.takes_orders
        and source.board.paused
        and verdict.kind in (Reason.STALE, Reason.WAITING)
    ):
        return _with_keys("{pause} resumes the checks.", keys)
    if verdict.kind in _NEXT_STEPS and not source.readonly:
        return _with_keys(_NEXT_STEPS[verdict.kind], keys)
    if verdict.kind is Reason.UNKNOWN and (verdict.coverage or source.board.rollout):
        # Its own advice has the command that mends it.
        return joined([verdict.advice, _with_keys("{info} lists what is covered.", keys)], " ")
    clears = verdict.decision is Decision.ROLL_BACK and not source.readonly
    return joined([verdict.advice, _with_keys("{mark} clears this." * clears, keys)], " ")


def alerts(
    source: Source, now: float, *, brief_cause: bool = False
) -> Iterator[tuple[tuple[str, str], str]]:
    """`brief_cause` leaves out what the verdict says already."""
    board = source.board
    said = board.verdict.reason if brief_cause else ""
    if error := source.failure:
        kind = "" if isinstance(error, WatcherFailed | InputError) else f"{type(error).__name__}: "
        yield (" MONITOR STOPPED ", "fail.badge"), brief(f"{kind}{error}")
    elif source.is_quiet(now):
        yield (
            (" MONITOR SILENT ", "fail.badge"),
            f"it {'is away' if source.attached_to else 'hangs'}, so nothing here is current",
        )
    if board.outage:
        yield (" OUTAGE ", "fail.badge"), board.outage
    if board.roll and board.roll not in said:
        yield ("↻ rolling", "accent.strong"), board.roll
    for incident in board.incidents:
        if not (board.outage and incident.part == "broker"):
            is_cause = said and incident.checks[:1] == board.verdict.checks[:1] != ()
            text = str(incident).removesuffix(f": {incident.detail}" if is_cause else "")
            yield ("● incident", "fail.strong"), text
    for warning in board.warnings.values():
        if warning != said:
            yield ("▲ warning", "warn.strong"), warning


def _title(source: Source, keys: Keymap, width: int) -> Text:
    """Its end may be cut off, so what can best be spared comes last."""
    target, survey = source.board.target, source.board.survey
    about: list[Part | None]
    if cover := source.cover:
        badge = line((" BUNDLE ", "accent.badge"))
        about = [(target.name, "bold"), "nothing here is live", clock_time(cover.made_at)]
    elif target.is_lab or target.source == "lab":
        badge = line((" LAB ", "accent.badge"))
        about = ["a rehearsal, not your mesh", f"{keys['palette']} breaks it"]
    else:
        others = f" +{len(target.urls) - 1}" if len(target.urls) > 1 else ""
        badge = line(("meshwatch ", "accent.strong"))
        about = [(target.name, "bold"), shortened(target.urls[0]) + others if target.urls else None]
    if source.attached_to:  # The verdict is then the team's, and so is every order.
        about.insert(1, (f"watcher {source.attached_to}", "accent"))
    if survey and survey.task_wires:
        about.append((f"tasks on {' and '.join(it.name for it in survey.task_wires)}", "muted"))
    room = width - badge.cell_len - 2
    while len(about) > 1 and joined(about).cell_len > room:
        about.pop()
    return line(badge, " ", joined(about))


def _progress(source: Source, width: int) -> Text:
    """The operator's last marker, and how far the checks have come since."""
    board = source.board
    marker, progress = board.marker, board.verdict.progress
    parts: list[Part | None] = []
    if marker:
        when = f" {clock_time(marker.at)}" if width >= 100 else ""
        parts.append((f"⚑ {brief(marker.text, max(width // 4, 8))}{when}", "accent"))
    if board.paused:
        parts.append((" PAUSED ", "warn.badge"))
    elif progress and board.verdict.kind is Reason.WAITING:
        parts.append(str(progress))
    elif progress and progress.done < progress.total and not source.failure:
        parts.append((f"{progress.done} of {progress.total} done", "muted"))
    elif progress and not source.failure:
        parts.append((totals(row.check for row in board.rows.values()), "muted"))
    return joined(parts)


def _with_keys(template: str, keys: Keymap) -> Text:
    pieces = template.replace("}", "{").split("{")
    return line(*((keys[it], "accent.strong") if n % 2 else it for n, it in enumerate(pieces)))


def _at_most(count: int, text: Text, width: int, lead: Text) -> list[Text]:
    lines = list(islice(wrapped(text, width, lead), count + 1))
    if len(lines) > count:
        last, rest = lines[count - 1], lines[count].plain.strip()
        last.rstrip()
        lines[count - 1 :] = [line(last, " ", rest, "…")]
    return lines
