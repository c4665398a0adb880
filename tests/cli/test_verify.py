import json
import time

import pytest
from click.testing import CliRunner

from meshwatch.cli import verify as verify_module
from meshwatch.cli.main import main
from meshwatch.protocol import envelope, frames, signing
from meshwatch.protocol.instants import instant
from meshwatch.protocol.keys import KeyPair
from tests.support import meshwatch

KEY = KeyPair.generate()
GOOD = envelope.build("request", KEY, payload={"text": "one\u2028two", "rows": [{"a": 1}]})
UNTAGGED = signing.sign_document(GOOD, KEY, signing.NO_TAG)


def line(message):
    return json.dumps(message, ensure_ascii=False)


def verify(data, *options):
    return CliRunner().invoke(main, ["verify", *options, "-"], input=data, catch_exceptions=False)


def test_a_0_4_frame_is_described_and_its_flaw_named():
    frame = frames.call(KEY, KEY.public, "GetTask", {"id": "t1"}, task_id="t1")
    done = verify(line(frame))
    assert done.exit_code == 0
    assert "a2a          GetTask of task t1" in done.stdout
    assert "no proper 0.4 frame: a 0.4 frame must not carry `task_id`" in done.stdout


def test_half_an_emoji_is_found_and_explained():
    draft = envelope.draft("request", KEY.public, payload={"rows": ["ok", "cut \ud83d"]})
    as_javascript_does = json.dumps(draft, separators=(",", ":"), sort_keys=True)
    signature = KEY.sign(f"agentmesh-envelope-v1\n{as_javascript_does}".encode())
    done = verify(json.dumps(draft | {"sig": signing.to_base64url(signature)}))
    assert done.exit_code == 1
    assert "written as an escape. U+D83D in `payload.rows[1]` is half an emoji" in done.stdout


def test_a_file_saved_on_windows_verifies(tmp_path):
    path = tmp_path / "pasted.json"
    path.write_text(f" {json.dumps(GOOD, indent=2)} \n\n", encoding="utf-8-sig", newline="\r\n")
    done = meshwatch("verify", path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("✓ line 1: verifies\n")
    assert KEY.public in done.stdout


@pytest.mark.parametrize(
    "text",
    [
        f"{line(GOOD)}\n{line(GOOD)}",
        f"\r\n  {line(GOOD)} \r\n\r\n  {line(GOOD)}\r\n",
        f"\ufeff{line(GOOD)}\n\ufeff{line(GOOD)}\n",
        f"{json.dumps(GOOD, indent=2)}\n{json.dumps(GOOD, indent=4)}\n",
        f"```json\r\n{line(GOOD)}\r\n{json.dumps(GOOD, indent=2)}\r\n```\r\n",
    ],
    ids=["lines", "spaced", "joined files", "pretty", "fenced"],
)
def test_several_envelopes_are_each_judged(text):
    result = verify(text)
    assert result.exit_code == 0
    assert result.stdout.endswith("2 envelopes: 2 good, 0 bad\n")


def test_one_bad_signature_exits_1_and_names_its_line_and_mistake():
    result = verify(f"{line(GOOD)}\n\n{line(UNTAGGED)}\n{line(GOOD)}\n")
    assert result.exit_code == 1
    assert "✗ line 3: does not verify\n  why          It was signed with no prefix" in result.stdout


@pytest.mark.parametrize(
    "broken",
    ["oops", line(GOOD)[:40], "[]", '{"sig":1,"sig":2}'],
    ids=["text", "cut", "list", "twice"],
)
def test_an_unreadable_line_exits_2_and_hides_no_other(broken):
    result = verify(f"{line(UNTAGGED)}\n{broken}\n{line(GOOD)}\n")
    assert result.exit_code == 2
    assert result.stderr.startswith("? line 2: ")
    assert result.stdout.endswith("2 envelopes: 1 good, 1 bad, 1 unreadable\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \r\n", "empty"),
        (line(GOOD).encode("utf-16"), "save it as UTF-8"),
        (json.dumps(GOOD, indent=2)[:-9], "not JSON"),
        ("[" * 100_000, "nested"),
        ("{}", "not an envelope"),
    ],
    ids=["blank", "UTF-16", "cut short", "deep", "empty object"],
)
def test_unreadable_input_exits_2(data, cause):
    result = verify(data)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_missing_or_endless_file_exits_2(tmp_path, monkeypatch):
    assert CliRunner().invoke(main, ["verify", str(tmp_path / "absent")]).exit_code == 2
    monkeypatch.setattr(verify_module, "MAX_INPUT_BYTES", 100)
    result = verify(line(GOOD))
    assert result.exit_code == 2
    assert "larger than the limit" in result.stderr


@pytest.mark.parametrize(
    ("age", "said"),
    [
        (300, "5 min old, fresh"),
        (3 * 3600, "3 h old: stale if sent now, though still good from a mailbox"),
        (30 * 86400, "30 d old: a receiver would drop it"),
        (-3 * 3600, "3 h in the future: a receiver would drop it"),
    ],
)
def test_age_is_reported_and_leaves_the_exit_code_alone(age, said):
    result = verify(line(envelope.build("emit", KEY, ts=instant(time.time() - age))))
    assert result.exit_code == 0
    assert said in result.stdout


def test_a_good_signature_on_a_bad_shape_is_remarked_on():
    result = verify(line(envelope.sign({"from": KEY.public}, KEY)))
    assert result.exit_code == 0
    assert "INVALID_ENVELOPE: `v` is missing" in result.stdout
    assert "unknown: `ts`" in result.stdout


def test_what_is_shown_holds_no_escape_and_no_seed():
    seed = KEY.reveal_seed()
    message = envelope.build("\x1b[2J\u202e", KEY, to=seed, payload={"note": seed})
    result = verify(line(message), "--bytes")
    assert 'signed bytes agentmesh-envelope-v1\\n{"from":' in result.stdout
    assert "\\u001b[2J\\u202e" in result.stdout
    assert not any(secret in result.stdout for secret in ("\x1b", "\u202e", seed))
