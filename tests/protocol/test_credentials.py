import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol.credentials import BadCredential, Credential, mint_jwt
from meshwatch.protocol.keys import KeyKind, KeyPair
from tests.protocol.strategies import json_values

ACCOUNT = KeyPair(bytes(32), KeyKind.ACCOUNT)
USER = KeyPair(bytes(range(32)))


def issued(nats=None, **claims):
    return Credential(mint_jwt(ACCOUNT, USER.public, nats or {}, **claims), USER)


@given(st.sampled_from(["\n", "\r\n", " \n\t", "\n\n# a remark\n"]))
def test_a_file_is_read_whatever_lies_between_its_lines(gap):
    read = Credential.parse(issued().reveal_file().replace("\n", gap))
    assert (read.jwt, read.key.public) == (issued().jwt, USER.public)


@given(st.integers(0, issued().reveal_file().index(USER.reveal_seed()) + 57))
def test_a_file_cut_short_is_refused_without_quoting_it(length):
    with pytest.raises(BadCredential) as refused:
        Credential.parse(issued().reveal_file()[:length])
    assert USER.reveal_seed()[:8] not in str(refused.value)
    assert "eyJ" not in str(refused.value)


def test_a_jwt_for_another_key_is_refused():
    with pytest.raises(BadCredential, match="another key"):
        Credential.from_parts(issued().jwt, KeyPair.generate().reveal_seed())


def test_a_credential_does_not_show_its_secrets():
    assert repr(issued()) == f"Credential(key=KeyPair({USER.public}))"


@given(json_values, json_values)
def test_claims_of_any_shape_give_an_answer(rules, expiry):
    credential = issued({"pub": {"allow": rules}, "sub": rules}, exp=expiry)
    assert credential.permits("publish", "mesh.a") in (True, False)
    assert credential.permits("subscribe", "mesh.a") in (True, False)
    assert credential.expires_at in (None, expiry)


def test_an_allow_list_is_exhaustive_and_deny_wins():
    credential = issued({"pub": {"allow": ["mesh.>"], "deny": ["mesh.admin.*"]}})
    subjects = ["mesh.event.x", "mesh.admin.x", "other"]
    assert [credential.permits("publish", it) for it in subjects] == [True, False, False]
    assert credential.permits("subscribe", "other")
