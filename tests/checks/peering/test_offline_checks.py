"""t01 and t09 go red on implementations that are wrong yet agree with themselves."""

import ast
import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from meshwatch.checks.peering import second_opinion
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.protocol import attestation, envelope, jsontext, signing
from tests.support import run_check

right_flaw = attestation.flaw


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options).encode()


def leaving_out(name):
    def signed_bytes(document, tag):
        covered = {k: v for k, v in document.items() if k not in ("sig", name)}
        return tag.encode() + jsontext.canonical(covered)

    return [(signing, "signed_bytes", signed_bytes)]


def overlooking(reason):
    def flaw(*arguments):
        found = right_flaw(*arguments)
        return None if found == reason else found

    return [(attestation, "flaw", flaw)]


def verifying(verifies):
    return [(envelope, "verifies", lambda document, dialect=None: verifies(document))]


def signed(document, tag=signing.ENVELOPE_TAG):
    return signing.document_verifies(document, document.get("from"), tag)


ESCAPES_TEXT = [(signing, "canonical", lambda value: compact(value, sort_keys=True))]
UNSORTED = [(signing, "canonical", lambda value: compact(value, ensure_ascii=False))]
PADDED_BASE64 = [
    (signing, "to_base64url", lambda raw: base64.urlsafe_b64encode(raw).decode()),
    (signing, "from_base64url", lambda text: base64.urlsafe_b64decode(f"{text}==")),
]
WRONG = {
    "t01 wrong prefix": [(envelope, "ENVELOPE_TAG", "agentmesh-envelope-v1")],
    "t01 no prefix": [(envelope, "ENVELOPE_TAG", "")],
    "t01 escapes text": ESCAPES_TEXT,
    "t01 unsorted": UNSORTED,
    "t01 sorts by code point": [
        (signing, "canonical", lambda value: compact(value, sort_keys=True, ensure_ascii=False))
    ],
    "t01 padded base64": PADDED_BASE64,
    "t01 leaves meta unsigned": leaving_out("meta"),
    "t01 leaves unknown members unsigned": leaving_out("note"),
    "t01 believes everything": verifying(lambda document: True),
    "t01 believes nothing": verifying(lambda document: False),
    "t01 takes unsigned": verifying(lambda document: "sig" not in document or signed(document)),
    "t01 takes untagged": verifying(lambda document: signed(document) or signed(document, "")),
    "t01 drops nulls": verifying(
        lambda document: signed({k: v for k, v in document.items() if v is not None})
    ),
    "t09 tagged": [(attestation, "NO_TAG", signing.VOUCH_TAG)],
    "t09 wrong type": [(attestation, "TYPE", "agentmesh-attestation-v1")],
    "t09 escapes text": ESCAPES_TEXT,
    "t09 unsorted": UNSORTED,
    "t09 padded base64": PADDED_BASE64,
    "t09 leaves claims unsigned": leaving_out("claims"),
    "t09 skips the signature": overlooking("bad signature"),
    "t09 skips the expiry": overlooking("expired"),
    "t09 skips the type": overlooking("unknown type"),
    "t09 skips the subject": overlooking("another subject"),
}


@pytest.mark.parametrize("id", ["t01", "t09"])
async def test_passes_with_no_target_and_no_traffic(id):
    result = await run_check(Target(), id)
    assert (result.status, result.messages) == (Status.PASS, ()), result.detail


@pytest.mark.parametrize("name", WRONG)
async def test_fails_on_a_wrong_implementation(name, monkeypatch):
    for change in WRONG[name]:
        monkeypatch.setattr(*change)
    result = await run_check(Target(), name.split()[0])
    assert result.status is Status.FAIL, result.detail


def test_the_second_opinion_imports_nothing_of_ours():
    tree = ast.parse(Path(second_opinion.__file__).read_text())
    imports = [it for it in ast.walk(tree) if isinstance(it, ast.Import | ast.ImportFrom)]
    assert imports
    assert not [it for it in map(ast.unparse, imports) if "meshwatch" in it or "rfc8785" in it]


@pytest.mark.skipif(shutil.which("node") is None, reason="needs Node")
def test_the_known_answers_are_what_node_makes():
    script = Path(__file__).parents[3] / "scripts" / "make-known-answers.mjs"
    made = subprocess.run(["node", script], capture_output=True, check=True).stdout
    assert made == Path(second_opinion.__file__).with_name("known_answers.json").read_bytes()
