"""No record holds a signature, and each still tells how its signatures fared."""

import base64
import json
from dataclasses import replace
from urllib.parse import quote

import pytest
from click.testing import CliRunner

from meshwatch.cli.main import main
from meshwatch.console.lines import RawMessage, Signature
from meshwatch.model.result import Message, Step
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.text import brief, redact
from meshwatch.model.timeline import Run
from meshwatch.protocol import envelope, signing
from meshwatch.protocol.dialect import V0_2, V0_3
from meshwatch.protocol.jsontext import encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.snapshots.normalise import normalise
from meshwatch.store.baseline import load_baseline
from meshwatch.store.bundle import read_bundle, write_bundle
from meshwatch.store.history import History
from meshwatch.tui.check.envelopes import ExaminedMessage
from meshwatch.wire.tap import MAX_BODY, Tap
from tests.signatures import signatures_in
from tests.support import make_result

KEY = KeyPair(bytes(range(32)))
VOUCH = signing.sign_document({"node": KEY.public}, KEY, signing.VOUCH_TAG)
GOOD = envelope.build("request", KEY, payload={"vouch": VOUCH})
UNTAGGED = signing.sign_document(GOOD, KEY, signing.NO_TAG)
WITH_NULL = GOOD | {"sig": envelope.sign(GOOD | {"to": None}, KEY)["sig"]}


