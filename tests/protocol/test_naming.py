import base64
import time

import nkeys
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol import naming
from meshwatch.protocol.instants import instant
from meshwatch.protocol.keys import KeyKind, KeyPair

HANDLE = "Coder.ana@people.test"
ISSUER = "https://registrar.test"
SIGNER = KeyPair(bytes(32), KeyKind.ACCOUNT)
AGENT = KeyPair(bytes([1]) * 32)


def flaws_of_card(**changes):
    card = naming.card(HANDLE, AGENT.public, ISSUER, "Ana") | changes
    answer = naming.sign_answer("card", card, SIGNER)
    return list(naming.flaws(answer, "card", HANDLE.upper(), f"{ISSUER}/", [SIGNER.public]))


def test_a_rehome_request_is_signed_as_another_library_would_sign_it():
    request = naming.rehome_request(HANDLE, " https://New.test/ ", AGENT, at=0)
    statement = f"pan-rehome-v1:{HANDLE}:https://new.test:1970-01-01T00:00:00.000Z"
    theirs = nkeys.from_seed(AGENT.reveal_seed().encode()).sign(statement.encode())
    assert request["signature"] == base64.b64encode(theirs).decode()
    assert request["new_registrar"] == "https://new.test"


def test_a_pairing_code_is_signed_in_upper_case():
    assert naming.pair_statement(" ab1-2cd", "UKEY") == "pan-pair-v1:AB1-2CD:UKEY"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"presence": None, "unheard_of": "Chloë"}, []),
        ({"expires_at": None, "registrar": None}, []),
        ({"handle": "other.ana@people.test"}, ["handle"]),
        ({"handle": 7}, ["handle"]),
        ({"registrar": "https://other.test"}, ["issuer"]),
        ({"expires_at": "tomorrow"}, ["expiry"]),
    ],
)
def test_flaws_of_a_signed_card(changes, expected):
    assert flaws_of_card(**changes) == expected


def test_expiry_has_a_minute_of_grace():
    assert flaws_of_card(expires_at=instant(time.time() - 30)) == []
    assert flaws_of_card(expires_at=instant(time.time() - 90)) == ["expiry"]


def test_a_referral_must_name_its_issuer():
    referral = naming.referral(HANDLE, "https://new.test", ISSUER, "Ana")
    del referral["from"]
    answer = naming.sign_answer("referral", referral, SIGNER)
    assert list(naming.flaws(answer, "referral", HANDLE, ISSUER, [SIGNER.public])) == ["issuer"]


@pytest.mark.parametrize(("age", "fresh"), [(0, True), (880, True), (920, False), (-920, False)])
def test_a_statement_is_fresh_for_a_quarter_of_an_hour_either_way(age, fresh):
    assert naming.is_fresh(instant(time.time() - age)) is fresh


def test_either_form_of_a_key_set_is_read():
    published = naming.key_set(ISSUER, ["new", "old"])
    assert [entry["status"] for entry in published["key_set"]] == ["current", "retired"]
    for form in ("keys", "key_set"):
        assert naming.published_keys({form: published[form]}) == ["new", "old"]


@pytest.mark.parametrize("text", ["", "ana@x.test", ".ana@x.test", "a.b@", "a b.c@x", "a.b@c@d"])
def test_text_that_is_no_handle(text):
    assert not naming.is_handle(text)


MEMBERS = st.sampled_from(
    [
        *("card", "registrar_key", "registrar_sig", "handle", "registrar", "expires_at"),
        *("endpoints", "links", "keys", "key_set", "protocol", "agent_id"),
    ]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(MEMBERS, inner, max_size=4),
    max_leaves=10,
)


@given(st.dictionaries(MEMBERS, ANYTHING))
def test_an_answer_of_any_shape_is_flawed_and_raises_nothing(answer):
    assert naming.flaws(answer, "card", HANDLE, ISSUER, naming.published_keys(answer))
    assert naming.agent_key(answer) is None
    assert naming.card_link(answer) is None


def test_routes_and_statements_are_spelled_as_the_specification_has_them():
    assert naming.resolve_url("https://r", "a") == "https://r/api/resolve?handle=a"
    assert naming.KEYS_PATH == "/api/registrar-key"
    assert naming.WEBFINGER_PATH == "/.well-known/webfinger"
    assert naming.webfinger("a", "href")["links"][0]["rel"] == "urn:pan:card"
    assert naming.rehome_statement("a", "https://r", "now") == "pan-rehome-v1:a:https://r:now"
    assert naming.DELEGATE_HEADER.lower() == "x-delegate-secret"
