"""`meshwatch send`: the probe console without a screen."""

import asyncio
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from meshwatch.agent.answers import MessageKind
from meshwatch.cli.exits import Exit
from meshwatch.cli.options import Seconds, choice
from meshwatch.cli.target_options import TargetChoice, target_options
from meshwatch.cli.terminal import on_interrupt, say, warn
from meshwatch.console.compose import read_json
from meshwatch.console.console import Console
from meshwatch.console.draft import PRESETS, BadDraft, Draft, Field
from meshwatch.console.lines import CallOutcome, Ending, TranscriptLine, abridged
from meshwatch.console.script import SCRIPTS, Script
from meshwatch.console.transcript import Transcript
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.model.text import brief, clock_time, counted, printable
from meshwatch.protocol import frames, jsontext
from meshwatch.protocol.keys import KeyPair
from meshwatch.reports.text import describe_target

BACKLOG = 200_000
MOST_ROWS, LONGEST_ROW = 200, 2000
EXAMPLES = """\b
Examples:
  meshwatch send request --lab
  meshwatch send request '{"offering": "echo", "input": "hi"}' --to KEY
  meshwatch send describe --to orders --target prod --live
  meshwatch send request --error RATE_LIMITED --format jsonl
  meshwatch send emit --to orders.created --file order.json --lab --twice
  meshwatch send custom - --captured --to mesh.registry.discover < envelope.json

\b
Exit: 0 answered or sent, 1 an error, a bad answer or a failure to send,
2 refused input, 3 no answer or no final one, 130 interrupted.
"""


@click.command("send", epilog=EXAMPLES)
@click.argument("preset", type=choice(*PRESETS), metavar="PRESET")
@click.argument("payload", required=False)
@click.option("--file", metavar="PATH", help="Read the payload from a file; - is stdin.")
@click.option(
    "--to",
    "--subject",
    "address",
    metavar="ADDRESS",
    help="An agent's name, key or handle, an event's domain.type, or a subject.",
)
@click.option(
    "--task", "--in-reply-to", "about", metavar="ID", help="What to cancel or respond to."
)
@click.option("--captured", is_flag=True, help="Renew a custom envelope's sender, id and time.")
@click.option("--unsigned", is_flag=True, help="Leave the signature off.")
@click.option("--altered", is_flag=True, help="Change the envelope after signing it.")
@click.option("--twice", is_flag=True, help="Send the same bytes twice.")
@click.option(
    "--wire",
    type=choice("0.3", "0.4"),
    help="For a call to an agent.  [default: 0.4 only where the mesh takes no other]",
)
@click.option("--wait", type=Seconds(), metavar="S", help="Seconds to bear silence, or to listen.")
@click.option("--live/--dry-run", default=None, help="Really send it.  [default: only on the lab]")
@click.option("--readonly", is_flag=True, help="Forbid a live send.")
@click.option("--simulate", type=choice(*SCRIPTS), help="How a dry run answers.")
@click.option("--error", metavar="CODE", help="A dry run answers with this error.")
@click.option("--fixture", metavar="PATH", help="A dry run answers with the JSON in this file.")
@click.option("--format", "form", type=choice("text", "jsonl"), default="text")
@target_options()
def command(
    where: TargetChoice,
    live: bool | None,
    readonly: bool,
    simulate: str | None,
    error: str | None,
    fixture: str | None,
    form: str,
    **typed: Any,
) -> None:
    """Send one message by hand, and show all that answers it.

    PRESET is register, discover, request, stream, respond, emit, subscribe, describe, cancel,
    a2a or custom. PAYLOAD is JSON, or - for stdin; without it the preset's example is sent.
    Outside the lab this is a dry run, which contacts nothing, unless you say --live.
    """
    script, target = _script(simulate, error, fixture), where.resolve()
    if live and script:
        raise InputError("--simulate, --error and --fixture script a dry run: drop them or --live")
    if live and readonly:
        raise InputError("--readonly forbids a live send")
    if live is None:
        live = (where.lab or target.is_lab) and not (readonly or script)
    draft = _draft(**typed)
    with where.opened() if live else nullcontext(target) as target:
        if typed["address"] is None and not draft.address and PRESETS[draft.preset].address:
            stand_in = "" if live else KeyPair.generate().public
            draft = replace(draft, address=target.echo_target or stand_in)
        draft = replace(draft, wait=draft.wait or target.patience)
        printer = _json_line if form == "jsonl" else _text_line
        if form == "text" and sys.stdout.isatty():
            printer = _for_a_terminal
        code = asyncio.run(_send(target, draft, None if live else script or Script(), printer))
    sys.exit(code)


