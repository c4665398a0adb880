import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol import manifest, signing
from meshwatch.protocol.dialect import V0_2
from meshwatch.protocol.keys import KeyPair
from tests.protocol.strategies import json_objects, json_values, key_pairs

TAGS = [
    signing.ENVELOPE_TAG,
    signing.VOUCH_TAG,
    signing.ROOM_TAG,
    signing.ALLOWANCE_TAG,
    signing.NO_TAG,
]


@given(st.binary())
def test_base64url_round_trips(raw):
    assert signing.from_base64url(signing.to_base64url(raw)) == raw


@pytest.mark.parametrize("text", ["QQ==", "a+b/", "QQ\n", "A", None])
def test_other_spellings_are_not_base64url(text):
    with pytest.raises(ValueError):
        signing.from_base64url(text)


@given(json_objects, key_pairs, st.sampled_from(TAGS))
def test_a_document_verifies_under_its_own_tag_only(document, key, tag):
    signed = signing.sign_document(document, key, tag)
    assert [it for it in TAGS if signing.document_verifies(signed, key.public, it)] == [tag]
    assert signing.sign_document(signed, key, tag) == signed


@given(json_values, json_values)
def test_nothing_else_passes_for_a_signer_or_a_signature(signer, sig):
    assert not signing.document_verifies({"sig": sig}, signer, signing.ENVELOPE_TAG)
    assert not signing.statement_verifies("said", signer, sig)
    assert not signing.roster_verifies({"owner_key": signer, "sig": sig, "note": "\ud800"})
    assert not manifest.key_claim_verifies({"id": signer, "trust": sig})


@given(st.text(), key_pairs)
def test_a_statement_verifies_as_it_stands(statement, key):
    signature = signing.sign_statement(statement, key)
    assert signing.statement_verifies(statement.encode(), key.public, signature)
    assert not signing.statement_verifies(f"{statement} ", key.public, signature)
    assert not signing.statement_verifies(statement, key.public, signature.rstrip("="))


def test_only_wire_0_2_takes_an_untagged_vouch():
    node = KeyPair.generate()
    untagged = signing.sign_document(manifest.vouch(node, "agent"), node, signing.NO_TAG)
    assert manifest.vouch_verifies(untagged, V0_2)
    assert not manifest.vouch_verifies(untagged)


def test_a_key_claim_refuses_a_part_with_a_newline():
    with pytest.raises(ValueError, match="one line"):
        manifest.key_claim_bytes({"id": "a", "encryption_key": "b\nc"}, "now")
