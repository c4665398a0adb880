import json
import socket

import pytest

from meshwatch.console.console import Console
from meshwatch.console.draft import PRESETS, BadDraft, Draft, Field
from meshwatch.console.lines import Ending, Signature
from meshwatch.console.script import SCRIPTS, Script
from meshwatch.console.transcript import Transcript
from meshwatch.model.result import Message
from meshwatch.model.target import Target
from meshwatch.protocol import envelope, subjects
from meshwatch.protocol.dialect import V0_2
from meshwatch.protocol.keys import KeyPair
from meshwatch.protocol.manifest import manifest
from tests.console.support import NESTED, SOMEONE, console_on, draft, kinds, messages

NOWHERE = Target("prod", "config", urls=("nats://127.0.0.1:1",), registrar="http://127.0.0.1:1")


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr("meshwatch.console.console.LINGER_SECONDS", 0)


@pytest.fixture
async def console():
    async with console_on(NOWHERE) as opened:
        yield opened


async def test_no_preset_or_script_makes_a_socket_or_a_file(console, monkeypatch, tmp_path):
    def forbidden(*args, **kwargs):
        pytest.fail("a dry run reached for the network")

    monkeypatch.setattr(socket.socket, "__init__", forbidden)
    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    for preset in PRESETS:
        typed = draft(preset, "echo.lab@mesh.test", reference="r1", wait=0.01)
        assert (await console.send(typed, Script())).ending.is_good, preset
    for kind in SCRIPTS:
        script = Script.read(kind, {"error": "BUSY", "fixture": "1"}.get(kind, ""))
        await console.send(draft("request", wait=0.01), script)
    assert await console.close()
    assert all(line.simulated for line in console.transcript.page().lines)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "ending", "text", "seen"),
    [
        (Script(), Ending.ANSWERED, "Answered.", ["accept", "answer"]),
        (Script.read("error", " rate_limited "), Ending.ERROR, "RATE_LIMITED", ["error"]),
        (Script("unsupported"), Ending.ERROR, "OFFERING_NOT_FOUND", ["error"]),
        (Script("silence"), Ending.NO_ANSWER, "No answer in 0.05 s.", []),
    ],
)
async def test_scripts(console, script, ending, text, seen):
    outcome = await console.send(draft("request", wait=0.05), script)
    assert (outcome.ending, kinds(console)) == (ending, ["sent", *seen])
    assert text in outcome.text


async def test_a_fixture_is_the_output_or_the_chunks(console):
    await console.send(draft("request"), Script.read("fixture", json.dumps(NESTED)))
    assert messages(console, "answer")[0]["payload"]["output"] == NESTED
    await console.send(draft("stream"), Script.read("fixture", '["a", {"b": 1}]'))
    assert [it["payload"]["data"] for it in messages(console, "chunk")] == ["a", {"b": 1}, None]


@pytest.mark.parametrize(
    ("kind", "detail"),
    [("sucess", ""), ("error", ""), ("error", "no good"), ("fixture", "{"), ("silence", "X")],
)
def test_malformed_scripts_are_refused(kind, detail):
    with pytest.raises(BadDraft):
        Script.read(kind, detail)


@pytest.mark.parametrize("preset", ["emit", "discover", "subscribe"])
def test_a_script_that_cannot_apply_is_refused(console, preset):
    with pytest.raises(BadDraft, match="cannot be answered with `unsupported`"):
        console.check(draft(preset), Script("unsupported"))


def custom(subject=subjects.DISCOVER, **members):
    return Draft("custom", subject, body=json.dumps({"type": "request", **members}))