async def _send(
    target: Target, draft: Draft, script: Script | None, printer: Callable[[TranscriptLine], str]
) -> Exit:
    def stop() -> None:
        console.transcript.cut_backlog()
        stopping.append(asyncio.ensure_future(console.cancel()))

    def write(line: TranscriptLine) -> None:
        try:
            say(printer(line))
        except (click.exceptions.Exit, InputError) as error:
            if isinstance(error, InputError):
                warn(str(error))
            stop()  # Nobody can read on, but the clean-up must still run.

    stopping: list[asyncio.Future[None]] = []
    console = Console(target, Transcript(write, BACKLOG))
    try:
        console.check(draft, script)
    except BadDraft as refusal:
        flags = {Field.ADDRESS: " (--to)", Field.REFERENCE: " (--task or --in-reply-to)"}
        raise InputError(f"{refusal}{flags.get(refusal.field, '')}") from None
    on_interrupt(stop)
    if script is None:
        warn(printable(f"sending live to {describe_target(target)}"))
    try:
        outcome = await console.send(draft, script)
    finally:
        clean = await console.close()
    if skipped := console.transcript.skipped:
        console.transcript.say(f"{counted(skipped, 'line')} dropped", simulated=bool(script))
        await console.transcript.flush()
    return _exit_of(outcome) if clean else Exit.RED


def _draft(
    preset: str,
    payload: str | None,
    file: str | None,
    address: str | None,
    about: str | None,
    captured: bool,
    **switches: Any,
) -> Draft:
    shape, draft = PRESETS[preset], Draft.example(preset)
    if payload is not None and file is not None:
        raise InputError("give the payload as an argument or with --file, not both")
    given = {
        "payload": (shape.body, payload if file is None else file),
        "--to": (shape.address, address),
        "--task or --in-reply-to": (shape.reference, about),
        "--captured": (preset == "custom", captured or None),
    }
    for name, (taken, value) in given.items():
        if value is not None and not taken:
            raise InputError(f"{preset} takes no {name}")
    if file is not None or payload == "-":
        payload = _read(file or "-")
    if preset == "custom" and payload is not None and address is None:
        raise InputError("a custom envelope needs its subject: give --subject")
    draft = Draft(
        preset,
        draft.address if address is None else address,
        about or "",
        draft.body if payload is None else payload,
    )
    if captured and isinstance(original := read_json(draft.body, Field.BODY, "envelope"), dict):
        draft = Draft.captured(draft.address.strip(), original)
    return replace(draft, **switches)


def _script(simulate: str | None, error: str | None, fixture: str | None) -> Script | None:
    details = {"error": error, "fixture": fixture}
    kinds = {kind for kind, it in details.items() if it is not None} | {simulate} - {None}
    if len(kinds) > 1:
        raise InputError("a dry run has one answer: choose one of --simulate, --error, --fixture")
    if not kinds:
        return None
    if (kind := str(kinds.pop())) in details and details[kind] is None:
        raise InputError(f"--simulate {kind} needs --{kind}")
    return Script.read(kind, error or "" if fixture is None else _read(fixture))


def _read(path: str) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            data = file.read(jsontext.MAX_BYTES + 1)
        if len(data) > jsontext.MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {jsontext.MAX_BYTES} bytes")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _text_line(line: TranscriptLine) -> str:
    lead = f"{clock_time(line.at)} {'simulated ' if line.simulated else ''}{line.arrow}"
    if line.direction is None:
        return f"{lead} {line.text}"
    verdict = line.signature.label if line.signature else ""
    why = f"\n{'':{len(lead)}} {line.why}" if line.why else ""
    return f"{lead} {line.kind:<7} {verdict:<11} {line.gist}{why}"


def _for_a_terminal(line: TranscriptLine) -> str:
    """What was received is indented below its line, and not cut to fit in it."""
    message = jsontext.parse_object(line.body) if line.direction == "in" else None
    content = message and (message.get("error") or message.get("payload"))
    is_minor = line.kind in (MessageKind.ACCEPT, MessageKind.CHUNK) or line.repeat
    if is_minor or not isinstance(content, dict | list):
        return _text_line(line)
    rows = json.dumps(content, indent=2, ensure_ascii=False).split("\n")
    if len(rows) > MOST_ROWS:
        rows[MOST_ROWS:] = [f"… {len(rows) - MOST_ROWS} more lines; --format jsonl has them all"]
    topic = abridged(line.subject or "") if line.kind is MessageKind.EVENT else ""
    about = frames.summary(message or {}) or topic
    heading = _text_line(replace(line, text=brief(about))).rstrip()
    return "\n".join([heading, *(f"    {printable(row, LONGEST_ROW)}" for row in rows)])


def _json_line(line: TranscriptLine) -> str:
    return printable(json.dumps(line.to_json()))


def _exit_of(outcome: CallOutcome) -> Exit:
    if outcome.ending is Ending.CANCELLED:
        return Exit.INTERRUPTED
    if outcome.ending.is_red:
        return Exit.RED
    return Exit.OK if outcome.ending.is_good else Exit.INCONCLUSIVE
