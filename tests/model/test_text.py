import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.model.text import Secret, brief, printable, redact
from meshwatch.protocol.credentials import mint_jwt
from meshwatch.protocol.keys import KeyPair


@given(st.text(st.characters()))
def test_printable_text_holds_nothing_that_a_terminal_would_obey(text):
    shown = printable(f"{text}\x1b]52;c;\x07\u202e\x9b\ud800")
    assert not {unicodedata.category(it) for it in shown} & {"Cc", "Cf", "Cs", "Zl", "Zp"}


@given(st.text())
def test_escaped_json_is_still_the_same_json(text):
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


def test_secrets_are_blanked_by_shape_and_by_name_and_public_keys_are_not():
    key = KeyPair.generate()
    seed, jwt = key.reveal_seed(), mint_jwt(key, key.public, {})
    nested = json.dumps({"access_token": "t0ken"})
    text = brief(
        {"a": seed, "b": f"Bearer {jwt}", "body": nested, "token": 'q"uoted', "id": key.public},
        9999,
    )
    assert not any(secret in text for secret in (seed, jwt, "t0ken", "uoted"))
    assert key.public in text
    assert redact("wss://me:hunter2@mesh.invalid") == "wss://<redacted>@mesh.invalid"
    assert "hunter2" not in f"{Secret('hunter2')} {key!r}"


@pytest.mark.parametrize(
    "text",
    [
        '{"accessToken": "s3cr3t"}',
        '{"api_key":"s3cr3t"}',
        '{"X-Api-Key": "s3cr3t"}',
        '{"clientSecret": "s3cr3t", "PRIVATE_KEY": "s3cr3t"}',
        '{"Authorization": "Basic s3cr3t"}',
        json.dumps({"body": '{"refreshToken": "s3cr3t"}'}),
        "it sent Bearer s3cr3t.",
        "it sent bearer s3cr3t",
        "API_KEY=s3cr3t ./start",
        "{'password': 's3cr3t'} { accessToken: 's3cr3t' }",
        "authorization: token-s3cr3t",
        "see https://mesh.invalid/a?b=1&apikey=s3cr3t&c=2",
        "nats://me:part@s3cr3t@mesh.invalid",
    ],
)
def test_a_secret_is_blanked_however_its_name_is_spelled(text):
    assert "s3cr3t" not in redact(text)
    assert redact(redact(text)) == redact(text)


def test_what_only_sounds_secret_is_kept():
    text = '{"nextPageToken": "50", "public_key": "U", "key": "k", "note": "a bearer token."}'
    assert redact(text) == text
    assert redact("Bearer opaque, not a Bearer token") == "Bearer <redacted>, not a Bearer token"
