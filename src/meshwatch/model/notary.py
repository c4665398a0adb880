"""Judging a message's signatures before they are removed, so that its record still explains them.

The stock server acts for the signer of any envelope that verifies, whatever its age or type. So no
record holds a signature, the history included: each becomes a note of how it fared.
"""

import json
from collections.abc import Iterator
from dataclasses import replace

from meshwatch.model.records import dump
from meshwatch.model.result import Message, Result
from meshwatch.model.signatures import SHORTEST
from meshwatch.model.text import redact_signatures
from meshwatch.protocol.diagnosis import diagnose
from meshwatch.protocol.jsontext import BadJson, Json, dig, encode, parse
from meshwatch.protocol.signature_notes import Note, SignatureState, verdicts

# The search for the mistake behind a bad signature holds up a running check, so it is rationed.
_SEARCHES = 3
_SEARCH_BYTES = 512 * 1024


class Notary:
    """Replaces each signature with a note of whether it was valid. Use one for each run."""

    def __init__(self) -> None:
        self._searches_left = _SEARCHES
        self._forged: set[str] = set()
        """The bad signatures that we sent on purpose, which need no search."""

    def annotate(self, text: str, *, sent: bool) -> tuple[str, bool | None]:
        """`text` with a note in place of each signature whose signer is known, and for an
        envelope, whether it verified. Other signatures are left to `redact`."""
        try:
            document = parse(text)
        except BadJson:
            return text, None
        verified = False if isinstance(document, dict) and "from" in document else None
        noted, in_place = text, True
        # All are judged before any is replaced, since an outer one covers those inside.
        for signed, found in [(it, verdicts(it)) for it in _objects(document)]:
            for (*path, name), state in found.items():
                holder, note = dig(signed, *path), Note(state)
                signature = holder[name]
                if holder is document and name == "sig" and verified is not None:
                    verified = state is SignatureState.VALID
                    if state is SignatureState.INVALID:
                        note = Note(state, self._cause(text, signature, sent))
                # What is too short to be a signature stays to be seen, unless it poses as a note.
                if (poses := Note.read(signature)) or len(signature) >= SHORTEST:
                    in_place &= not poses and text.count(f'"{signature}"') == 1
                    noted = noted.replace(f'"{signature}"', f'"{note}"')
                    holder[name] = str(note)
        return noted if in_place else encode(document).decode(), verified

    def _cause(self, text: str, signature: str, sent: bool) -> str:
        if sent:
            self._forged.add(signature)
        search = self._searches_left > 0 and signature not in self._forged
        self._searches_left -= search
        return diagnose(text, search_bytes=_SEARCH_BYTES * search).reason


def without_signatures(message: Message, notary: Notary | None = None) -> Message:
    """A message that an older release recorded, as it would be recorded today."""
    body, verified = redact_signatures(message.body), message.verified
    # Where redaction had spoilt a signature, only what was found on capture counts.
    if body != message.body and (message.verbatim or verified is None):
        noted, judged = (notary or Notary()).annotate(message.body, sent=message.direction == "out")
        body, verified = redact_signatures(noted), judged
    return replace(
        message, subject=redact_signatures(message.subject), body=body, verified=verified
    )


def evidence_without_signatures(stored: str) -> str:
    """The JSON of a result, whichever release stored it."""
    if redact_signatures(stored) == stored:
        return stored
    document, notary = json.loads(stored), Notary()
    messages = [dump(without_signatures(it, notary)) for it in Result.from_json(document).messages]
    return redact_signatures(json.dumps(document | {"messages": messages}))


def _objects(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                yield from _objects(item)