@pytest.mark.parametrize(
    ("typed", "field", "reason"),
    [
        (draft("request", body="{"), Field.BODY, "not JSON"),
        (draft("request", body=" "), Field.BODY, "is empty"),
        (draft("request", body="[1]"), Field.BODY, "must be a JSON object"),
        (draft("request", body="{}"), Field.BODY, "needs an `offering`"),
        (draft("stream", body='{"offering": "a", "config": 1}'), Field.BODY, "`config`"),
        (draft("emit", body='"\\ud800"'), Field.BODY, "lone surrogate"),
        (draft("emit", body='{"a": 1, "a": 2}'), Field.BODY, "repeats the key"),
        (draft("emit", body="[" * 128 + "]" * 128), Field.BODY, "nested deeper"),
        (draft("emit", body=json.dumps("é" * 600_000)), Field.BODY, "the broker carries"),
        (custom(subjects.inbox(SOMEONE), payload={"input": "x" * 65_537}), Field.BODY, "65536"),
        (draft("request", ""), Field.ADDRESS, "is empty"),
        (draft("request", SOMEONE[:-1]), Field.ADDRESS, "not a public key"),
        (draft("emit", address="orders"), Field.ADDRESS, "domain.type"),
        (draft("emit", address="orders.*"), Field.ADDRESS, "wildcard"),
        (draft("subscribe", address=" "), Field.ADDRESS, "the subject is empty"),
        (draft("subscribe", twice=True), Field.SWITCHES, "no switches"),
        (draft("register", body="{}"), Field.BODY, "`name`"),
        (draft("respond"), Field.REFERENCE, "request id is empty"),
        (draft("cancel", reference="a.b"), Field.REFERENCE, "no dots"),
        (draft("cancel", reference="t", body='{"reason": "bored"}'), Field.BODY, "`reason`"),
        (draft("discover", unsigned=True, altered=True), Field.SWITCHES, "cannot be unsigned"),
        (draft("discover", wait=float("nan")), Field.WAIT, "above 0"),
        (custom(""), Field.ADDRESS, "the subject is empty"),
        (custom("a\r\nPUB b"), Field.ADDRESS, "not a subject"),
        (custom("a" * 2000), Field.ADDRESS, "longer than"),
        (custom("$JS.API.INFO"), Field.ADDRESS, "broker's own API"),
        (custom(subjects.inbox("nobody")), Field.ADDRESS, "not a public key"),
        (custom(to="nobody"), Field.BODY, "`to` is not a public key"),
        (custom(id=7), Field.BODY, "`id`"),
        (custom(subjects.DEREGISTER, payload={"agent_id": SOMEONE}), Field.BODY, "its own key"),
        (custom(subjects.bound_register("n"), **{"from": SOMEONE}), Field.BODY, "its own key"),
    ],
)
async def test_a_bad_draft_is_refused_and_not_logged(console, typed, field, reason):
    with pytest.raises(BadDraft, match=reason) as refusal:
        await console.send(typed, Script())
    assert refusal.value.field is field
    assert not console.transcript.page().lines


async def test_the_switches(console):
    for switch in ("unsigned", "altered", "twice"):
        await console.send(draft("emit", **{switch: True}), Script())
    sent = [line for line in console.transcript.page().lines if line.kind == "sent"]
    assert [(line.signature, line.repeat) for line in sent] == [
        (Signature.UNSIGNED, False),
        (Signature.INVALID, False),
        (Signature.VERIFIED, False),
        (Signature.VERIFIED, True),
    ]
    assert "altered" in sent[1].why
    assert sent[2].body == sent[3].body


async def test_a_seed_is_never_shown(console):
    seed = KeyPair.generate().reveal_seed()
    await console.send(draft("emit", body=f'["\\u0053{seed[1:]}"]'), Script())
    with pytest.raises(BadDraft) as refusal:
        await console.send(draft("request", seed), Script())
    lines = console.transcript.page().lines
    assert seed[1:] not in f"{lines} {refusal.value}"
    assert lines[1].signature is Signature.VERIFIED


def test_a_request_is_put_in_the_dialect_of_the_mesh():
    [message] = Console(Target(dialect=V0_2), Transcript()).check(draft("request"), Script())
    assert (message.envelope["v"], message.envelope["payload"]["skill"]) == ("0.2.0", "echo")


def captured(subject, body):
    return Draft.from_message(Message(0, 0.0, "out", "nats", "link", subject, body))


def test_a_captured_envelope_becomes_our_own_unless_edited(console):
    original = envelope.build("request", KeyPair.generate(), to=SOMEONE, payload=NESTED)
    typed = captured(subjects.inbox(SOMEONE), json.dumps(original))
    [ours] = console.check(typed, Script())
    assert "\u202e" not in typed.body
    assert envelope.verifies(ours.envelope)
    assert (ours.envelope["to"], ours.envelope["payload"]) == (SOMEONE, NESTED)
    assert all(ours.envelope[it] != original[it] for it in ("id", "from", "trace"))
    [edited] = console.check(custom(id="mine", ts="2020-01-01T00:00:00Z"), Script())
    assert (edited.envelope["id"], edited.envelope["ts"]) == ("mine", "2020-01-01T00:00:00Z")


def test_a_captured_registration_is_vouched_for_afresh(console):
    key = KeyPair.generate()
    original = envelope.build("register", key, payload=manifest(key.public, key, "theirs"))
    [ours] = console.check(captured(subjects.REGISTER, json.dumps(original)), Script())
    assert ours.envelope["payload"]["name"] == "theirs"
    assert key.public.encode() not in ours.data


def test_a_clipped_capture_is_refused():
    with pytest.raises(BadDraft, match="not a whole envelope"):
        captured(subjects.DISCOVER, '{"type": "disc')
