"""`meshwatch verify`: explain the signatures of pasted envelopes."""

import re
import time
from collections.abc import Iterator
from typing import BinaryIO

import click

from meshwatch.cli.exits import Exit
from meshwatch.cli.terminal import say, warn
from meshwatch.model.errors import InputError
from meshwatch.model.text import brief, counted, printable, redact, span
from meshwatch.protocol import envelope, frames, inbound, jsontext
from meshwatch.protocol.diagnosis import Diagnosis, diagnose, recall
from meshwatch.protocol.instants import parse_instant

MAX_INPUT_BYTES = 64 * 1024 * 1024
_SHOWN_MEMBERS = ("type", "id", "from", "to", "in_reply_to", "v")

EXAMPLES = """\b
Exit 0 if every signature verifies, 1 if one does not, 2 if anything is
unreadable. Age is reported and does not change the exit code.

\b
Examples:
  meshwatch verify envelope.json
  meshwatch verify captured.jsonl
  pbpaste | meshwatch verify --bytes -
"""


@click.command("verify", epilog=EXAMPLES)
@click.argument("file", type=click.File("rb"))
@click.option("--bytes", "show_bytes", is_flag=True, help="Show what each signature must cover.")
def command(file: BinaryIO, show_bytes: bool) -> None:
    """Explain the signature of the envelope in FILE, or of each in JSON Lines. FILE may be -."""
    verified = failed = unreadable = 0
    for line, text in _documents(_read(file)):
        diagnosis = diagnose(text)
        if diagnosis.envelope is None:
            unreadable += 1
            warn(f"? line {line}: {brief(diagnosis.reason)}")
            continue
        verified += diagnosis.verifies
        failed += not diagnosis.verifies
        say(f"✓ line {line}: verifies" if diagnosis.verifies else f"✗ line {line}: does not verify")
        for label, fact in _facts(diagnosis, diagnosis.envelope, text, show_bytes):
            say(f"  {label:<13}{fact}")
    if verified + failed + unreadable > 1:
        rest = f", {unreadable} unreadable" if unreadable else ""
        say(f"{counted(verified + failed, 'envelope')}: {verified} good, {failed} bad{rest}")
    raise SystemExit(Exit.BAD_INPUT if unreadable else Exit.RED if failed else Exit.OK)


def _read(file: BinaryIO) -> str:
    data = file.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise InputError(f"the input is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"the input is not UTF-8 at byte {error.start}; save it as UTF-8"
        ) from None
    text = re.sub(r"(?m)^```\w*[ \r]*$", "", text)  # The fence of an envelope pasted from a chat.
    if not text.strip():
        raise InputError("the input is empty: give an envelope, or JSON Lines of them")
    return text


def _documents(text: str) -> Iterator[tuple[int, str]]:
    """Each envelope, on one line or several, with the line that it starts on."""
    if jsontext.parse_object(text) is not None:
        yield 1, text
        return
    first = 1
    for block in re.split(r"\n\ufeff?(?=\{)", text):
        # Not splitlines(): U+2028 and its like may stand unescaped inside a JSON string.
        lines = block.split("\n")
        filled = [(number, line) for number, line in enumerate(lines, first) if line.strip()]
        if filled and not filled[0][1].rstrip().endswith("}"):
            yield filled[0][0], block
        else:
            yield from filled
        first += len(lines)


def _facts(
    diagnosis: Diagnosis, message: jsontext.Json, text: str, show_bytes: bool
) -> Iterator[tuple[str, str]]:
    if not diagnosis.verifies:
        yield "why", brief(diagnosis.reason, 600)
    if noted := recall(message):
        then = "it verified" if noted[0] else f"it did not verify. {brief(noted[1], 600)}"
        yield "on capture", f"the note says that {then}"
    for name in _SHOWN_MEMBERS:
        if name in message:
            yield name, brief(message[name], 100)
    if told := frames.summary(message):
        yield "a2a", brief(told, 200)
    yield "age", _age(message.get("ts"))
    try:
        envelope.read(text)
    except envelope.ProtocolError as error:
        yield "shape", f"a receiver would refuse it with {error}"
    if flaw := frames.flaw(message):
        yield "shape", f"it is no proper 0.4 frame: {brief(flaw, 200)}"
    if show_bytes and diagnosis.signed_bytes is not None:
        yield "signed bytes", printable(redact(diagnosis.signed_bytes.decode()))


def _age(ts: object) -> str:
    sent, now = parse_instant(ts), time.time()
    if sent is None:
        return "unknown: `ts` is not a date and time with a zone, so a receiver would drop it"
    age = f"{span(now - sent)} old" if sent <= now else f"{span(sent - now)} in the future"
    if inbound.is_fresh(ts, now=now):
        return f"{age}, fresh"
    if inbound.is_fresh(ts, mailbox=True, now=now):
        return f"{age}: stale if sent now, though still good from a mailbox"
    return f"{age}: a receiver would drop it as stale"
