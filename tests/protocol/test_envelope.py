import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol import envelope, signing
from meshwatch.protocol.dialect import V0_2
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import canonical, encode
from meshwatch.protocol.keys import KeyPair
from tests.protocol.strategies import json_values, key_pairs

KEY = KeyPair(bytes(32))
REQUIRED = ["v", "id", "type", "ts", "from", "trace"]


def refusal(message):
    with pytest.raises(ProtocolError) as refused:
        envelope.read_verified(encode(message))
    return refused.value.code


@given(st.sampled_from(envelope.TYPES), key_pairs, json_values)
def test_a_built_envelope_survives_the_wire(kind, key, payload):
    built = envelope.build(kind, key, payload=payload)
    assert envelope.read_verified(encode(built)) == built
    assert ("payload" in built) == (payload is not None)


@given(st.sampled_from([*REQUIRED, "payload", "to", "sig"]), json_values)
def test_any_change_to_a_signed_envelope_is_refused(name, value):
    built = envelope.build("request", KEY, payload="five words are too long")
    assert canonical(built | {name: value}) != canonical(built)
    codes = {"INVALID_ENVELOPE", "INVALID_VERSION", "IDENTITY_MISMATCH"}
    assert refusal(built | {name: value}) in codes


@pytest.mark.parametrize("name", REQUIRED)
def test_a_required_member_is_required_even_when_signed(name):
    draft = envelope.draft("request", KEY.public)
    del draft[name]
    assert refusal(envelope.sign(draft, KEY)) == "INVALID_ENVELOPE"


def test_another_major_version_is_refused():
    assert refusal(envelope.build("request", KEY, v="1.0.0")) == "INVALID_VERSION"


def test_only_wire_0_2_takes_an_untagged_signature():
    untagged = signing.sign_document(envelope.draft("emit", KEY.public), KEY, signing.NO_TAG)
    assert envelope.verifies(untagged, V0_2)
    assert refusal(untagged) == "IDENTITY_MISMATCH"


def test_an_answer_continues_its_request():
    request = envelope.build("request", KeyPair.generate())
    answer = envelope.answer(request, KEY)
    assert (answer["to"], answer["in_reply_to"]) == (request["from"], request["id"])
    assert answer["trace"]["trace_id"] == request["trace"]["trace_id"]
    assert answer["trace"]["parent_span_id"] == request["trace"]["span_id"]


def test_ids_are_distinct_uuids_of_version_7():
    ids = {envelope.new_id() for _ in range(200)}
    assert len(ids) == 200
    assert {uuid.UUID(id).version for id in ids} == {7}


def test_a_request_that_no_answer_could_name_is_not_an_envelope():
    assert refusal(envelope.build("request", KEY) | {"id": "\ud800"}) == "INVALID_ENVELOPE"