def b64(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def url64(raw):
    return signing.to_base64url(raw)


def framed(raw):
    return json.dumps({"from": KEY.public, "sig": url64(raw)})


SPELLINGS = {
    "bare": lambda raw: json.dumps(url64(raw)),
    "under any name": lambda raw: json.dumps({"proof": [b64(raw)]}),
    "hex": lambda raw: json.dumps({"proof": raw.hex()}),
    "slashes escaped": lambda raw: json.dumps([b64(raw)]).replace("/", "\\/"),
    "as .NET escapes": lambda raw: json.dumps([b64(raw)]).replace("+", "\\u002B"),
    "every letter escaped": lambda raw: '"' + "".join(f"\\u{ord(c):04x}" for c in b64(raw)) + '"',
    "in a string in a string": lambda raw: json.dumps(json.dumps(framed(raw))),
    "quotes escaped": lambda raw: json.dumps(f'"{url64(raw)}"').replace('\\"', "\\u0022"),
    "on a line of its own": lambda raw: json.dumps(f"signed\n{url64(raw)}\n"),
    "in a query": lambda raw: json.dumps(f"/door?proof={quote(b64(raw), safe='')}&a=b"),
    "in a path": lambda raw: json.dumps(f"http://localhost/v1/door/{url64(raw)}/open"),
    "URL-encoded": lambda raw: json.dumps(quote(framed(raw))),
    "in base64": lambda raw: json.dumps({"message": {"data": b64(framed(raw))}}),
    "in base64 twice": lambda raw: json.dumps(b64(json.dumps({"data": b64(framed(raw))}))),
    "in base64 after bytes": lambda raw: json.dumps(b64(b"\xff\x00" + framed(raw).encode())),
    "in base64 with a prefix": lambda raw: json.dumps("v1_" + b64(framed(raw))),
    "in hex": lambda raw: json.dumps(framed(raw).encode().hex()),
}


def recorded(data, direction="in"):
    tap = Tap()
    tap.record(direction, "nats", "link", "subject", data if type(data) is bytes else encode(data))
    return tap.messages[0]


def page(message, dialect=V0_3):
    return " ".join(it.plain for it in ExaminedMessage(message, dialect, {}).page(400))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_no_spelling_hides_a_signature_and_json_stays_json(spell):
    for number in range(100):
        raw = KEY.sign(b"%d" % number)
        safe = redact(spell(raw))
        json.loads(safe)
        assert safe != spell(raw)
        assert not signatures_in(safe)
        assert url64(raw)[50:70] not in safe
        assert redact(safe) == safe


def test_a_signature_written_as_numbers_is_removed():
    written = {"sig": {"type": "Buffer", "data": list(KEY.sign(b""))}}
    assert json.loads(redact(json.dumps(written))) == {"sig": {"type": "Buffer", "data": []}}


@pytest.mark.parametrize(
    "text",
    [
        f"$JS.API.CONSUMER.INFO.MESH_INBOX_{KEY.public}.meshwatch-witness-0123456789-{KEY.public}",
        "/home/Some-User/Projects/AgentMesh/deployments/production/eu-west-1/broker/node-2/files",
        "x" * 86,
        "0123456789abcdef" * 4,
        b64("A cursor or a file that is only text, and so has nothing at all to hide."),
        b64(bytes(range(256))[128:] * 4),
    ],
)
def test_what_is_no_signature_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize("wrap", [str, b64])
def test_a_cut_leaves_too_little_to_complete(wrap):
    text = wrap(json.dumps({"proof": GOOD["sig"]}))
    for kept in range(len(text) - 30, len(text)):
        body = recorded((" " * (MAX_BODY - kept) + text).encode()).body.strip()
        if wrap is b64:
            body = base64.b64decode(body[: len(body) // 4 * 4]).decode()
        assert GOOD["sig"][:60] not in body + brief(text, kept)


@pytest.mark.parametrize(
    ("sent", "dialect", "said", "masked"),
    [
        (GOOD, V0_3, "✓ The signature verifies", "<sig valid>"),
        (UNTAGGED, V0_2, "only wire 0.2 accepts", "<sig valid, untagged>"),
        (UNTAGGED, V0_3, "not verify. It was signed with no prefix", "<sig valid, untagged>"),
        (WITH_NULL, V0_3, "`null` for an absent member (`to`)", "<sig invalid>"),
        (GOOD | {"sig": "<redacted signature: valid>"}, V0_3, "not verify", "<sig invalid>"),
        (GOOD | {"sig": "short"}, V0_3, "not the base64url", "<sig invalid>"),
    ],
)
def test_a_screen_and_a_snapshot_still_explain_it(sent, dialect, said, masked):
    for data in (encode(sent), encode(sent).replace(b"<", b"\\u003c").replace(b"_", b"\\u005f")):
        message = recorded(data)
        assert not signatures_in(message.body + page(message))
        assert message.verified is (sent is GOOD)
        assert said in page(message, dialect)
        body = normalise([replace(message, direction="out")], 0)[0]["body"]
        assert (body["sig"], body["payload"]["vouch"]["sig"]) == (masked, "<sig valid>")


def test_envelopes_in_a_list_are_judged_each_for_itself():
    message = recorded([GOOD, GOOD | {"id": "altered"}], "out")
    listed = normalise([message], 0)[0]["body"]
    assert [it["sig"] for it in listed] == ["<sig valid>", "<sig invalid>"]


def test_verify_reads_out_the_note_of_a_copy_and_never_takes_its_word():
    for sent, said in ((GOOD, "says that it verified"), (WITH_NULL, "for an absent member")):
        line = RawMessage(0, "in", "subject", encode(sent), V0_3, False).to_line(
            skip_diagnosis=False
        )
        assert (line.signature is Signature.VERIFIED) is (sent is GOOD)
        assert not signatures_in(json.dumps(line.to_json()) + line.text)
        for copy in (recorded(sent).body, line.body):
            done = CliRunner().invoke(main, ["verify", "-"], input=copy)
            assert (done.exit_code, said in done.output) == (1, True)


def test_a_bundle_of_what_an_older_release_recorded(tmp_path):
    with_token = envelope.sign(GOOD | {"token": "hunter2"}, KEY)
    bodies = [GOOD, WITH_NULL, {"data": b64(encode(GOOD))}, with_token | {"token": "<redacted>"}]
    old = [Message(0, 0, "in", "nats", "link", "subject", json.dumps(it)) for it in bodies]
    old[-1] = replace(old[-1], verbatim=False, verified=True)
    seen = json.dumps(GOOD)
    result = replace(
        make_result("c01", Status.FAIL),
        detail=seen,
        steps=(Step("it answers", False, seen, seen),),
        messages=tuple(old),
    )
    history, target = History(None), Target("prod", "config")
    history.add([(Run.of(result), result)])
    assert signatures_in(history.evidence_as_json(1))
    assert not signatures_in(page(old[0]))

    write_bundle(tmp_path / "bundle.json", target, history, load_baseline(target), seen)

    assert not signatures_in((tmp_path / "bundle.json").read_text())
    good, with_null, _, redacted = (
        read_bundle(tmp_path / "bundle.json").history.evidence(1).messages
    )
    assert "✓ The signature verifies" in page(good)
    assert "✓ The signature verifies" in page(redacted)
    assert "for an absent member" in page(with_null)
