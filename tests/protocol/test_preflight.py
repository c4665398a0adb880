"""What the fixture files have no shape for: input types, defaults and odd manifests."""

import pytest
from hypothesis import given

from meshwatch.protocol import preflight
from meshwatch.protocol.dialect import V0_4
from meshwatch.protocol.envelope import ProtocolError
from tests.protocol.strategies import json_values


def refusal(payload, manifest):
    try:
        preflight.check_request(payload, manifest)
    except ProtocolError as error:
        return error.code
    return None


@pytest.mark.parametrize(
    ("given", "taken", "fits"),
    [
        ("ahoy", "text/markdown", True),
        ("ahoy", "application/json", False),
        ({"text": "ahoy"}, "text/plain", True),
        ({"depth": 4}, "text/plain", False),
        ({"depth": 4}, "Application/JSON; charset=utf-8", True),
        ({"depth": 4}, "*/*", True),
    ],
)
def test_input_must_be_of_a_type_that_the_offering_takes(given, taken, fits):
    manifest = {"skills": [{"id": "tides", "input_modes": [taken]}]}
    code = refusal({"skill": "tides", "input": given}, manifest)
    assert code == (None if fits else "CONTENT_TYPE_NOT_SUPPORTED")


def test_an_offerings_own_modes_win_over_the_cards():
    offerings = [{"id": "chart", "output_modes": ["image/png"]}, {"id": "table"}]
    manifest = {"offerings": offerings, "default_output_modes": ["text/csv"]}
    wanting = {"config": {"accepted_output": ["image/png"]}}
    assert refusal({"offering": "chart", **wanting}, manifest) is None
    assert refusal({"offering": "table", **wanting}, manifest) == "CONTENT_TYPE_NOT_SUPPORTED"


def test_the_default_cap_holds_without_a_manifest_and_zero_lifts_it():
    payload = {"input": "x" * 65_537}
    assert refusal(payload, None) == "CONTEXT_TOO_LARGE"
    assert refusal(payload, {"limits": {"max_inbound_chars": 0}}) is None


@given(json_values)
def test_a_manifest_of_any_shape_that_declares_no_type_refuses_nothing(junk):
    manifest = {"offerings": junk, "limits": junk}
    assert refusal({"offering": "tides", "input": "\ud800", "config": junk}, manifest) is None


def test_a_0_4_message_is_held_to_the_cap_and_its_text_is_text():
    manifest = {"limits": {"max_inbound_chars": 4}, "default_input_modes": ["text/plain"]}
    verdicts = [
        refusal(V0_4.request("tides", it)["payload"], manifest) for it in ("ahoy", "ahoy!", [4])
    ]
    assert verdicts == [None, "CONTEXT_TOO_LARGE", "CONTENT_TYPE_NOT_SUPPORTED"]


@pytest.mark.parametrize(
    ("stated", "fits"),
    [({"mediaType": "image/png"}, True), ({}, True), ({"mediaType": "audio/ogg"}, False)],
)
def test_a_0_4_file_is_of_the_type_that_it_states(stated, fits):
    params = {"message": {"parts": [{"raw": "AAAA", **stated}]}}
    payload = V0_4.operation("SendMessage", params)["payload"]
    assert (refusal(payload, {"default_input_modes": ["image/png"]}) is None) == fits


def test_a_0_4_operation_without_a_message_has_no_input_to_refuse():
    manifest = {"limits": {"max_inbound_chars": 1}, "default_input_modes": ["text/plain"]}
    assert refusal(V0_4.operation("GetTask", {"id": "t1"})["payload"], manifest) is None
